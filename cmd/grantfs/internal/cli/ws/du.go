package ws

import (
	"cmp"
	"context"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/report"
)

// freedBy says what frees the space of each use.
var freedBy = map[api.Use]string{
	api.UseFiles:    "grantfs ws rm",
	api.UseCaptures: "grantfs runs rm",
	api.UsePrivate:  "grantfs runs rm",
	api.UseOutput:   "grantfs runs rm",
	api.UseHeld:     "grantfs runs apply or discard",
	api.UseForks:    "grantfs fork rm",
	api.UseSessions: "grantfs stop",
	api.UseHistory:  "history's expiry",
	api.UsePacks:    "history's expiry",
}

func duCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "du",
		Short: "Say what a workspace's space goes to",
		Long: `It lists every object, with those of the workspaces inside this one, so the grant must read
every file. Old versions that the bucket itself keeps are not counted.`,
		Example: `  grantfs ws du --workspace s3://demo`,
		Args:    ui.Args(),
	}
	job := &app.Job{App: a, Cmd: cmd, Flags: app.AddGrantFlags(cmd)}
	asJSON := ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var uses []api.Usage
		err := job.Do(app.ReadScope(), func(ctx context.Context, s *transfer.Session) (err error) {
			uses, err = transfer.Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Usage, error) { return run.Usage(ctx) })
			return err
		})
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.PrintJSONList(cmd, uses)
		}
		rows := ui.NewTable(cmd, "USE", "OBJECTS", "SIZE", "FREED BY")
		var total api.Usage
		for _, u := range uses {
			rows.Row(string(u.Use), humanize.Comma(u.Objects), report.Size(u.Bytes), cmp.Or(freedBy[u.Use], "-"))
			total.Objects += u.Objects
			total.Bytes += u.Bytes
		}
		rows.Row("total", humanize.Comma(total.Objects), report.Size(total.Bytes), "-")
		return rows.Flush()
	}
	return cmd
}
