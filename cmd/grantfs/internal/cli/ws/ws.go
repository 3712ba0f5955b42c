// Package ws has the `grantfs ws` commands, which read and write a workspace with no sandbox or mount.
package ws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// Command returns `grantfs ws`.
func Command(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ws",
		Short: "Read and write a workspace with no sandbox or mount",
		Long: `Each command passes the same checks as a mount, and is recorded as a run. The paths src,
./src, /src and /workspace/src are the same.`,
	}
	cmd.AddCommand(importCommand(a), exportCommand(a), lsCommand(a), catCommand(a), putCommand(a),
		rmCommand(a), searchCommand(a), artifactCommand(a), reindexCommand(a), duCommand(a))
	return cmd
}

func lsCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List the files that the grant shows",
		Long:  `PREFIX is a directory or one file. Directories end with a slash.`,
		Example: `  grantfs ws ls --workspace s3://demo src
  grantfs ws ls --grant @token -l --shallow`,
		Args: ui.Args("[PREFIX]"),
	}
	job := app.NewJob(a, cmd).ViewFlag()
	asJSON := ui.JSONFlag(cmd)
	long := cmd.Flags().BoolP("long", "l", false, "also show mode, size, time and version")
	shallow := cmd.Flags().Bool("shallow", false, "list one directory, not all below it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prefix, err := optionalPath(args, 0)
		if err != nil {
			return err
		}
		var tree transfer.Tree
		err = job.Do(listScope(prefix), func(ctx context.Context, s *transfer.Session) error {
			tree, err = s.ListDir(ctx, prefix, !*shallow)
			if errors.Is(err, transfer.ErrNotDir) {
				var file api.Entry
				file, err = s.Stat(ctx, prefix)
				tree.Entries = []api.Entry{file}
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, odd := range tree.Odd {
			ui.Notef(cmd, "note: the key %s is not shown: %s", odd.Key, odd.Reason)
		}
		if *asJSON {
			return ui.PrintJSONList(cmd, tree.Entries)
		}
		return printEntries(cmd, leaves(tree.Entries), *long)
	}
	return cmd
}

// leaves drops the directories that the paths of other entries already imply.
func leaves(entries []api.Entry) []api.Entry {
	implied := map[string]bool{}
	for _, e := range entries {
		implied[e.Path[:max(strings.LastIndexByte(e.Path, '/'), 0)]] = true
	}
	return slices.DeleteFunc(entries, func(e api.Entry) bool { return implied[e.Path] })
}

func printEntries(cmd *cobra.Command, entries []api.Entry, long bool) error {
	rows := ui.NewTable(cmd)
	for _, e := range entries {
		kind, name, size, modified := "-", e.Path, strconv.FormatInt(e.Size, 10), "-"
		switch {
		case e.Type() == api.TypeDir:
			kind, name, size = "d", name+"/", "-"
		case e.Type() == api.TypeSymlink && long:
			kind, name = "l", name+" -> "+e.Target
		case e.Incomplete && long:
			name += " (incomplete)"
		}
		if !long {
			rows.Row(name)
			continue
		}
		if e.Mtime != 0 {
			modified = time.Unix(0, e.Mtime).Format(time.DateTime)
		}
		rows.Row(kind+e.Perm().String()[1:], size, modified, cmp.Or(e.Version, "-"), name)
	}
	return rows.Flush()
}

func searchCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "search REGEXP [GLOB]",
		Short: "Find lines, or files by name",
		Long: `grantd matches REGEXP (RE2) and prints PATH:LINE:TEXT, or one JSON line for each match.
With an empty REGEXP, GLOB finds files by name. The status is 1 if nothing matches.`,
		Example: `  grantfs ws search --workspace s3://demo 'TODO|FIXME' 'src/**/*.go'
  grantfs ws search --workspace s3://demo '' '*_test.go'`,
		Args: cobra.RangeArgs(1, 2),
	}
	job := app.NewJob(a, cmd).ViewFlag()
	asJSON := ui.JSONFlag(cmd)
	var req api.SearchRequest
	cmd.Flags().BoolVarP(&req.IgnoreCase, "ignore-case", "i", false, "match upper and lower case alike")
	cmd.Flags().IntVar(&req.Limit, "limit", api.DefaultMatches, "stop after `N` matches")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req.Pattern = args[0]
		if len(args) > 1 {
			req.Glob = args[1]
		}
		found := false
		err := job.Do(app.ReadScope(), func(ctx context.Context, s *transfer.Session) error {
			return s.Search(ctx, req, func(m api.Match) error {
				if m.Truncated {
					ui.Notef(cmd, "note: the search stopped at a limit; narrow it with a GLOB, or raise --limit")
				}
				found = found || !m.Truncated
				return printMatch(cmd, m, *asJSON)
			})
		})
		if err == nil && !found {
			return ui.ExitStatus(ui.StatusFailure)
		}
		return err
	}
	return cmd
}

func printMatch(cmd *cobra.Command, m api.Match, asJSON bool) error {
	line := report.Safe(m.Path)
	switch {
	case asJSON:
		return ui.WriteJSON(cmd.OutOrStdout(), m, "")
	case m.Truncated:
		return nil
	case m.Binary:
		line += ": binary file matches"
	case m.Line > 0:
		line += fmt.Sprintf(":%d:%s", m.Line, report.SafeContent(m.Text))
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), line)
	return err
}

// listScope returns the scope for listing dir. It reads the whole workspace too, since a capture is shown only to a
// grant that reads all that its run could.
func listScope(dir string) grant.Scope { return app.ReadScope(slices.Compact([]string{dir, ""})...) }

// optionalPath is grant.CleanPath for args[i], which if it is absent means the whole workspace.
func optionalPath(args []string, i int) (string, error) {
	if i >= len(args) {
		return "", nil
	}
	return grant.CleanPath(args[i])
}
