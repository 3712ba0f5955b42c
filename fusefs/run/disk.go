package run

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
)

const (
	// statfsEvery is how often the disk's free space is read, which costs next to nothing. Once it has shrunk by half of
	// what the grant has left, the roots are measured at once.
	statfsEvery = 100 * time.Millisecond
	// Measuring reads every directory. Otherwise it waits for measureEvery, and at least idleFactor times as long as it
	// last took, so that it uses 2% of a core at most.
	measureEvery = 2 * time.Second
	idleFactor   = 50
	// diskSlack lets a workload whose workspace is full still log that in its root, and makes room for mount points.
	diskSlack = 1 << 20
)

// Root is the root file system of a live container, which counts against the grant's disk.
type Root struct {
	Upper string
	// Elsewhere returns the bytes that count too: those in files that have lost their last name there and are still open,
	// and those of the sandboxes that the container has spawned.
	Elsewhere func() int64
}

// roots are those of a run's live containers, by container.
type roots struct {
	mu   sync.Mutex
	byID map[string]Root
}

// WatchRoot counts a container's root against the grant's disk until the container finishes.
func (r *Run) WatchRoot(id string, root Root) {
	r.roots.mu.Lock()
	defer r.roots.mu.Unlock()
	r.roots.byID[id] = root
}

func (r *roots) forget(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byID, id)
}

func (r *roots) list() (all []Root) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, root := range r.byID {
		all = append(all, root)
	}
	return all
}

// watchDisk shares the grant's disk between the roots and staging, and stops the run when the roots take too much.
// No quota bounds an upper directory, so a fast writer overshoots by what it can write between two checks.
func (r *Run) watchDisk(ctx context.Context) {
	var outside, lastFree, grown int64
	due := time.Now().Add(measureEvery)
	every(statfsEvery, func(context.Context) {
		live := r.roots.list()
		var disk unix.Statfs_t
		if len(live) > 0 && unix.Statfs(live[0].Upper, &disk) == nil {
			free := int64(disk.Bfree) * disk.Bsize
			if lastFree == 0 {
				due = time.Now() // what was written before the first check is unknown
			}
			grown, lastFree = grown+max(0, lastFree-free), free
		}
		if grown <= (r.area.ShareQuota(outside)+diskSlack)/2 && time.Now().Before(due) {
			return
		}
		began := time.Now()
		measured, err := measure(live)
		grown, due = 0, time.Now().Add(max(measureEvery, idleFactor*time.Since(began)))
		switch {
		case errors.Is(err, overlaycapture.ErrTooDeep):
			r.stop(receipt.OutOfDisk, "its root file system cannot be measured: "+err.Error())
		case err != nil:
			slog.Warn("cannot measure the root file system", "run", r.ID, "error", err)
		default:
			outside = measured
			if r.area.ShareQuota(outside) < -diskSlack {
				r.stop(receipt.OutOfDisk, fmt.Sprintf("its root file system took %d bytes, which with its staged changes "+
					"is more than the grant's %d", outside, r.Claims().Disk))
			}
		}
	})(ctx)
}

// DiskUsed returns about how much of the grant's disk is in use.
func (r *Run) DiskUsed() int64 {
	outside, _ := measure(r.roots.list()) // watchDisk reports a failure
	return r.Claims().Disk - r.area.ShareQuota(outside)
}

func measure(live []Root) (total int64, err error) {
	for _, root := range live {
		// In this order, a file that loses its name meanwhile is not counted twice.
		elsewhere := root.Elsewhere()
		named, err := overlaycapture.Usage(root.Upper)
		if err != nil {
			return 0, err
		}
		total += elsewhere + named
	}
	return total, nil
}
