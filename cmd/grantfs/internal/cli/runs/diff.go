package runs

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/diffs"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
)

func diffCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff RUN [PATH...]",
		Short: "Show a run's changes as a unified diff",
		Long: `Shows what the run published, then what it holds, each against the version that it changed,
for paths that you may read. Binary files, those over 2 MiB and expired versions are only
named. A capture needs a PATH. --raw makes a patch for git apply, with files of up to 64 MiB
in full and nothing of .git.`,
		Example: `  grantfs runs diff last
  grantfs runs diff 7f3a --stat
  grantfs ws cat --run 7f3a build/logo.png > logo.png`,
		Args: ui.Args("RUN", "[PATH...]"),
	}
	job := app.NewJob(a, cmd)
	printer := diffs.NewPrinter(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return job.OnRun(args, app.ReadScope, func(ctx context.Context, s *transfer.Session, paths []string) error {
			changes, err := s.Differences(ctx, job.Viewed.ID, paths)
			if err != nil {
				return err
			}
			return printer.Print(ctx, s, changes, len(paths) > 0, job.Nothing("has no changes", args))
		})
	}
	return cmd
}
