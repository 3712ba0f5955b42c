package launch

import (
	"context"
	"slices"
	"sync"

	containerd "github.com/containerd/containerd/v2/client"
)

// Member is one container of a group.
type Member struct {
	Sandbox
	Image containerd.Image
	// After has the indexes of earlier members that must end before this one starts.
	After []int
	// Sidecar marks a member that is killed when all the others have ended. No member may wait for it.
	Sidecar bool
}

// RunGroup is Run for containers that share one run, as a pod's do. It returns their exit statuses. The run is recorded
// under the first member's ID.
func (c *Client) RunGroup(ctx context.Context, members []Member) ([]int, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	sidecars, endSidecars := context.WithCancel(ctx)
	defer endSidecars()
	var main, rest sync.WaitGroup
	statuses, ended, allCreated := make([]int, len(members)), make([]chan struct{}, len(members)), make(chan struct{})
	hasMain := slices.ContainsFunc(members, func(m Member) bool { return !m.Sidecar })
	// A run ends with its last container, so all are created before any starts.
	for i, m := range members {
		created := make(chan struct{})
		ended[i], m.group = make(chan struct{}), members[0].ID
		m.beforeStart = func() error {
			close(created)
			<-allCreated
			for _, earlier := range m.After {
				<-ended[earlier]
			}
			return context.Cause(ctx)
		}
		group, life := &main, ctx
		if m.Sidecar && hasMain {
			group, life = &rest, sidecars
		}
		group.Go(func() {
			defer close(ended[i])
			var err error
			statuses[i], err = c.Run(life, m.Image, m.Sandbox)
			if err != nil && life.Err() == nil {
				abort(err)
			}
		})
		select {
		case <-created:
		case <-ended[i]:
		}
		if ctx.Err() != nil {
			break
		}
	}
	close(allCreated)
	main.Wait()
	endSidecars()
	rest.Wait()
	return statuses, context.Cause(ctx)
}
