package runs

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

// patched is a difference as `runs diff --json` prints it.
type patched struct {
	transfer.Difference
	Patch string `json:"patch,omitempty"`
}

func diffCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff RUN [PATH...]",
		Short: "Show a run's changes as a unified diff",
		Long: `Shows what the run published, then what applying its held changes would do, for paths
that you may read. Binary files, those over 2 MiB and expired versions are only named. A
capture needs a PATH. --raw makes a patch for git apply, with files of up to 64 MiB in full
and nothing of .git.`,
		Example: `  grantfs runs diff last
  grantfs runs diff 7f3a --stat
  grantfs ws cat --run 7f3a build/logo.png > logo.png`,
		Args: ui.Args("RUN", "[PATH...]"),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	stat := cmd.Flags().Bool("stat", false, "only list the changes, with why any is held")
	raw := cmd.Flags().Bool("raw", false, "print a patch for git apply, whose bytes a terminal may act on")
	cmd.MarkFlagsMutuallyExclusive("raw", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.OnRun(args, app.ReadScope, func(ctx context.Context, s *transfer.Session, paths []string) error {
			changes, err := s.Differences(ctx, job.Viewed.ID, paths)
			changes = slices.DeleteFunc(changes, func(d transfer.Difference) bool { return d.Capture && d.Held == "" && len(paths) == 0 })
			switch {
			case err != nil:
				return err
			case *asJSON:
				return printPatched(ctx, cmd, s, changes, !*stat)
			case len(changes) == 0:
				ui.Notef(cmd, "%s", job.Nothing("has no changes", args))
				return nil
			case *stat:
				return printDifferences(cmd, changes)
			}
			changes = leaveOut(cmd, changes, "in the capture", func(d transfer.Difference) bool { return d.Capture && len(paths) == 0 })
			if *raw {
				return printApplicable(ctx, cmd, s, leaveOut(cmd, changes, "in .git", inGitDir))
			}
			return printPatches(ctx, cmd, s, changes)
		})
	}
	return cmd
}

func printPatched(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []transfer.Difference, patches bool) error {
	list := make([]patched, len(changes))
	for i, c := range changes {
		list[i].Difference = c
	}
	if patches {
		rest := list
		err := s.Compare(ctx, changes, func(c transfer.Comparison) error {
			rest[0].Patch, rest = report.Patch(c), rest[1:]
			return nil
		})
		if err != nil {
			return err
		}
	}
	return ui.PrintJSONList(cmd, list)
}

func printDifferences(cmd *cobra.Command, changes []transfer.Difference) error {
	rows := ui.NewTable(cmd, "EFFECT", "PATH", "SIZE", "STATE")
	for _, c := range changes {
		effect, size, state := report.Effect(c.Effect), "-", "published"
		if c.Conflict {
			effect += " (conflict)"
		}
		if c.After != nil && !c.IsDir() {
			size = report.Size(c.After.Size)
		}
		if c.Held != "" {
			state = "held: " + c.Held
		}
		rows.Row(effect, report.Name(c.Effect), size, state)
	}
	return rows.Flush()
}

// inGitDir reports whether a path is one that git refuses in a patch.
func inGitDir(d transfer.Difference) bool {
	return strings.Contains(strings.ToLower("/"+d.Path+"/"), "/.git/")
}

// leaveOut removes changes from a diff, and names them.
func leaveOut(cmd *cobra.Command, changes []transfer.Difference, what string, unwanted func(transfer.Difference) bool) []transfer.Difference {
	kept := slices.DeleteFunc(slices.Clone(changes), unwanted)
	if n := len(changes) - len(kept); n > 0 {
		ui.Notef(cmd, "not in the diff: %s %s; --stat lists them", report.Count(n, "change"), what)
	}
	return kept
}

func printPatches(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []transfer.Difference) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	escaped := false
	err := s.Compare(ctx, changes, func(c transfer.Comparison) error {
		patch := report.Patch(c)
		safe := report.SafeContent(patch)
		escaped = escaped || safe != patch
		_, err := io.WriteString(out, safe)
		return err
	})
	if err := cmp.Or(out.Flush(), err); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), report.Review(changes))
	if escaped {
		ui.Notef(cmd, "  some characters are shown as escapes; --raw gives the exact bytes")
	}
	return nil
}

func printApplicable(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []transfer.Difference) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	err := s.CompareUpTo(ctx, changes, transfer.MaxPatched, func(c transfer.Comparison) error {
		patch, missing := report.ApplicablePatch(c)
		_, err := io.WriteString(out, patch)
		if missing != nil {
			return api.WithHint(missing, "name the other paths, and get this one with `grantfs ws export --run`")
		}
		return err
	})
	if err := cmp.Or(out.Flush(), err); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), report.Review(changes))
	return nil
}
