package machine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// summaryTimeout keeps an unreachable grantd from delaying the exit of a mount that has already ended.
const summaryTimeout = 10 * time.Second

// UnmountCommand returns `grantfs unmount`.
func UnmountCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "unmount DIR",
		Aliases: []string{"umount"},
		Short:   "Publish a mount's changes and end it",
		Long: `After status 75, the unpublished changes are held, or wait on this machine for the
store.`,
		Example: "  grantfs unmount ./work",
		Args:    ui.Args("DIR"),
	}
	force := cmd.Flags().Bool("force", false, "end a mount that is in use; files still open for writing are held")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		node, err := a.OwnNode()
		if err != nil {
			return err
		}
		m, err := run.Locate(args[0])
		if errors.Is(err, run.ErrNotMounted) {
			return api.WithHint(err, "if its process died, `grantfs recover` waits until its changes are published")
		} else if err != nil {
			return err
		}
		if m.Path != m.Mountpoint {
			return api.WithHint(fmt.Errorf("%s is inside a mount, not its top", m.Path), "grantfs unmount "+m.Mountpoint)
		}
		var exit receipt.Exit
		err = m.Call(node.StateDir, func(self *api.RunClient) (err error) {
			exit, err = self.Unmount(cmd.Context(), api.UnmountRequest{Force: *force})
			return err
		})
		if api.CodeOf(err) == api.CodeUnavailable {
			ui.Notef(cmd, "run %s: the mount's process has died; recovering", report.ShortID(m.ID))
			exit, err = awaitRecovery(cmd.Context(), a, node, m.ID)
		}
		if err != nil {
			return err
		}
		return endMount(cmd, a, m.ID, exit)
	}
	return cmd
}

// awaitRecovery returns how a run whose process died has ended, whoever recovers it.
func awaitRecovery(ctx context.Context, a *app.App, node conf.Node, id string) (receipt.Exit, error) {
	ctx, cancel := context.WithTimeout(ctx, node.PublishDeadline)
	defer cancel()
	client, err := a.Client()
	if err != nil {
		return receipt.Exit{}, err
	}
	var ended api.Run
	err = run.Recover(ctx, node.StateDir, id)
	if err == nil {
		err = api.Retry(ctx, func() (err error) {
			ended, err = client.FindRun(ctx, id)
			return err
		})
	}
	if err != nil || ended.Exit == nil {
		return receipt.Exit{}, ui.WithStatus(errors.Join(errors.New("the run is not published yet"), err), receipt.StatusUnpublished)
	}
	return *ended.Exit, nil
}

// endMount prints the summary of a mount's run and returns the run's status, even if there is no summary.
func endMount(cmd *cobra.Command, a *app.App, id string, exit receipt.Exit) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), summaryTimeout)
	defer cancel()
	client, err := a.Client()
	if err == nil {
		err = ui.PrintSummary(ctx, cmd, client, id)
	}
	if err != nil {
		if exit.Unpublished {
			err = fmt.Errorf("some changes are not published, and `grantfs recover` waits for them: %w", err)
		}
		return ui.WithStatus(err, exit.Status())
	}
	return ui.ExitStatus(exit.Status())
}
