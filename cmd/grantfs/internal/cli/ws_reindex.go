package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
)

func wsReindexCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reindex [PREFIX]",
		Short: "Take modes, times and links from the objects' own metadata",
		Long: `Ask each object below the directory PREFIX, or in the whole workspace, for its metadata,
and correct grantfs's index where that differs. Use it after s3fs or "rclone --metadata"
has written files, or another tool has copied some. It changes no object, makes one
request to the store for each, and lists what it corrected.

A correction takes the right to change that path. The status is 1 if the grant refuses one.`,
		Example: `  grantfs ws reindex --workspace s3://demo vendor`,
		Args:    positional("[PREFIX]"),
	}
	job, asJSON := newJob(a, cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prefix, err := optionalPath(args, 0)
		if err != nil {
			return err
		}
		var done api.Reindexed
		err = job.do(writing(prefix), func(ctx context.Context, s *transfer.Session) (err error) {
			done, err = s.Reindex(ctx, prefix)
			return err
		})
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd, done)
		} else {
			err = printEntries(cmd, done.Changed, true)
			notef(cmd, "checked %d, corrected %d", done.Checked, len(done.Changed))
		}
		if err != nil || len(done.Refused) == 0 {
			return err
		}
		refused := fmt.Errorf("cannot correct %d more, such as %s: the grant may not change them", len(done.Refused), report.Safe(done.Refused[0]))
		return api.WithHint(refused, "use a grant that may write there; --json lists them")
	}
	return cmd
}
