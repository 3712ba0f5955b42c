package run

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/fusefs"
	"github.com/grantfs/grantfs/grantd/api"
)

// detach ends the mount, and reports whether that may have interrupted a writer.
func (r *Run) detach() (interrupted bool) {
	var err error
	if r.record.Kind == api.KindMount {
		interrupted = r.unmountIdle() != nil || !r.awaitClosed()
		r.tree.Stop()
		err = r.record.removeMount()
	} else {
		interrupted = !r.awaitClosed()
		r.tree.Stop()
		err = r.mount.Detach()
	}
	if err != nil {
		slog.Error("cannot unmount", "run", r.ID, "error", err)
	}
	return interrupted
}

// closeTimeout is how long the kernel may take to release the files of processes that have ended, write-back aside.
const closeTimeout = 5 * time.Second

// awaitClosed waits until every file is released, which follows the write-back of its mappings, and reports whether that
// happened. The kernel lets a process end before it has sent either.
func (r *Run) awaitClosed() bool {
	for waited := time.Duration(0); r.stopReason() == "" && !closed(r.mount.Done()) && waited < closeTimeout; waited += time.Millisecond {
		if !r.area.Writing() {
			break
		}
		r.mount.AwaitWriteBack(context.Background())
		time.Sleep(time.Millisecond)
	}
	return !r.area.Writing()
}

// unmountIdle removes a host mount unless it is in use.
func (r *Run) unmountIdle() error {
	if r.idle.Load() {
		return nil
	}
	mounted, err := r.record.mounted()
	switch {
	case err != nil:
		return err
	case mounted && closed(r.mount.Done()):
		err = errors.New("its connection was aborted")
	case mounted:
		r.mount.AwaitWriteBack(context.Background()) // the kernel would drop what it still has to send
		err = fusefs.Unmount(r.Mountpoint)
	case !closed(r.mount.Done()):
		err = errors.New("it was detached or covered while in use")
	}
	r.idle.CompareAndSwap(false, err == nil)
	return err
}

// mounted reports whether the run's own mount is at its place, and not one made there since.
func (h *header) mounted() (bool, error) {
	m, err := mountAt(h.Mountpoint)
	return m != nil && m.FSType == fusefs.Type && m.Source == h.ID, err
}

// removeMount removes the run's mount, dead or in use, if it is still there.
func (h *header) removeMount() error {
	if mounted, err := h.mounted(); !mounted {
		return err
	}
	return fusefs.Detach(h.Mountpoint)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
