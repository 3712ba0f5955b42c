package commands

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

// A command whose end has been sent is kept in case its owner did not get it. The oldest go when there are more than
// maxSent, or they take more memory than maxSentCost.
const (
	maxSent     = 256
	maxSentCost = 8 << 20
)

// table has the commands that can be named.
type table struct {
	limit int

	mu sync.Mutex
	// active are those that run, or whose end their owner has yet to be sent.
	active map[*command]bool
	sent   []*command
}

func (t *table) add(c *command) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.active) >= t.limit {
		return envd.Busy(fmt.Sprintf("cannot start a command: %d are running, which is the limit", t.limit), "wait for one to end, or kill one")
	}
	if id := c.req.ID; id != "" && t.owned(id) != nil {
		return api.Errorf(api.CodeConflict, "a command with the id %q was started already", id)
	}
	t.active[c] = true
	return nil
}

func (t *table) remove(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.owner != nil {
		c.owner.forget()
	}
	delete(t.active, c)
	t.sent = slices.DeleteFunc(t.sent, func(other *command) bool { return other == c })
}

// retire notes that a command's end was sent to its owner.
func (t *table) retire(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.active[c] {
		return
	}
	delete(t.active, c)
	t.sent = append(t.sent, c)
	cost := 0
	for _, kept := range t.sent {
		cost += kept.cost()
	}
	for len(t.sent) > maxSent || cost > maxSentCost {
		cost -= t.sent[0].cost()
		t.sent[0].owner.forget()
		t.sent = slices.Delete(t.sent, 0, 1)
	}
}

// owned returns the command with an ID, or nil. The caller holds mu.
func (t *table) owned(id string) *command {
	for c := range t.active {
		if c.req.ID == id {
			return c
		}
	}
	for _, c := range t.sent {
		if c.req.ID == id {
			return c
		}
	}
	return nil
}

// running returns the running commands, ordered by process id.
func (t *table) running() []*command {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := slices.DeleteFunc(slices.Collect(maps.Keys(t.active)), func(c *command) bool { return !c.running() })
	slices.SortFunc(all, func(a, b *command) int { return a.pid - b.pid })
	return all
}

// find returns a running command. By its ID, it also finds one that has ended.
func (t *table) find(s envd.Selector) (*command, error) {
	if s.ID != "" {
		t.mu.Lock()
		c := t.owned(s.ID)
		t.mu.Unlock()
		if c == nil {
			return nil, api.Errorf(api.CodeNotFound, "the connection broke, and the sandbox no longer has the command or never started it")
		}
		<-c.ready
		return c, nil
	}
	for _, c := range t.running() {
		if s.Tag == "" && c.pid == s.PID || s.Tag != "" && c.req.Tag == s.Tag {
			return c, nil
		}
	}
	if s.Tag != "" {
		return nil, api.Errorf(api.CodeNotFound, "no running command has the tag %q", s.Tag)
	}
	return nil, api.Errorf(api.CodeNotFound, "no running command has the pid %d", s.PID)
}
