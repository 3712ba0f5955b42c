package spawn

import (
	"context"
	"time"

	"github.com/grantfs/grantfs/fusefs/memory"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// childMemory is what a child's launcher and shim take, apart from that shim's heap.
const childMemory = 16 << 20

// chargeChild counts a child's launcher and shim against the limit of the parent's shim, until release is called.
func (s *Spawner) chargeChild(id string) (release func(), err error) {
	limit := s.opts.Run.Memory()
	if limit.Left() < childMemory {
		return nil, api.WithHint(api.Errorf(api.CodeBusy, "the %v of memory that the sandbox's shims share has no room for another", grant.Size(limit.Size())),
			"wait for a child to end, or mint with a larger --memory")
	}
	limit.Charge(childMemory)
	ctx, cancel := context.WithCancel(s.life)
	released := make(chan struct{})
	go func() {
		defer close(released)
		for heap := int64(0); ; {
			select {
			case <-ctx.Done():
				limit.Charge(-childMemory - heap)
				return
			case <-time.After(memory.CheckEvery):
			}
			if used, err := s.shimOf(id).ShareMemory(ctx, limit.Left()); err == nil { // it may be starting or ending
				limit.Charge(used - heap)
				heap = used
			}
		}
	}()
	return func() {
		cancel()
		<-released
	}, nil
}
