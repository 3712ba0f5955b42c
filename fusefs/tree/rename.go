package tree

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/grant"
)

// move is one name that a rename changes.
type move struct {
	entry    *entry
	from, to string
}

// Rename is renameat2(2). A directory moves only if every visible file in it may; hidden files stay behind.
func (t *Tree) Rename(c Caller, fromID ID, fromName string, toID ID, toName string, flags uint32) error {
	fromDir, err := t.enter(c, fromID)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	toDir := t.nodes[toID]
	if toDir == nil {
		return syscall.ESTALE
	}
	if flags != 0 && flags != unix.RENAME_NOREPLACE && flags != unix.RENAME_EXCHANGE {
		return syscall.EINVAL
	}
	if err := t.loadForRename(c, fromDir, fromName, toDir, toName); err != nil {
		return err
	}
	exchange := flags == unix.RENAME_EXCHANGE
	source, target, err := t.renameEnds(c, fromDir, fromName, toDir, toName, flags)
	if err != nil || target != nil && target.node == source.node {
		return err
	}
	moves, err := t.plan(nil, source, join(toDir.dir.path, toName))
	if err == nil && exchange {
		moves, err = t.plan(moves, target, source.path())
	}
	if err == nil {
		err = t.stageRename(moves, source, toDir, target, exchange)
	}
	if err != nil {
		return err
	}

	n := source.node
	t.detach(source)
	if exchange {
		other := target.node
		t.detach(target)
		t.attach(fromDir, fromName, other, source)
	} else if target != nil {
		t.remove(target)
	}
	t.attach(toDir, toName, n, target)
	for _, m := range moves {
		if m.entry.node != nil {
			t.place(m.entry)
		}
	}
	return nil
}

// loadForRename returns with all that the rename touches listed, and the tree locked since it last looked.
func (t *Tree) loadForRename(c Caller, fromDir *node, fromName string, toDir *node, toName string) error {
	if err := t.loadToRemove(c, fromDir); err != nil {
		return err
	}
	if toDir.dir.listed.IsZero() {
		if err := t.load(c, toDir, toName); err != nil {
			return err
		}
	}
	if n := fromDir.child(fromName); n != nil && n.dir == nil && t.writable(n) {
		if err := t.secure(c, n, false); err != nil {
			return err
		}
	}
	for again, began := true, time.Now(); again; {
		again = false
		for _, n := range []*node{fromDir.child(fromName), toDir.child(toName)} {
			if n == nil || n.dir == nil {
				continue
			}
			waited, err := t.loadAll(c, n, began)
			if err != nil {
				return err
			}
			again = again || waited
		}
	}
	return nil
}

// renameEnds checks the two names of a rename, and returns their entries. target is nil if the new name is free.
func (t *Tree) renameEnds(c Caller, fromDir *node, fromName string, toDir *node, toName string, flags uint32) (source, target *entry, err error) {
	if source, err = t.removable(c, fromDir, fromName); err != nil {
		return nil, nil, err
	}
	n := source.node
	if err := t.mayAdd(c, toDir, toName, n.kind); err != nil {
		return nil, nil, err
	}
	if n.dir != nil && fromDir != toDir && !t.permits(c, n, mayWrite) { // its ".." changes
		return nil, nil, syscall.EACCES
	}
	switch taken := toDir.child(toName) != nil; {
	case !taken && flags == unix.RENAME_EXCHANGE:
		return nil, nil, syscall.ENOENT
	case !taken:
		return source, nil, nil
	case flags == unix.RENAME_NOREPLACE:
		return nil, nil, syscall.EEXIST
	}
	if target, err = t.removable(c, toDir, toName); err == nil && flags == 0 && target.node != n {
		err = replaceable(target.node, n.dir != nil)
	}
	return source, target, err
}

// plan checks and appends the moves of e and of everything below it, parents first.
func (t *Tree) plan(moves []move, e *entry, to string) ([]move, error) {
	from := e.path()
	if err := t.allow(grant.Change, from); err != nil {
		return nil, err
	}
	if err := t.mayStore(to, e.node.kind); err != nil {
		return nil, err
	}
	t.area.Track(from, e.node.inode)
	moves = append(moves, move{e, from, to})
	if e.node.dir == nil {
		return moves, nil
	}
	for name, sub := range e.node.dir.byName {
		var err error
		if moves, err = t.plan(moves, sub, join(to, name)); err != nil {
			return nil, err
		}
	}
	return moves, nil
}

func (t *Tree) stageRename(moves []move, source *entry, toDir *node, target *entry, exchange bool) error {
	// Moving in or out of a scratch path changes which entries will be stored, and so which directories are empty.
	delta := map[*node]int{}
	arriving := make(map[string]bool, len(moves))
	for _, m := range moves {
		from, to := m.entry.parent, m.entry.parent
		switch m.entry {
		case source:
			to = toDir
		case target:
			to = source.parent
		}
		delta[from] -= count(m.entry.stored)
		delta[to] += count(t.stores(m.entry.node.kind, m.to))
		arriving[m.to] = true
	}
	if target != nil && !exchange {
		delta[toDir] -= count(target.stored)
	}
	t.trackDir(source.parent)
	t.trackDir(toDir)

	return t.area.Update(func(tx *staging.Tx) {
		touch(tx, source.node)
		if target != nil {
			touch(tx, target.node)
		}
		for _, m := range moves {
			if d := m.entry.node.dir; d != nil {
				tx.SetEmpty(m.entry.node.inode, d.stored+delta[m.entry.node] == 0)
			}
			tx.Bind(m.to, m.entry.node.inode)
		}
		for _, m := range moves {
			if !arriving[m.from] {
				tx.Bind(m.from, nil)
			}
		}
		touchDir(tx, source.parent, delta[source.parent])
		touchDir(tx, toDir, delta[toDir])
	})
}
