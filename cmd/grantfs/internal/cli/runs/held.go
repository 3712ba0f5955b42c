package runs

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/report"
)

// reviewCall is Apply or Discard.
type reviewCall func(*api.RunClient, context.Context, api.HeldRequest) ([]api.HeldChange, error)

func applyCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply RUN [PATH...]",
		Short: "Publish a run's held changes",
		Long: `Applies them as one cut, merged with what others have changed since, or not at all if they
conflict. You need the right to write those paths. A run's agent cannot apply its own changes.`,
		Example: `  grantfs runs apply last
  grantfs runs apply 7f3a src/main.go --force`,
		Args: ui.Args("RUN", "[PATH...]"),
	}
	force := cmd.Flags().Bool("force", false, "replace newer versions, which go to history, instead of merging")
	completeReview(a, cmd, "applied", (*api.RunClient).Apply, force)
	return cmd
}

func discardCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discard RUN [PATH...]",
		Short:   "Drop a run's held changes",
		Long:    `This is final. You need the right to write those paths.`,
		Example: `  grantfs runs discard 7f3a package-lock.json`,
		Args:    ui.Args("RUN", "[PATH...]"),
	}
	completeReview(a, cmd, "discarded", (*api.RunClient).Discard, new(bool))
	return cmd
}

// completeReview completes the command apply or discard.
func completeReview(a *app.App, cmd *cobra.Command, done string, call reviewCall, force *bool) {
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return job.OnRun(args, app.WriteScope, func(ctx context.Context, s *transfer.Session, paths []string) error {
			changes, err := transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.HeldChange, error) {
				return call(run, ctx, api.HeldRequest{Run: job.Viewed.ID, Paths: paths, Force: *force})
			})
			if err != nil {
				return err
			}
			if len(changes) == 0 {
				return api.WithHint(errors.New(job.Nothing("holds no changes", args)), "`grantfs runs show "+report.ShortID(job.Viewed.ID)+"` says what it did")
			}
			if *asJSON {
				return ui.PrintJSON(cmd, changes)
			}
			rows := ui.NewTable(cmd)
			for _, c := range changes {
				effect := diff.Held(c).Effect
				line := done + " " + report.Name(effect)
				if effect.After == nil {
					line += " (a deletion)"
				}
				rows.Row(line)
			}
			return rows.Flush()
		})
	}
}
