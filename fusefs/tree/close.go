package tree

import (
	"slices"
	"time"
)

const (
	// closeTakes is how soon the release of a file follows the close of its last descriptor, if the thread gets to run.
	closeTakes = time.Millisecond
	// closeLimit is how long a thread may be waiting for a core instead.
	closeLimit = 200 * time.Millisecond
)

// closing is a close that staging takes for the file's last, until that proves wrong.
type closing struct {
	by    Caller
	began time.Time
}

// closings has those that no release has followed yet. A timer is set whenever there are some.
type closings struct {
	open  map[*node]closing
	timed bool
}

// Close notes that a descriptor for writing is being closed. It may have duplicates; if not, Release follows.
func (t *Tree) Close(c Caller, id ID, owner uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodes[id]
	if n == nil || t.stopped() != nil {
		return nil
	}
	last, err := t.area.Closing(n.inode, owner)
	if last {
		t.closings.open[n] = closing{c, time.Now()}
		t.timeClosings()
	}
	return err
}

// Release ends an Open or a Create.
func (t *Tree) Release(id ID, write bool) error {
	t.mu.Lock()
	n := t.nodes[id]
	if write {
		delete(t.closings.open, n)
	}
	t.mu.Unlock()
	if n == nil || t.stopped() != nil {
		return nil
	}
	return t.area.Release(n.inode, write)
}

func (t *Tree) timeClosings() {
	if !t.closings.timed && len(t.closings.open) > 0 {
		t.closings.timed = true
		time.AfterFunc(closeTakes, t.checkClosings)
	}
}

// checkClosings takes back the closes whose threads have gone on to other things.
func (t *Tree) checkClosings() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for n, c := range t.closings.open {
		age := time.Since(c.began)
		if age < closeTakes || age < closeLimit && slices.Contains(c.by.status("State"), "R") {
			continue
		}
		delete(t.closings.open, n)
		if t.stopped() == nil {
			_ = t.area.StillOpen(n.inode) // the next write or release puts it right
		}
	}
	t.closings.timed = false
	t.timeClosings()
}
