package view

import (
	"context"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const cachedSiblings = 4096

// heldBySiblings returns what the other runs under a run's grant hold. A node caches listings, and must not get half of a
// cut, so of other nodes' runs it is shown only those that had finished when it began.
func (v *Viewer) heldBySiblings(ctx context.Context, run *access.Run) ([]*held.Entry, error) {
	siblings, err := v.Ledger.Siblings(ctx, run.ID)
	if err != nil {
		return nil, err
	}
	hasNode := run.View == nil
	siblings = slices.DeleteFunc(siblings, func(s ledger.Sibling) bool {
		return hasNode && s.Kind != api.KindAPI && (s.Ended.IsZero() || s.Ended.After(run.Started))
	})
	var mu sync.Mutex
	var entries []*held.Entry
	err = objects.Parallel(ctx, siblings, func(ctx context.Context, s ledger.Sibling) (err error) {
		state, cached := v.siblings.Get(s)
		if !cached {
			state, err = v.Held.Load(ctx, run.Claims.Workspace, s.ID)
			if err != nil {
				return err
			}
			v.siblings.Add(s, state)
		}
		mu.Lock()
		defer mu.Unlock()
		entries = append(entries, state.Entries...)
		return nil
	})
	return slices.DeleteFunc(entries, func(e *held.Entry) bool { return e.Unready || e.Incomplete || e.CaptureDir != "" }), err
}
