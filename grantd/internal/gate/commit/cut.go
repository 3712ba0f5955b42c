package commit

import (
	"cmp"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// Why changes are held. No reason names a path, because whoever may read one held change may not know of another.
const (
	reasonReview     = "the grant is in review mode"
	reasonRevoked    = "the grant was revoked"
	reasonExpired    = "the grant ran out more than 10 minutes before the change reached grantd"
	reasonNoFork     = "the run's fork was removed"
	reasonReplay     = "the run is a replay"
	reasonRefused    = "the store refused another change of this run"
	reasonOnHeld     = "an earlier change to this file is held"
	reasonChanged    = "conflict: someone else changed this file after the run saw it"
	reasonRemoved    = "conflict: someone else deleted this file after the run saw it"
	reasonTaken      = "conflict: something that the run did not see is in the way"
	reasonDepends    = "another change of this run is held, and this one may depend on it"
	reasonIncomplete = "incomplete: stored bytes that the change rests on are gone"
)

// cut is a request that has been admitted, and whether it is being published or held.
type cut struct {
	Request
	ws      grant.Workspace
	changes []*change
	body    *objects.Body

	mu sync.Mutex
	// reason, once set, is why the rest of the cut is held.
	reason string
}

// holdReason returns why the rest of the cut is held, or "".
func (c *cut) holdReason() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reason
}

func (c *cut) isHeld() bool { return c.holdReason() != "" }

// hold holds the rest of the cut, unless reason is empty. The first reason stands.
func (c *cut) hold(reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reason = cmp.Or(c.reason, reason)
}

// heldForChange reports whether the cut is held for what became of one of the run's changes, and not for its grant.
func (c *cut) heldForChange() bool {
	reason := c.holdReason()
	return reason == held.ReasonFollows || reason == reasonRefused
}

// conflict fails or holds the cut for a change whose condition does not hold.
func (c *cut) conflict(ch *change, reason string) error {
	if c.Mode.failsOnConflict() && !c.isHeld() {
		return ch.failure(api.CodeConflict, reason, cmp.Or(c.Hint, "look at what is there now, and base the change on that"))
	}
	c.hold(held.ReasonFollows)
	if c.heldForChange() {
		ch.conflict = reason
	}
	return nil
}

// holdDependents holds the whole cut where holding a part would leave the bucket in a state that no disk could be in: a
// held change has been fsynced, or an earlier attempt has begun to publish what is now to be held.
func (c *cut) holdDependents(begun bool) {
	publishes := slices.ContainsFunc(c.changes, func(ch *change) bool { return ch.Hold == "" })
	synced := slices.ContainsFunc(c.changes, func(ch *change) bool {
		return ch.Synced && (ch.Hold == reasonOnHeld || ch.Hold != "" && publishes)
	})
	if synced || begun && !publishes {
		c.hold(reasonDepends)
	}
}

// Locks returns the locks that carrying out req would take.
func Locks(req Request) (lock.Set, error) {
	c, err := admit(req)
	if err != nil {
		return nil, err
	}
	return c.locks(), nil
}

// locks names the keys that the cut writes, and those that must stay as they are meanwhile. A cut that is held from the
// start locks nothing in the workspace, and so keeps no other waiting.
func (c *cut) locks() lock.Set {
	names, publishes := lock.Set{}, !c.isHeld()
	addKey := func(key string, exclusive bool) {
		if publishes {
			names.AddKey(c.ws, key, exclusive)
		}
	}
	for _, ch := range c.changes {
		key := ch.key
		if c.Run.InFork() {
			key = c.ws.Key(ledger.ForkDir(c.Run.Fork.ID()) + ch.Path)
		}
		addKey(key, ch.Op != api.OpMkdir)
		if ch.isCapture() {
			addKey(c.ws.Key(ch.gitignore()), false)
		}
		if ch.Base != "" {
			names.Add(history.LockName(c.ws, ch.Path, ch.Base), false)
		}
		for _, src := range ch.sources() {
			addKey(c.ws.Key(src.Path), false)
			names.Add(history.LockName(c.ws, src.Path, src.Version), false)
		}
	}
	return names
}

// outcomes returns a copy of each change's outcome.
func (c *cut) outcomes() []outcome {
	outcomes := make([]outcome, len(c.changes))
	for i, ch := range c.changes {
		outcomes[i] = ch.outcome
	}
	return outcomes
}
