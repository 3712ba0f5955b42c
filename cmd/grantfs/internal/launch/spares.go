package launch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/spare"
)

const (
	// These bound the kinds of sandbox that have a spare, for one owner and in all. Each kind has one.
	maxOwnSpares, maxSpares = 4, 16
	// spareLifetime is how long a spare waits for a session of its kind.
	spareLifetime = 10 * time.Minute
	// refillAfter keeps the start of a spare from competing with the first commands of the session that took the last one.
	refillAfter = 50 * time.Millisecond
)

// Spares keeps a container started ahead for each kind of session that was lately asked for. Owners share no kind, so that
// one's flood does not take the others' spares. The zero value is ready.
type Spares struct {
	mu sync.Mutex
	// slots are in the order of their kinds' last use.
	slots  []*slot
	closed bool
	busy   sync.WaitGroup
}

// slot is a spare that is ready, or being started if held is nil.
type slot struct {
	owner, kind, id string
	held            *spare.Held
	expiry          *time.Timer
}

// kindOf returns what a sandbox has in common with the spares that can serve it, and their shape. It returns "" if there can
// be none, or if the sandbox has a command of its own, which few others would share.
func kindOf(image containerd.Image, box Sandbox) (kind, shape string) {
	claims, err := grant.Parse(box.Token)
	if err != nil || len(box.Command) > 0 || box.Setting != nil {
		return "", ""
	}
	needed, possible := spare.ShapeOf(claims)
	text, err := json.Marshal(needed)
	if err != nil || !possible {
		return "", ""
	}
	return fmt.Sprintf("%q", slices.Concat([]string{box.Owner, string(text), image.Name(), image.Target().Digest.String(), box.User, box.Workdir}, box.Args)), string(text)
}

// claim makes a spare the sandbox that box describes, or returns spare.ErrGone if there is none. refill has another
// started for the next time. A nil Spares never has one.
func (s *Spares) claim(ctx context.Context, l Local, image containerd.Image, box Sandbox) (refill func(), err error) {
	kind, shape := kindOf(image, box)
	if s == nil || kind == "" {
		return func() {}, spare.ErrGone
	}
	refill = func() {
		s.add(l, image, kind, Sandbox{ID: NewID(), Owner: box.Owner, Args: box.Args, User: box.User, Workdir: box.Workdir, spare: shape})
	}
	ready := s.take(func(o *slot) bool { return o.kind == kind && o.held != nil })
	if ready == nil {
		return refill, spare.ErrGone
	}
	return refill, ready.held.Claim(ctx, spare.Claim{Token: box.Token, Agent: box.Agent, Session: box.Session, Run: api.RunOf(box.ID)})
}

// take removes the first slot that matches, and returns it or nil.
func (s *Spares) take(matches func(*slot) bool) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.slots, matches)
	if i < 0 {
		return nil
	}
	found := s.slots[i]
	s.slots = slices.Delete(s.slots, i, i+1)
	found.expiry.Stop()
	return found
}

// drop ends the first spare that matches. One that is being started ends when it finds its slot gone.
func (s *Spares) drop(matches func(*slot) bool) (dropped *slot) {
	dropped = s.take(matches)
	if dropped != nil && dropped.held != nil {
		_ = dropped.held.Close() // its shim then has it removed
	}
	return dropped
}

// add starts a spare in the background, unless its kind has one.
func (s *Spares) add(l Local, image containerd.Image, kind string, box Sandbox) {
	added := &slot{owner: box.Owner, kind: kind, id: box.ID}
	isAdded := func(o *slot) bool { return o == added }
	s.drop(func(o *slot) bool { return s.mustYield(o, added) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || slices.ContainsFunc(s.slots, func(o *slot) bool { return o.kind == kind || s.mustYield(o, added) }) {
		return
	}
	added.expiry = time.AfterFunc(spareLifetime, func() { s.drop(isAdded) })
	s.slots = append(s.slots, added)
	s.busy.Go(func() {
		time.Sleep(refillAfter)
		var held spare.Held
		err := l.startDetached(context.Background(), image, box)
		if err == nil {
			held, err = spare.Hold(spare.Dir(l.Node.StateDir, box.ID))
		}
		if err != nil {
			s.drop(isAdded)
			l.notef("cannot start a sandbox ahead: %v", err)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if slices.Contains(s.slots, added) {
			added.held = &held
		} else {
			_ = held.Close()
		}
	})
}

// mustYield reports whether added needs room that dropping old would make. The caller holds mu.
func (s *Spares) mustYield(old, added *slot) bool {
	own := 0
	for _, o := range s.slots {
		if o.kind == added.kind {
			return false
		}
		if o.owner == added.owner {
			own++
		}
	}
	if own == maxOwnSpares {
		return old.owner == added.owner
	}
	return len(s.slots) == maxSpares
}

// Close ends the spares, and waits until they are removed.
func (s *Spares) Close(ctx context.Context, c *Client) (failures error) {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.busy.Wait()
	for {
		dropped := s.drop(func(*slot) bool { return true })
		if dropped == nil {
			return failures
		}
		failures = errors.Join(failures, c.awaitRemoval(ctx, dropped.id))
	}
}

// awaitRemoval returns once containerd no longer has a container.
func (c *Client) awaitRemoval(ctx context.Context, id string) error {
	for ; ; time.Sleep(retryAfter / 10) {
		if _, err := c.containerd.LoadContainer(ctx, id); errdefs.IsNotFound(err) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
