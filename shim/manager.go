package shim

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	shimlib "github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/log"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// manager starts shims as runc's does, and cleans up after them with runs in mind.
type manager struct{ shimlib.Shim }

// Stop is `shim delete`. containerd calls it in the bundle whenever it loses a shim's connection, allows it five
// seconds, and tells clients the status that it returns.
func (m manager) Stop(ctx context.Context, id string) (shimlib.StopStatus, error) {
	mark, markErr := readMarker(".")
	var status shimlib.StopStatus
	var err error
	if !mark.Deleted {
		status, err = m.Shim.Stop(ctx, id)
	}
	switch {
	case errors.Is(markErr, fs.ErrNotExist): // refused before there was a run
		return status, err
	case markErr != nil:
		return status, errors.Join(err, markErr)
	case mark.Exit != nil:
		return shimlib.StopStatus{Pid: int(mark.Exit.Pid), ExitStatus: int(mark.Exit.Status), ExitedAt: mark.Exit.At}, err
	}
	// runc's record may well say 0: the workload can have ended before the shim did.
	status.ExitStatus = receipt.StatusUnpublished
	if mark.InPod {
		m.stopPeers(ctx, id, mark.Run)
	}
	if err := run.Abandon(mark.Node, mark.Run); err != nil {
		log.G(ctx).WithError(err).Errorf("cannot hand run %s to recovery; run `grantfs recover`", mark.Run)
	}
	return status, err
}

// stopPeers ends a run's other containers, which must not go on writing while recovery captures them.
func (m manager) stopPeers(ctx context.Context, id, runID string) {
	bundles, err := os.ReadDir("..")
	for _, bundle := range bundles {
		if peer, _ := readMarker(filepath.Join("..", bundle.Name())); peer.Run == runID && bundle.Name() != id {
			_, stopErr := m.Shim.Stop(ctx, bundle.Name())
			err = errors.Join(err, stopErr)
		}
	}
	if err != nil {
		log.G(ctx).WithError(err).Warnf("cannot stop all containers of run %s", runID)
	}
}
