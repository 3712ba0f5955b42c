package tree

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/fusefs/staging"
)

// move is one name that a rename changes.
type move struct {
	entry    *entry
	from, to string
}

// Rename is renameat2(2). A directory moves only if every visible file in it may; hidden files stay behind.
func (t *Tree) Rename(c Caller, fromID ID, fromName string, toID ID, toName string, flags uint32) error {
	fromDir, err := t.enterToChange(c, fromID)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	toDir := t.nodes.Get(toID)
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
	if err != nil || target != nil && target.Node == source.Node {
		return err
	}
	moves, err := t.planMoves(nil, source, toDir, toDir.Dir.Join(toName))
	if err == nil && exchange {
		moves, err = t.planMoves(moves, target, fromDir, source.Path())
	}
	if err == nil {
		err = t.stageRename(moves, source, toDir, target, exchange)
	}
	if err != nil {
		return err
	}

	n := source.Node
	t.nodes.Detach(source)
	if exchange {
		other := target.Node
		t.nodes.Detach(target)
		t.nodes.Attach(fromDir, fromName, other, source)
	} else if target != nil {
		t.nodes.Remove(target)
	}
	t.nodes.Attach(toDir, toName, n, target)
	for _, m := range moves {
		if m.entry.Node != nil {
			t.nodes.UpdatePath(m.entry)
		}
	}
	return nil
}

// loadForRename lists all that the rename touches. It repeats until one pass has not had to unlock the tree.
func (t *Tree) loadForRename(c Caller, fromDir *node, fromName string, toDir *node, toName string) error {
	if err := t.loader.LoadToRemove(c, fromDir); err != nil {
		return err
	}
	if !toDir.Dir.Listed() {
		if err := t.loader.Load(c, toDir, toName); err != nil {
			return err
		}
	}
	if n := fromDir.Child(fromName); n != nil && n.Dir == nil && t.grant.writable(n) {
		if err := t.content.pin(c, n, false); err != nil {
			return err
		}
	}
	for again, began := true, time.Now(); again; {
		again = false
		for _, n := range []*node{fromDir.Child(fromName), toDir.Child(toName)} {
			if n == nil || n.Dir == nil {
				continue
			}
			waited, err := t.loader.LoadSubtree(c, n, began)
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
	source, err = t.removable(c, fromDir, fromName)
	if err != nil {
		return nil, nil, err
	}
	n := source.Node
	if err := t.mayAdd(c, toDir, toName, n.Kind); err != nil {
		return nil, nil, err
	}
	if n.Dir != nil && fromDir != toDir && !t.modes.permits(c, n, mayWrite) { // its ".." changes
		return nil, nil, syscall.EACCES
	}
	switch taken := toDir.Child(toName) != nil; {
	case !taken && flags == unix.RENAME_EXCHANGE:
		return nil, nil, syscall.ENOENT
	case !taken:
		return source, nil, nil
	case flags == unix.RENAME_NOREPLACE:
		return nil, nil, syscall.EEXIST
	}
	target, err = t.removable(c, toDir, toName)
	if err == nil && flags == 0 && target.Node != n {
		err = replaceable(target.Node, n.Dir != nil)
	}
	return source, target, err
}

// planMoves checks and appends the moves of e and of everything below it, parents first.
func (t *Tree) planMoves(moves []move, e *entry, toDir *node, to string) ([]move, error) {
	from := e.Path()
	if err := t.grant.allowChange(e); err != nil {
		return nil, err
	}
	if err := t.grant.allowNew(toDir, to, e.Node.Kind); err != nil {
		return nil, err
	}
	t.area.Track(from, e.Node.Inode)
	moves = append(moves, move{e, from, to})
	if e.Node.Dir == nil {
		return moves, nil
	}
	for name, sub := range e.Node.Dir.ByName {
		var err error
		moves, err = t.planMoves(moves, sub, e.Node, dircache.Join(to, name))
		if err != nil {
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
		from, to := m.entry.Parent, m.entry.Parent
		switch m.entry {
		case source:
			to = toDir
		case target:
			to = source.Parent
		}
		delta[from] -= count(m.entry.Stored)
		delta[to] += count(t.nodes.Stores(m.entry.Node.Kind, m.to))
		arriving[m.to] = true
	}
	if target != nil && !exchange {
		delta[toDir] -= count(target.Stored)
	}
	t.trackDir(source.Parent)
	t.trackDir(toDir)

	return t.area.Update(func(tx *staging.Tx) {
		touch(tx, source.Node)
		if target != nil {
			touch(tx, target.Node)
		}
		for _, m := range moves {
			if d := m.entry.Node.Dir; d != nil {
				tx.SetEmpty(m.entry.Node.Inode, d.Stored+delta[m.entry.Node] == 0)
			}
			tx.Bind(m.to, m.entry.Node.Inode)
		}
		for _, m := range moves {
			if !arriving[m.from] {
				tx.Bind(m.from, nil)
			}
		}
		touchDir(tx, source.Parent, delta[source.Parent])
		touchDir(tx, toDir, delta[toDir])
	})
}
