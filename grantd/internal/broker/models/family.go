package models

import (
	"errors"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// maxSeen is how many of the providers' counts are remembered.
const maxSeen = 1 << 16

// family follows the calls that this grantd has under way for a root grant and its descendants, which share a budget.
// It only helps calls to fit: the ledger enforces the budget.
type family struct {
	root string

	mu sync.Mutex
	// underWay counts the calls for which each grant has money reserved.
	underWay map[string]int
	// ended is closed, and replaced, when one of them is settled.
	ended chan struct{}
}

func (s *Service) familyOf(c *grant.Claims) *family {
	f := &family{root: c.ID, underWay: map[string]int{}, ended: make(chan struct{})}
	if len(c.Chain) > 0 {
		f.root = c.Chain[0]
	}
	if earlier, ok, _ := s.families.PeekOrAdd(f.root, f); ok {
		return earlier
	}
	return f
}

// reserve counts a grant's call as under way if try succeeds. If it fails for a budget from which other calls have
// reserved, the channel says when a call has ended.
func (f *family) reserve(c *grant.Claims, try func() error) (others <-chan struct{}, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err = try()
	if err == nil {
		f.add(c, 1)
	}
	if over, ok := errors.AsType[*ledger.OverBudget](err); ok && f.underWay[over.Grant.ID] > 0 {
		others = f.ended
	}
	return others, err
}

func (f *family) add(c *grant.Claims, calls int) {
	for _, id := range append(slices.Clone(c.Chain), c.ID) {
		f.underWay[id] += calls
		if f.underWay[id] == 0 {
			delete(f.underWay, id)
		}
	}
}

func (f *family) release(c *grant.Claims) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.add(c, -1)
	close(f.ended)
	f.ended = make(chan struct{})
}

// seenKey names a count by a provider. Each family has its own, so that none learns what another has asked.
type seenKey struct {
	root, provider string
	key            wire.Key
}

func (c *call) recall(k wire.Key) (int64, bool) { return c.seen.Get(seenKey{c.family.root, c.Name, k}) }

func (c *call) remember(k wire.Key, tokens int64) {
	earlier, _ := c.recall(k)
	c.seen.Add(seenKey{c.family.root, c.Name, k}, max(earlier, tokens))
}
