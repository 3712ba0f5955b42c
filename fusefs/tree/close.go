package tree

import (
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/fusefs/staging"
)

const (
	// releaseDelay is how soon the release of a file follows the close of its last descriptor, if the thread gets to run.
	releaseDelay = time.Millisecond
	// maxReleaseDelay allows for a thread that is waiting for a core instead.
	maxReleaseDelay = 200 * time.Millisecond
)

// Close notes that a descriptor for writing is being closed. It may have duplicates; if not, Release follows.
// It fails only if writes that were passed through cannot be staged.
func (t *Tree) Close(c Caller, id ID, owner uint64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodes.Get(id)
	if n == nil || t.mu.Err() != nil {
		return nil
	}
	if err := t.area.Collect(n.Inode); err != nil {
		return err
	}
	if last, _ := t.area.Closing(n.Inode, owner); last { // after a failure the file counts as open until its release
		t.closes.pending[n] = pendingClose{c, time.Now()}
		t.closes.schedule()
	}
	return nil
}

// Release ends an Open or a Create.
func (t *Tree) Release(id ID, write bool) error {
	t.mu.Lock()
	n := t.nodes.Get(id)
	if write {
		delete(t.closes.pending, n)
	}
	t.mu.Unlock()
	if n == nil || t.mu.Err() != nil {
		return nil
	}
	return t.area.Release(n.Inode, write)
}

// closeTracker watches the closes that staging has taken for a file's last. If no release follows one, the descriptor
// had a duplicate, and the file is marked as open again.
type closeTracker struct {
	mu        *dircache.Monitor
	area      *staging.Area
	pending   map[*node]pendingClose
	scheduled bool
}

type pendingClose struct {
	by    Caller
	began time.Time
}

// schedule keeps a timer set for as long as any close is pending.
func (ct *closeTracker) schedule() {
	if !ct.scheduled && len(ct.pending) > 0 {
		ct.scheduled = true
		time.AfterFunc(releaseDelay, ct.check)
	}
}

// check takes back the closes whose threads have gone on to other things.
func (ct *closeTracker) check() {
	ct.mu.Lock()
	defer ct.mu.Unlock()
	for n, c := range ct.pending {
		age := time.Since(c.began)
		if age < releaseDelay || age < maxReleaseDelay && slices.Contains(c.by.status("State"), "R") {
			continue
		}
		delete(ct.pending, n)
		if ct.mu.Err() == nil {
			_ = ct.area.StillOpen(n.Inode) // if this fails, the next write or release puts it right
		}
	}
	ct.scheduled = false
	ct.schedule()
}
