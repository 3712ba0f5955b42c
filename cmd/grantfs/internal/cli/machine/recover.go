package machine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// removalTimeout allows for deleting many large snapshots, and keeps a hung containerd from blocking the boot.
const removalTimeout = 5 * time.Minute

// recovery is the outcome of recovering one run.
type recovery struct {
	Run   string `json:"run"`
	Error string `json:"error,omitempty"`
}

// RecoverCommand returns `grantfs recover`.
func RecoverCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Publish what crashed runs left on this machine",
		Long: `Publishes or holds the changes of each run whose process has gone, and removes
containers from before the last boot. It runs by itself when a shim or a mount dies: use
it at boot, or to wait for that. It retries through outages and is safe to repeat.
Status 75 means that a run is still unfinished.`,
		Example: "  grantfs recover --timeout 5m",
		Args:    ui.Args(),
	}
	asJSON := ui.JSONFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 0, "give up after `DURATION` (default: never)")
	await := cmd.Flags().String("await", "", "")
	cmd.Flags().Lookup("await").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *await != "" {
			return awaitAndRecover(cmd, *await)
		}
		node, err := a.OwnNode()
		if err != nil {
			return err
		}
		ids, err := run.Abandoned(node.StateDir)
		if err != nil {
			return err
		}
		outcomes, failure := recoverAll(cmd, node.StateDir, ids, *timeout)
		err = removeLeftovers(cmd)
		if *asJSON {
			err = errors.Join(err, ui.PrintJSONList(cmd, outcomes))
		} else if len(outcomes) == 0 {
			ui.Notef(cmd, "nothing to recover in %s", node.StateDir)
		}
		if failure != nil {
			return ui.WithStatus(failure, receipt.StatusUnpublished)
		}
		return err
	}
	return cmd
}

// awaitAndRecover is the unattended recovery of the run whose directory is path.
func awaitAndRecover(cmd *cobra.Command, path string) error {
	recovered, err := run.Await(cmd.Context(), path)
	if !recovered {
		return err
	}
	return removeLeftovers(cmd)
}

// removeLeftovers removes the containers of earlier boots.
func removeLeftovers(cmd *cobra.Command) error {
	containerd, err := app.DialContainerd(cmd)
	if err != nil {
		return nil //nolint:nilerr // a machine or a user that only mounts has no containerd
	}
	defer containerd.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), removalTimeout)
	defer cancel()
	return containerd.RemoveLeftovers(ctx)
}

// recoverAll works on all the runs at once, so that one whose store is away holds up no other.
func recoverAll(cmd *cobra.Command, stateDir string, ids []string, timeout time.Duration) ([]recovery, error) {
	ctx, cancel := ui.Interruptible(cmd)
	defer cancel()
	if timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	outcomes, failures := make([]recovery, len(ids)), make([]error, len(ids))
	var all sync.WaitGroup
	for i, id := range ids {
		short := report.ShortID(id)
		outcomes[i].Run = id
		ui.Notef(cmd, "run %s: recovering", short)
		all.Go(func() {
			if err := run.Recover(ctx, stateDir, id); err != nil {
				outcomes[i].Error, failures[i] = err.Error(), fmt.Errorf("cannot finish run %s: %w", short, err)
				return
			}
			ui.Notef(cmd, "run %s: recovered; see `grantfs runs show %s`", short, short)
		})
	}
	all.Wait()
	return outcomes, errors.Join(failures...)
}
