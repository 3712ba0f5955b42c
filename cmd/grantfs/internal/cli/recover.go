package cli

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/report"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// recovery is the outcome of recovering one run.
type recovery struct {
	Run   string `json:"run"`
	Error string `json:"error,omitempty"`
}

func recoverCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "recover",
		GroupID: groupWork,
		Short:   "Publish what crashed runs left on this machine",
		Long: `Finish every run on this machine whose process has gone: remove its dead mount, capture
its containers, and publish or hold its changes. Live runs are left alone.

This happens unaided when a shim or a mount dies. Run it at boot, or to wait for a recovery
that is under way. It keeps trying while grantd or the store is away, and may be interrupted
and repeated. The exit status is 75 if a run is still unfinished.`,
		Example: "  grantfs recover --timeout 5m",
		Args:    positional(),
	}
	asJSON := jsonFlag(cmd)
	timeout := cmd.Flags().Duration("timeout", 0, "give up after `DURATION` (default: never)")
	await := cmd.Flags().String("await", "", "")
	cmd.Flags().Lookup("await").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *await != "" {
			return run.Await(cmd.Context(), *await)
		}
		node, err := a.ownNode()
		if err != nil {
			return err
		}
		ids, err := run.Abandoned(node.StateDir)
		if err != nil {
			return err
		}
		outcomes, failure := recoverAll(cmd, node.StateDir, ids, *timeout)
		if *asJSON {
			err = printJSONList(cmd, outcomes)
		} else if len(outcomes) == 0 {
			notef(cmd, "nothing to recover in %s", node.StateDir)
		}
		if failure != nil {
			return withStatus(failure, receipt.StatusUnpublished)
		}
		return err
	}
	return cmd
}

// recoverAll works on all the runs at once, so that one whose store is away holds up no other.
func recoverAll(cmd *cobra.Command, stateDir string, ids []string, timeout time.Duration) ([]recovery, error) {
	ctx, cancel := interruptible(cmd)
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
		notef(cmd, "run %s: recovering", short)
		all.Go(func() {
			if err := run.Recover(ctx, stateDir, id); err != nil {
				outcomes[i].Error, failures[i] = err.Error(), fmt.Errorf("cannot finish run %s: %w", short, err)
				return
			}
			notef(cmd, "run %s: recovered; see `grantfs runs show %s`", short, short)
		})
	}
	all.Wait()
	return outcomes, errors.Join(failures...)
}
