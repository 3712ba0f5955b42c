package tree

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// merge makes a directory match a listing, except where the run's own changes are newer.
func (t *Tree) merge(dir *node, l listing) {
	d := dir.dir
	cached := t.trustedFor(dir) > 0 // otherwise the client has stopped trusting its entries already
	newer := func(name string) bool { return d.singles[name].began.After(l.began) }
	d.listed, d.local = l.began, d.local && len(l.Entries) == 0
	d.large, d.misses, d.slack = false, 0, t.opts.RefreshEvery*time.Duration(len(l.Entries)/slackEvery)
	var changes []string
	changed := func(name string) {
		if _, single := d.singles[name]; single && !cached {
			t.changed(dir, name)
		}
		changes = append(changes, name)
	}
	var listed map[string]bool
	if len(d.byName) > 0 {
		listed = make(map[string]bool, len(l.Entries))
	}
	for _, e := range slices.Backward(l.Entries) { // the last to be attached is read first
		name := path.Base(e.Path)
		if listed != nil {
			listed[name] = true
		}
		if !newer(name) && t.mergeEntry(dir, name, e, l) {
			changed(name)
		}
	}
	for name, e := range d.byName {
		if listed != nil && !listed[name] && !newer(name) && t.vanish(e, l, false) {
			changed(name)
		}
	}
	d.seenUnder = l.rules
	d.relisted(l.began)
	maps.DeleteFunc(d.singles, func(name string, _ sighting) bool { return !newer(name) })
	for _, odd := range l.Odd {
		_ = t.opts.Log.Once(receipt.Event{Kind: receipt.Skipped, Path: odd.Key, Reason: odd.Reason}) // only a notice
	}
	if len(changes) > 0 {
		t.entriesChanged(dir, cached, changes...)
	}
}

// entriesChanged withdraws what the client may have of names that lead to other nodes now.
func (t *Tree) entriesChanged(dir *node, cached bool, names ...string) {
	dir.dir.scanned = false
	if cached || dir.dir.expiring {
		t.changed(dir, "")
	}
	if cached {
		for _, name := range names {
			t.changed(dir, name)
		}
	}
}

// mergeEntry reports whether the name now leads to another node.
func (t *Tree) mergeEntry(dir *node, name string, e api.Entry, l listing) bool {
	old := dir.dir.byName[name]
	if old != nil {
		n := old.node
		if n.dir != nil {
			n.dir.local = false
		}
		version, settled := t.area.Version(e.Path, n.inode, l.epoch)
		if !settled {
			return false
		}
		if n.kind == e.Type() && (n.dir != nil || version == e.Version) {
			t.adoptAttr(n, e.Attr)
			return false
		}
		if !t.vanish(old, l, true) {
			return false
		}
	} else if _, settled := t.area.Version(e.Path, nil, l.epoch); !settled {
		return false
	}
	n := t.storedNode(e)
	if before := dir.dir.sighting(name).rules; n.dir != nil {
		n.dir.seenUnder = before
	} else if before != nil && before.Check(grant.Read, e.Path, false).Allowed { // and not just hidden until now
		t.area.Appeared(n.inode)
	}
	t.attach(dir, name, n, old)
	return true
}

// adoptAttr follows a change of attributes that left the version as it was.
func (t *Tree) adoptAttr(n *node, attr api.Attr) {
	old := t.area.Stat(n.inode).Attr
	if attr.Ctime == 0 || attr.Mode == old.Mode && attr.Mtime == old.Mtime || len(n.names) > 1 {
		return
	}
	attr.Ino = old.Ino
	t.area.Refresh(n.inode, attr)
	t.changed(n, "")
}

// vanish removes an entry that a listing lacks or has replaced, unless the run's own changes keep it there.
func (t *Tree) vanish(e *entry, l listing, replaced bool) bool {
	n, p := e.node, e.path()
	if n.dir != nil {
		if n.dir.listed.After(l.began) {
			return false
		}
		n.dir.local = true
		t.merge(n, listing{began: l.began, epoch: l.epoch, rules: l.rules})
		if len(n.dir.byName) > 0 || n.dir.planted && !replaced {
			return false
		}
	}
	if _, settled := t.area.Version(p, n.inode, l.epoch); !settled {
		return false
	}
	t.area.Superseded(p, n.inode)
	n.superseded = len(n.names) == 1
	t.remove(e)
	return true
}

// plantWriteRoots shows the places where the grant allows writing as directories, unless the bucket has files there.
// It leaves out those that were shown before, because the run may have removed them since.
func (t *Tree) plantWriteRoots(shown []string) {
	for _, root := range t.rules.WriteRoots() {
		if slices.Contains(shown, root) {
			continue
		}
		dir, names := t.root, strings.Split(root, "/")
		if last := len(names) - 1; root != t.claims.Outputs && strings.Contains(names[last][1:], ".") {
			names = names[:last] // it is probably meant for a file
		}
		for _, name := range names {
			if dir.child(name) == nil {
				sub := t.impliedDir(join(dir.dir.path, name))
				t.attach(dir, name, sub, nil)
				t.changed(dir, name)
				t.changed(dir, "")
			}
			if dir = dir.child(name); dir.dir == nil {
				break
			}
			dir.dir.planted = true
		}
	}
}
