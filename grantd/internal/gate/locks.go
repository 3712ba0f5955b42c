package gate

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// lockSet names what a caller needs. A name that maps to true is needed alone; the others can be shared.
type lockSet map[string]bool

func (s lockSet) add(name string, alone bool) { s[name] = s[name] || alone }

// addKey adds a key, and the directories above it, which must stay directories.
func (s lockSet) addKey(ws grant.Workspace, key string, alone bool) {
	s.add(ws.Bucket+"/"+key, alone)
	for dir := range dirsAbove(key) {
		s.add(ws.Bucket+"/"+dir, false)
	}
}

// with returns a new set, because those who queued behind s may still read it.
func (s lockSet) with(other lockSet) lockSet {
	both := maps.Clone(s)
	for name, alone := range other {
		both.add(name, alone)
	}
	return both
}

func (s lockSet) has(name string) bool {
	_, ok := s[name]
	return ok
}

func (s lockSet) covers(other lockSet) bool {
	for name, alone := range other {
		if !s.has(name) || alone && !s[name] {
			return false
		}
	}
	return true
}

func (s lockSet) excludes(other lockSet) bool {
	if len(other) < len(s) {
		s, other = other, s
	}
	for name, alone := range s {
		if theirs, ok := other[name]; ok && (alone || theirs) {
			return true
		}
	}
	return false
}

// lockTable grants whole sets of names. A caller waits for each earlier one that excludes it, so there is neither
// deadlock nor starvation. Callers in this process queue here, and the one whose turn it is then claims the names in the
// ledger, against other replicas.
type lockTable struct {
	ledger Ledger

	mu    sync.Mutex
	turns []*turn
}

// turn is one caller's place in the queue.
type turn struct {
	names    lockSet
	released chan struct{}
}

// heldIn finds in a context the names of a table that it is under.
type heldIn struct{ *lockTable }

// lock returns the context for what the names protect, which ends if they are about to be lost. Under that context, a
// lock on some of the same names is granted at once.
func (t *lockTable) lock(ctx context.Context, names lockSet) (held context.Context, unlock func(), err error) {
	if outer, ok := ctx.Value(heldIn{t}).(lockSet); ok && outer.covers(names) {
		return ctx, func() {}, nil
	}
	leave, err := t.queue(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	held, release, err := t.ledger.Claim(ctx, names, lingering+time.Second)
	if err != nil {
		leave()
		return nil, nil, err
	}
	return context.WithValue(held, heldIn{t}, names), func() { release(); leave() }, nil
}

// contested reports whether a caller would now have to wait for names, as far as this process knows.
func (t *lockTable) contested(names lockSet) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.turns, func(other *turn) bool { return names.excludes(other.names) })
}

func (t *lockTable) queue(ctx context.Context, names lockSet) (unlock func(), err error) {
	mine := &turn{names, make(chan struct{})}
	t.mu.Lock()
	earlier := slices.Clone(t.turns)
	t.turns = append(t.turns, mine)
	t.mu.Unlock()

	unlock = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.turns = slices.DeleteFunc(t.turns, func(other *turn) bool { return other == mine })
		close(mine.released)
	}
	for _, other := range earlier {
		if !names.excludes(other.names) {
			continue
		}
		select {
		case <-other.released:
		case <-ctx.Done():
			unlock()
			return nil, ctx.Err()
		}
	}
	return unlock, nil
}
