package dircache

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/staging"
)

// A table that has too many entries pages out those of the directories that it used least recently: it moves them to a
// file, and brings them back when the directory is next used. Merely dropping them would lose which versions the run has
// seen, on which its writes are conditional.
//
// Only entries that are as the bucket has them go, and only if the client has no reference to them or to their directory.
// The client then caches nothing of that directory, so its listing is made to expire, and refreshes pass it by.

// page is some of a directory's entries.
type page struct {
	table *Table
	block block
	// dirs has the state of the entries that are directories, in order. Their own entries are in their own pages.
	dirs []Directory
}

// pagedEntry is an Entry and its Node.
type pagedEntry struct {
	Name              string
	Cookie            uint64
	Kind, UID, GID    uint32
	Atime             int64
	Owned, Incomplete bool
	Inode             staging.Evicted
}

// paging is a table's state for that.
type paging struct {
	file pageFile
	// most is the limit that was asked for.
	most int
	// resident counts the Stored entries in memory. Once there are more than limit, due receives.
	resident, limit int
	due             chan struct{}
	// clock orders the uses of directories.
	clock uint64
}

func (p *paging) count(entries int) {
	p.resident += entries
	if p.limit > 0 && p.resident > p.limit {
		select {
		case p.due <- struct{}{}:
		default:
		}
	}
}

// PageIn brings all of a directory's entries into memory. ByName and After need that; Child and a Loader do it themselves.
func (n *Node) PageIn() {
	pages := n.Dir.pages
	n.Dir.pages = nil
	for _, p := range pages {
		p.table.pageIn(n, p)
	}
}

// use is PageIn, and also keeps the directory in memory for longer than those that were used before.
func (t *Table) use(dir *Node) {
	dir.PageIn()
	t.paging.clock++
	dir.Dir.used = t.paging.clock
}

func (t *Table) pageIn(dir *Node, p page) {
	entries, err := t.paging.file.take(p.block)
	if err != nil {
		slog.Error("cannot read back the names that the run has seen, so its workspace is closed", "error", err)
		t.Monitor.Stop()
		return
	}
	d := dir.Dir
	if d.ByName == nil {
		d.ByName = make(map[string]*Entry, len(entries))
	}
	for _, paged := range entries {
		paged.Inode.Meta.Ino = t.claimIno(paged.Inode.Meta.Ino)
		n := t.newNode(t.area.Restore(paged.Inode), paged.Kind)
		n.UID, n.GID, n.Atime, n.Owned, n.Incomplete = paged.UID, paged.GID, paged.Atime, paged.Owned, paged.Incomplete
		if n.Dir != nil {
			p.dirs[0].ByName = n.Dir.ByName
			*n.Dir, p.dirs = p.dirs[0], p.dirs[1:]
			if _, all := d.outdated[""]; all { // Advance did not reach it
				n.Dir.outdate("")
			}
		}
		e := &Entry{Parent: dir, Name: paged.Name, Node: n, Cookie: paged.Cookie, Stored: true}
		n.Names, d.ByName[e.Name], d.order = []*Entry{e}, e, append(d.order, e)
	}
	slices.SortFunc(d.order, func(a, b *Entry) int { return cmp.Compare(b.Cookie, a.Cookie) })
	d.usage.NoteChanged()
	t.paging.count(len(entries))
}

// pageOut moves those of a directory's entries that can go. Answers for single names are valid if they came since then.
func (t *Table) pageOut(dir *Node, since time.Time) {
	d, p := dir.Dir, page{table: t}
	d.expired = true
	var entries []pagedEntry
	var kept []*Entry
	for _, e := range d.order {
		if e.Node == nil {
			continue
		}
		n := e.Node
		inode, ok := t.evict(e, since)
		if !ok {
			kept = append(kept, e)
			continue
		}
		entries = append(entries, pagedEntry{e.Name, e.Cookie, n.Kind, n.UID, n.GID, n.Atime, n.Owned, n.Incomplete, inode})
		if sub := n.Dir; sub != nil {
			sub.ByName, sub.order, sub.expiring = nil, nil, false
			p.dirs = append(p.dirs, *sub)
			sub.pages = nil
		}
		delete(t.inos, inode.Meta.Ino)
		n.Names, e.Node = nil, nil // whoever still has the node takes it for removed
	}
	if len(entries) == 0 {
		return
	}
	d.order, d.ByName = kept, make(map[string]*Entry, len(kept)) // a map never shrinks
	for _, e := range kept {
		d.ByName[e.Name] = e
	}
	p.block = t.paging.file.put(entries)
	d.pages = append(d.pages, p)
	t.paging.resident -= len(entries)
}

func (t *Table) evict(e *Entry, since time.Time) (staging.Evicted, bool) {
	n, d := e.Node, e.Node.Dir
	if !e.Stored || n.Referenced() || len(n.Names) > 1 || d != nil && (!d.expired || len(d.ByName) > 0 || d.hasSingleSince(since)) {
		return staging.Evicted{}, false
	}
	return t.area.Evict(e.Path(), n.Inode)
}

// LimitEntries starts paging, to a file in dir. The channel receives when the table has more than most entries in memory.
// The client should then give up the references that it can, before PageOut is called.
func (r *Refresher) LimitEntries(most int, dir string) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := &r.table.paging
	p.file.dir, p.most, p.limit, p.due = dir, most, most, make(chan struct{}, 1)
	p.count(0)
	return p.due
}

// PageOut leaves about half of the limit in memory, or else as few entries as it can.
func (r *Refresher) PageOut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.table
	since := time.Now().Add(-r.loader.opts.TTL)
	var dirs []*Node
	walk(t.Root, everything, func(dir *Node) {
		if !dir.Referenced() && !dir.Dir.hasSingleSince(since) {
			dirs = append(dirs, dir)
		}
	})
	// Children go first, because a directory's own entry can go only once it is empty.
	slices.Reverse(dirs)
	byUse := slices.SortedFunc(slices.Values(dirs), func(a, b *Node) int { return cmp.Compare(a.Dir.used, b.Dir.used) })
	for target := t.paging.most / 2; len(byUse) > 0 && t.paging.resident > target; {
		// The oldest are taken an eighth at a time, since it is not known beforehand how much of each can go.
		step := min(len(byUse), len(dirs)/8+1)
		newest := byUse[step-1].Dir.used
		byUse = byUse[step:]
		for _, dir := range dirs {
			if dir.Dir.used <= newest && dir.Linked() {
				t.pageOut(dir, since)
			}
		}
	}
	// If too little could go, the next try waits for growth in proportion, so that the tries take linear time in all.
	t.paging.limit = max(t.paging.most, t.paging.resident+t.paging.resident/4)
	select {
	case <-t.paging.due:
	default:
	}
}

func (d *Directory) hasSingleSince(t time.Time) bool {
	for _, o := range d.singles {
		if o.began.After(t) {
			return true
		}
	}
	return false
}

// Referenced returns the nodes to which the client has references.
func (r *Refresher) Referenced() []ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.table.referenced))
}

// ForgetRemoved frees what staging keeps of published removals, as far as no listing from before them is left.
func (r *Refresher) ForgetRemoved() {
	r.mu.Lock()
	defer r.mu.Unlock()
	oldest := r.table.area.Epoch()
	for c := range r.loader.calls {
		oldest = min(oldest, c.epoch)
	}
	for _, got := range r.loader.ready {
		oldest = min(oldest, got.epoch)
	}
	r.table.area.ForgetRemoved(oldest)
}
