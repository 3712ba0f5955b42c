package dircache

import (
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// entriesPerExtraTTL is how many entries make a listing valid for one more TTL. Listing that many takes about ten
// seconds, so a huge directory would otherwise expire before it had arrived.
const entriesPerExtraTTL = 100_000

// merge makes a directory match a listing, except where the run's own changes, or answers for single names, are newer.
func (l *Loader) merge(dir *Node, got listing) {
	d := dir.Dir
	l.table.use(dir)
	cached := l.validFor(dir) > 0 // otherwise the client's entries have expired already
	newer := func(name string) bool { return d.singles[name].began.After(got.began) }
	d.listed.began = got.began
	d.local = d.local && len(got.Entries) == 0
	d.large, d.expired = false, false
	d.extraTTL = l.opts.TTL * time.Duration(len(got.Entries)/entriesPerExtraTTL)
	d.usage.NoteListed()

	var changes []string
	changed := func(name string) {
		if _, single := d.singles[name]; single && !cached {
			l.table.Invalidate(dir, name)
		}
		changes = append(changes, name)
	}
	var listed map[string]bool // not needed for a directory that had no entries
	if len(d.ByName) > 0 {
		listed = make(map[string]bool, len(got.Entries))
	}
	for _, e := range slices.Backward(got.Entries) { // the last to be attached is read first
		name := path.Base(e.Path)
		if listed != nil {
			listed[name] = true
		}
		if !newer(name) && l.mergeEntry(dir, name, e, got) {
			changed(name)
		}
	}
	for name, e := range d.ByName {
		if listed != nil && !listed[name] && !newer(name) && l.dropEntry(e, got, false) {
			changed(name)
		}
	}
	d.listed.rules = got.rules // only now, because mergeEntry needs the earlier grant
	d.forgetBefore(got.began)
	for _, odd := range got.Odd {
		_ = l.opts.Log.Once(receipt.Event{Kind: receipt.Skipped, Path: odd.Key, Reason: odd.Reason}) // it records no access
	}
	if len(changes) > 0 {
		l.entriesChanged(dir, cached, changes...)
	}
}

// mergeSingle makes one name lead to e, or nowhere if e is nil, unless the run's own change is newer.
func (l *Loader) mergeSingle(dir *Node, name string, e *api.Entry, got listing) {
	d := dir.Dir
	l.table.use(dir)
	cached := l.nameValidFor(dir, name) > 0
	var changed bool
	if e != nil {
		d.local = false
		changed = l.mergeEntry(dir, name, *e, got)
	} else if old := d.ByName[name]; old != nil {
		changed = l.dropEntry(old, got, false)
	}
	if d.singles == nil {
		d.singles = map[string]observation{}
	}
	d.singles[name] = got.observation
	if changed {
		l.entriesChanged(dir, cached, name)
	}
}

// entriesChanged invalidates what the client may have of names that now lead to other nodes.
func (l *Loader) entriesChanged(dir *Node, cached bool, names ...string) {
	dir.Dir.usage.NoteChanged()
	if cached || dir.Dir.expiring {
		l.table.Invalidate(dir, "")
	}
	if cached {
		for _, name := range names {
			l.table.Invalidate(dir, name)
		}
	}
}

// mergeEntry reports whether the name now leads to another node.
func (l *Loader) mergeEntry(dir *Node, name string, e api.Entry, got listing) bool {
	t := l.table
	old := dir.Dir.ByName[name]
	if old != nil {
		n := old.Node
		if n.Dir != nil {
			n.Dir.local = false
		}
		version, follows := t.area.Version(e.Path, n.Inode, got.epoch)
		if !follows {
			return false
		}
		if n.Kind == e.Type() && (n.Dir != nil || version == e.Version) {
			l.mergeAttr(n, e.Attr)
			return false
		}
		if !l.dropEntry(old, got, true) {
			return false
		}
	} else if _, follows := t.area.Version(e.Path, nil, got.epoch); !follows {
		return false
	}
	n := t.storedNode(e)
	if earlier := dir.Dir.observed(name).rules; n.Dir != nil {
		n.Dir.listed.rules = earlier // under that grant, the run saw none of what is in it
	} else if earlier != nil && earlier.Check(grant.Read, e.Path, false).Allowed { // it is new, and was not merely hidden
		t.area.Appeared(n.Inode)
	}
	t.Attach(dir, name, n, old)
	return true
}

// mergeAttr follows a change of attributes that left the version as it was.
func (l *Loader) mergeAttr(n *Node, attr api.Attr) {
	old := l.table.area.Stat(n.Inode).Attr
	if attr.Ctime == 0 || attr.Same(old) || len(n.Names) > 1 {
		return
	}
	attr.Ino = old.Ino
	l.table.area.Refresh(n.Inode, attr)
	if attr.Owner != old.Owner {
		n.UID, n.GID = l.table.users.idsOf(attr.Owner)
	}
	l.table.Invalidate(n, "")
}

// dropEntry removes an entry that a listing lacks or has replaced, unless the run's own changes keep it there. It
// reports whether it did.
func (l *Loader) dropEntry(e *Entry, got listing, replaced bool) bool {
	n, p := e.Node, e.Path()
	if n.Dir != nil {
		if n.Dir.listed.began.After(got.began) {
			return false
		}
		n.Dir.local = true
		l.merge(n, listing{observation: got.observation, epoch: got.epoch})
		if len(n.Dir.ByName) > 0 || n.Dir.writeRoot && !replaced {
			return false
		}
	}
	if _, follows := l.table.area.Version(p, n.Inode, got.epoch); !follows {
		return false
	}
	l.table.area.Superseded(p, n.Inode)
	n.Superseded = len(n.Names) == 1
	l.table.Remove(e)
	return true
}
