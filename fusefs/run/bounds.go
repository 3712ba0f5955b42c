package run

import (
	"context"
	"log/slog"
	"os"
	"os/exec"

	"github.com/grantfs/grantfs/fusefs/memory"
	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// cutsInMemory is how many full cuts have as many paths as a run keeps in memory.
	cutsInMemory = 10
	// bytesPerFile is how much of a shim's limit goes to each of those, with its share of cuts, listings and garbage.
	bytesPerFile = 2560
)

// filesInMemory returns the node's setting, or fewer for a sandbox whose shim has no room for so many.
func (h *header) filesInMemory() int {
	if h.Kind != api.KindSandbox {
		return h.Node.FilesInMemory
	}
	size := memory.New(func() int64 { return h.Claims.Memory }).Size()
	return int(min(int64(h.Node.FilesInMemory), size/bytesPerFile))
}

// DropNamesCommand is the hidden command that calls fusefs.DropNames.
const DropNamesCommand = "drop-names"

// on returns a worker that calls f whenever due receives.
func on(due <-chan struct{}, f func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-due:
				f(ctx)
			}
		}
	}
}

// pageOut frees the memory of names that the run has not used lately. The kernel has to forget them first.
func (r *Run) pageOut(ctx context.Context) {
	if os.Geteuid() != 0 {
		r.mount.Prune(r.tree.Referenced())
	} else if out, err := exec.CommandContext(ctx, r.record.Program, DropNamesCommand, r.Mountpoint).CombinedOutput(); err != nil && ctx.Err() == nil {
		slog.Warn("cannot make the kernel drop unused names", "run", r.ID, "error", err, "output", string(out))
	}
	r.mount.AwaitWriteBack(ctx) // which also lets the queue of FORGET requests drain
	r.tree.PageOut()
}
