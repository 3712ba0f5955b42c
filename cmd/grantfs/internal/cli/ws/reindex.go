package ws

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

func reindexCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reindex [PREFIX]",
		Short: "Take modes, times and links from the objects' own metadata",
		Long: `Use it after s3fs or "rclone --metadata" has written files. It makes one request for
each object and changes none. The status is 1 if the grant may not change a path that
needs correcting.`,
		Example: `  grantfs ws reindex --workspace s3://demo vendor`,
		Args:    ui.Args("[PREFIX]"),
	}
	job := app.NewJob(a, cmd)
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prefix, err := optionalPath(args, 0)
		if err != nil {
			return err
		}
		var done api.Reindexed
		err = job.Do(app.WriteScope(prefix), func(ctx context.Context, s *transfer.Session) (err error) {
			done, err = s.Reindex(ctx, prefix)
			return err
		})
		if err != nil {
			return err
		}
		if *asJSON {
			err = ui.PrintJSON(cmd, done)
		} else {
			err = printEntries(cmd, done.Changed, true)
			ui.Notef(cmd, "checked %d, corrected %d", done.Checked, len(done.Changed))
		}
		if err != nil || len(done.Refused) == 0 {
			return err
		}
		refused := fmt.Errorf("cannot correct %d more, such as %s: the grant may not change them", len(done.Refused), report.Safe(done.Refused[0]))
		return api.WithHint(refused, "use a grant that may write there; --json lists them")
	}
	return cmd
}
