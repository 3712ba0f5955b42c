package cli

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

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

func wsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ws",
		GroupID: groupWork,
		Short:   "Read and write a workspace with no sandbox or mount",
		Long: `Each command works under a grant, passes the same checks as a mount and is recorded
as a run. With --workspace, grantd mints a grant in your name for just what the
command needs, and it is revoked when the command ends.

Paths are relative to the workspace: src, ./src, /src and /workspace/src are the same.`,
	}
	cmd.AddCommand(wsImportCommand(a), wsExportCommand(a), wsLsCommand(a), wsCatCommand(a), wsPutCommand(a),
		wsRmCommand(a), wsSearchCommand(a), wsArtifactCommand(a), wsReindexCommand(a))
	return cmd
}

func wsLsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List the files that the grant shows",
		Long: `List the files, links and empty directories below the directory PREFIX, or in the
whole workspace. PREFIX may also name one file. A directory ends with a slash.`,
		Example: `  grantfs ws ls --workspace s3://demo src
  grantfs ws ls --grant @token -l --shallow`,
		Args: positional("[PREFIX]"),
	}
	job, asJSON := newJob(a, cmd).viewFlag(), jsonFlag(cmd)
	long := cmd.Flags().BoolP("long", "l", false, "also show mode, size, time and version")
	shallow := cmd.Flags().Bool("shallow", false, "list one directory, not all below it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prefix, err := optionalPath(args, 0)
		if err != nil {
			return err
		}
		var tree transfer.Tree
		err = job.do(browsing(prefix), func(ctx context.Context, s *transfer.Session) error {
			if tree, err = s.ListDir(ctx, prefix, !*shallow); errors.Is(err, transfer.ErrNotDir) {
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
			notef(cmd, "note: the key %s is not shown: %s", odd.Key, odd.Reason)
		}
		if *asJSON {
			return printJSONList(cmd, tree.Entries)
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
	rows := newTable(cmd)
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
			rows.row(name)
			continue
		}
		if e.Mtime != 0 {
			modified = time.Unix(0, e.Mtime).Format(time.DateTime)
		}
		rows.row(kind+e.Perm().String()[1:], size, modified, cmp.Or(e.Version, "-"), name)
	}
	return rows.flush()
}

func wsSearchCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "search REGEXP [GLOB]",
		Short: "Find lines, or files by name",
		Long: `Print the lines that match REGEXP (RE2 syntax) as PATH:LINE:TEXT. grantd does the
search, so no file is downloaded. GLOB narrows it to some files; with an empty REGEXP
it finds them by name alone. As with grep, the status is 1 if nothing matches.
With --json, each match is one line of JSON.`,
		Example: `  grantfs ws search --workspace s3://demo 'TODO|FIXME' 'src/**/*.go'
  grantfs ws search --workspace s3://demo '' '*_test.go'`,
		Args: cobra.RangeArgs(1, 2),
	}
	job, asJSON := newJob(a, cmd).viewFlag(), jsonFlag(cmd)
	var req api.SearchRequest
	cmd.Flags().BoolVarP(&req.IgnoreCase, "ignore-case", "i", false, "match upper and lower case alike")
	cmd.Flags().IntVar(&req.Limit, "limit", api.DefaultMatches, "stop after `N` matches")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if req.Pattern = args[0]; len(args) > 1 {
			req.Glob = args[1]
		}
		found := false
		err := job.do(reading(), func(ctx context.Context, s *transfer.Session) error {
			return s.Search(ctx, req, func(m api.Match) error {
				if m.Truncated {
					notef(cmd, "note: the search stopped at a limit; narrow it with a GLOB, or raise --limit")
				}
				found = found || !m.Truncated
				return printMatch(cmd, m, *asJSON)
			})
		})
		if err == nil && !found {
			return exitStatus(statusFailure)
		}
		return err
	}
	return cmd
}

func printMatch(cmd *cobra.Command, m api.Match, asJSON bool) error {
	line := report.Safe(m.Path)
	switch {
	case asJSON:
		return writeJSON(cmd.OutOrStdout(), m, "")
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
