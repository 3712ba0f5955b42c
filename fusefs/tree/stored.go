package tree

import (
	"syscall"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Another tool can replace an object at any time, and its bytes are then gone. So an operation first makes sure of the
// version that it is about to use. If that is gone it fails with ESTALE, upon which the kernel looks the name up again
// and repeats the operation on the new version.

const (
	// maxAwaitedPin is the size of the largest file for whose pin a change waits.
	maxAwaitedPin = 64 << 20
	// A run waits for pinBurst pins in a row, and then for one in each pinEvery. The others are made in the background,
	// together, so that changing a whole tree does not take two round trips for each file.
	pinBurst = 8
	pinEvery = time.Second
)

func gone(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeStale || code == api.CodeNotFound
}

// confirm fetches the start of a stored file that is being opened. That takes all of a small one.
func (t *Tree) confirm(c Caller, n *node, flags int) error {
	origin := t.area.Stat(n.inode).Origin
	if origin.Size == 0 {
		return nil
	}
	return t.ensure(c, n, func() error {
		if origin.Size <= cache.BlockSize || !Writes(flags) {
			_, err := t.read(n, make([]byte, 1), 0)
			return err
		}
		first := api.Range{Source: api.Source{Path: origin.Path, Version: origin.Version}, Size: 1}
		err := t.opts.Client.Read(t.ctx, []api.Range{first}, func(_ int, _ []byte, failure error) error { return failure })
		return t.unlessRebased(n, origin, err)
	})
}

// secure precedes a change that keeps some of a file's stored bytes, and has them pinned. For a change of content it is
// enough that they are on the node. It may unlock the tree.
func (t *Tree) secure(c Caller, n *node, content bool) error {
	origin, exposed := t.area.Exposed(n.inode)
	if exposed && content {
		t.mu.Unlock()
		err := t.area.Localize(n.inode)
		t.mu.Lock()
		if err != nil {
			return err
		}
		origin, exposed = t.area.Exposed(n.inode)
	}
	if !exposed || origin.Size > maxAwaitedPin || !t.mayAwaitPin() {
		return nil
	}
	return t.ensure(c, n, func() error {
		err := t.opts.Client.Pin(t.ctx, []api.Source{{Path: origin.Path, Version: origin.Version}})
		if err == nil {
			t.area.Pinned(n.inode, origin)
		}
		return t.unlessRebased(n, origin, err)
	})
}

func (t *Tree) mayAwaitPin() bool {
	owed := max(0, time.Until(t.pinsPaid))
	if owed >= pinBurst*pinEvery {
		return false
	}
	t.pinsPaid = time.Now().Add(owed + pinEvery)
	return true
}

// unlessRebased forgives the loss of a version that the run's own cut has replaced.
func (t *Tree) unlessRebased(n *node, origin cache.Object, err error) error {
	if gone(err) && t.area.Rebased(t.ctx, n.inode, origin) {
		return nil
	}
	return err
}

// ensure unlocks the tree while request finds out whether n's version is still there. A store that is slow or away does
// not keep the operation waiting, or make it fail.
func (t *Tree) ensure(c Caller, n *node, request func() error) error {
	var done bool
	var failure error
	go func() {
		err := request()
		t.mu.Lock()
		defer t.mu.Unlock()
		done, failure = true, err
		t.announce()
	}()
	for began := time.Now(); !done && time.Since(began) < staleAfter || n.preloading; {
		if err := t.wait(c); err != nil {
			return err
		}
	}
	if !gone(failure) {
		return nil
	}
	t.lost(n)
	return syscall.ESTALE
}

// lost has n's name looked up in the bucket before it is used again.
func (t *Tree) lost(n *node) {
	for _, e := range n.names {
		if t.follows(e.parent, e.name) {
			e.parent.dir.outdate(e.name)
			t.changed(e.parent, e.name)
		}
	}
}
