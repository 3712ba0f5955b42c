package runs

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

func undoCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo RUN [PATH...]",
		Short: "Take back what a run has published",
		Long: `Restores what the run replaced or deleted and removes what it created, but not its
capture or held changes. An undo can be undone. If a path has changed since, or its old
version has expired, the status is 1 and nothing changes without --partial.`,
		Example: `  grantfs runs undo last
  grantfs runs undo 7f3a src/main.go`,
		Args: ui.Args("RUN", "[PATH...]"),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	job.Undoes = true
	partial := cmd.Flags().Bool("partial", false, "take back the other changes even if some cannot be")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.OnRun(args, app.WriteScope, func(ctx context.Context, s *transfer.Session, paths []string) error {
			undone, err := transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Undone, error) {
				return run.Undo(ctx, api.UndoRequest{Selection: api.Selection{Run: job.Viewed.ID, Paths: paths}, Partial: *partial})
			})
			switch {
			case err != nil:
			case len(undone) == 0:
				err = api.WithHint(errors.New(job.Nothing("has published no changes", args)), "`grantfs runs discard` drops held ones")
			case *asJSON:
				err = ui.PrintJSON(cmd, undone)
			default:
				err = printUndone(cmd, undone)
			}
			if err != nil {
				return err
			}
			return undoFailure(job.Viewed.ID, undone)
		})
	}
	return cmd
}

func printUndone(cmd *cobra.Command, undone []api.Undone) error {
	words := map[api.UndoOutcome]string{
		api.UndoRestored: "restored", api.UndoRemoved: "removed", api.UndoAlready: "already undone",
		api.UndoChanged: "changed since", api.UndoGone: "not in history",
	}
	rows := ui.NewTable(cmd)
	for _, u := range undone {
		if u.Outcome != api.UndoWaiting {
			rows.Row(words[u.Outcome], report.Name(u.Effect))
		}
	}
	return rows.Flush()
}

// undoFailure says what an undo has left as it was, if anything.
func undoFailure(run string, undone []api.Undone) error {
	counts := map[api.UndoOutcome]int{}
	for _, u := range undone {
		counts[u.Outcome]++
	}
	left := counts[api.UndoChanged] + counts[api.UndoGone]
	if left == 0 {
		return nil
	}
	err := fmt.Errorf("cannot undo %s of run %s", report.Count(left, "change"), report.ShortID(run))
	if waiting := counts[api.UndoWaiting]; waiting > 0 {
		return api.WithHint(fmt.Errorf("%w, so nothing was undone", err), fmt.Sprintf("undo later runs first, or add --partial to undo the other %d", waiting))
	}
	return err
}
