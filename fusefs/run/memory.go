package run

import (
	"context"
	"fmt"
	"math"
	"syscall"

	"github.com/grantfs/grantfs/fusefs/memory"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Memory returns the limit on what the run's process keeps for it.
func (r *Run) Memory() *memory.Limit { return r.memory }

// grantedMemory is what the process may keep. A host mount serves its own user, and has no limit.
func (r *Run) grantedMemory() int64 {
	if r.record.Kind != api.KindSandbox {
		return math.MaxInt64
	}
	return r.Claims().Memory
}

// mayGrow is asked before the tree learns of more files.
func (r *Run) mayGrow() error {
	if r.memory.Left() >= 0 {
		return nil
	}
	r.log.Refuse(receipt.Event{Action: "use", Target: "more files", Reason: "the shim has no memory left for them; allow more with --memory"})
	return syscall.ENOMEM
}

func (r *Run) watchMemory(ctx context.Context) {
	if r.memory.Watch(ctx) {
		r.stop(receipt.OutOfMemory, fmt.Sprintf("its shim, with those of its children, needed far more than %v", grant.Size(r.memory.Size())))
	}
}
