package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// heldCall is Held, Apply or Discard.
type heldCall func(*api.RunClient, context.Context, api.HeldRequest) ([]api.HeldChange, error)

// onHeld makes a call about the held changes that the arguments RUN [PATH...] select, and passes on its result.
func (j *job) onHeld(args []string, scope func(...string) grant.Scope, call heldCall, force bool,
	then func(context.Context, *transfer.Session, []api.HeldChange) error,
) error {
	j.view = args[0]
	paths, err := workspacePaths(args[1:])
	if err != nil {
		return err
	}
	if slices.Contains(paths, "") {
		paths = nil
	}
	return j.do(scope(paths...), func(ctx context.Context, s *transfer.Session) error {
		changes, err := transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.HeldChange, error) {
			return call(run, ctx, api.HeldRequest{Run: j.viewed.ID, Paths: paths, Force: force})
		})
		if err != nil {
			return err
		}
		return then(ctx, s, changes)
	})
}

// nothingHeld says that the arguments RUN [PATH...] selected no change.
func (j *job) nothingHeld(args []string) string {
	text := fmt.Sprintf("run %s holds no changes", report.ShortID(j.viewed.ID))
	if len(args) > 1 {
		text += " there"
	}
	if j.authority.workspace == "" {
		text += " that the grant shows"
	}
	return text
}

// reviewed is a held change as `runs diff --json` prints it.
type reviewed struct {
	api.HeldChange
	// Conflict says that applying it takes --force.
	Conflict bool   `json:"conflict"`
	Patch    string `json:"patch,omitempty"`
}

func runsDiffCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff RUN [PATH...]",
		Short: "Show a run's held changes as a unified diff",
		Long: `Show what applying a run's held changes would do to the workspace as it is now, in
git's format. Binary files and those over 2 MiB are named with their sizes. Control
characters are shown as escapes, so add --raw when the diff goes to git apply.

Only changes to paths that you may read are shown. With neither --grant nor --workspace,
a grant is minted in your name for the run's workspace.`,
		Example: `  grantfs runs diff last
  grantfs runs diff 7f3a --stat
  grantfs ws cat --run 7f3a build/logo.png > logo.png`,
		Args: positional("RUN", "[PATH...]"),
	}
	job, asJSON := newJob(a, cmd), jsonFlag(cmd)
	stat := cmd.Flags().Bool("stat", false, "only list the changes, with why each is held")
	raw := cmd.Flags().Bool("raw", false, "print the exact bytes, which a terminal may act on")
	cmd.MarkFlagsMutuallyExclusive("raw", "json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.onHeld(args, reading, (*api.RunClient).Held, false,
			func(ctx context.Context, s *transfer.Session, changes []api.HeldChange) error {
				switch {
				case *asJSON:
					return printReviewed(ctx, cmd, s, changes, !*stat)
				case len(changes) == 0:
					notef(cmd, "%s", job.nothingHeld(args))
					return nil
				case *stat:
					return printHeld(cmd, changes)
				}
				return printPatches(ctx, cmd, s, changes, *raw)
			})
	}
	return cmd
}

func printReviewed(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []api.HeldChange, patches bool) error {
	list := make([]reviewed, len(changes))
	for i, c := range changes {
		list[i] = reviewed{HeldChange: c, Conflict: report.Conflicts(c)}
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
	return printJSONList(cmd, list)
}

func printHeld(cmd *cobra.Command, changes []api.HeldChange) error {
	rows := newTable(cmd, "EFFECT", "PATH", "SIZE", "HELD BECAUSE")
	for _, c := range changes {
		effect, size := report.Effect(c), "-"
		if report.Conflicts(c) {
			effect += " (conflict)"
		}
		if c.Op == api.OpPut {
			size = report.Size(c.Size)
		}
		rows.row(effect, report.HeldName(c), size, c.Reason)
	}
	return rows.flush()
}

func printPatches(ctx context.Context, cmd *cobra.Command, s *transfer.Session, changes []api.HeldChange, raw bool) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	escaped := false
	err := s.Compare(ctx, changes, func(c transfer.Comparison) error {
		patch := report.Patch(c)
		if safe := report.SafeContent(patch); !raw && safe != patch {
			patch, escaped = safe, true
		}
		_, err := io.WriteString(out, patch)
		return err
	})
	if err = cmp.Or(out.Flush(), err); err != nil {
		return err
	}
	fmt.Fprint(cmd.ErrOrStderr(), report.Review(changes))
	if escaped {
		notef(cmd, "  some characters are shown as escapes; --raw gives the exact bytes")
	}
	return nil
}

func runsApplyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply RUN [PATH...]",
		Short: "Publish a run's held changes",
		Long: `Publish a run's held changes, or those at and below each PATH, as one cut. If the
workspace has a newer version of any of them, nothing is published without --force.

This takes your own authority to write those paths. A run's agent cannot apply its changes.`,
		Example: `  grantfs runs apply last
  grantfs runs apply 7f3a src/main.go --force`,
		Args: positional("RUN", "[PATH...]"),
	}
	force := cmd.Flags().Bool("force", false, "also replace newer versions, which go to history")
	settleHeld(a, cmd, "applied", (*api.RunClient).Apply, force)
	return cmd
}

func runsDiscardCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discard RUN [PATH...]",
		Short: "Drop a run's held changes",
		Long: `Drop for good a run's held changes, or those at and below each PATH. Like apply, this
takes your own authority to write those paths.`,
		Example: `  grantfs runs discard 7f3a package-lock.json`,
		Args:    positional("RUN", "[PATH...]"),
	}
	settleHeld(a, cmd, "discarded", (*api.RunClient).Discard, new(bool))
	return cmd
}

// settleHeld completes the command apply or discard.
func settleHeld(a *app, cmd *cobra.Command, done string, call heldCall, force *bool) {
	job, asJSON := newJob(a, cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.onHeld(args, writing, call, *force, func(_ context.Context, _ *transfer.Session, changes []api.HeldChange) error {
			if len(changes) == 0 {
				return withHint(errors.New(job.nothingHeld(args)), "`grantfs runs show "+report.ShortID(job.viewed.ID)+"` says what it did")
			}
			if *asJSON {
				return printJSON(cmd, changes)
			}
			rows := newTable(cmd)
			for _, c := range changes {
				line := done + " " + report.HeldName(c)
				if report.Effect(c) == report.Delete {
					line += " (a deletion)"
				}
				rows.row(line)
			}
			return rows.flush()
		})
	}
}
