package runs

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

func rmCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm RUN...",
		Short: "Remove runs with their captures and output",
		Long: `What a run published stays, and so does its receipt. It can no longer be listed, undone,
replayed or resumed. This takes an administrator, and a run whose changes wait for review
is refused.`,
		Example: `  grantfs runs rm 7f3a 09c2`,
		Args:    ui.Args("RUN..."),
	}
	var req api.RemoveRunRequest
	cmd.Flags().BoolVar(&req.Force, "force", false, "even if a run's node may still have changes to publish")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return ui.Misuse("RUN is empty")
		}
		client, err := a.Client()
		if err != nil {
			return err
		}
		var failures error
		for _, ref := range args {
			run, err := client.FindRun(cmd.Context(), ref)
			if err == nil {
				_, err = client.RemoveRun(cmd.Context(), run.ID, req)
			}
			if err == nil {
				ui.Notef(cmd, "removed run %s", report.ShortID(run.ID))
			}
			failures = errors.Join(failures, err)
		}
		return failures
	}
	return cmd
}
