package dircache

import (
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/prefetch"
	"github.com/grantfs/grantfs/grantd/api"
)

// SlowAfter is how long an operation waits for grantd if it can do without the answer. A healthy store answers well
// within it, and an outage delays a program only briefly.
const SlowAfter = 2 * time.Second

// Source lists the workspace. *api.RunClient is one.
type Source interface {
	List(ctx context.Context, req api.ListRequest, each func(api.Listing) error) error
	Stat(ctx context.Context, paths ...string) ([]api.Entry, error)
	Hints(ctx context.Context, req api.HintsRequest) (api.Hints, error)
}

// Options configure a Loader.
type Options struct {
	// Source returns a source that leaves out the cuts that other runs ended after the notice seq.
	Source func(seq int64) Source
	// Prefetch downloads files, and returns when it has asked for the last.
	Prefetch func(context.Context, []cache.Object)
	// Log is told of keys that cannot be shown as files.
	Log *audit.Log
	// TTL is how long a listing is valid.
	TTL time.Duration
	// Seq is the notice up to which other runs' cuts are shown at first.
	Seq int64
}

// Loader fills a table from the bucket as operations need it.
type Loader struct {
	opts  Options
	mu    *Monitor
	table *Table

	calls map[*call]bool
	// ready has the listings that have arrived, by path. They wait here until their directories are needed, so that what
	// is listed ahead and never used does not become nodes.
	ready map[string]listing
	// seq is the notice up to which other runs' cuts are shown. advancing is set while it is about to change.
	seq       int64
	advancing bool

	lister      *prefetch.Lister[*Node]
	fetcher     *prefetch.Fetcher[*Node]
	prefetching bool // a batch of files is waiting for its turn in the cache
}

// NewLoader returns a Loader that has listed nothing yet.
func NewLoader(table *Table, opts Options) *Loader {
	l := &Loader{opts: opts, mu: table.Monitor, table: table, calls: map[*call]bool{}, ready: map[string]listing{}, seq: opts.Seq}
	l.lister = prefetch.NewLister[*Node](prefetchTree{l}, opts.TTL, time.Now)
	l.fetcher = prefetch.NewFetcher(l.lister)
	return l
}

// validFor returns how much longer a directory's listing is valid.
func (l *Loader) validFor(dir *Node) time.Duration {
	if dir.Dir.expired {
		return 0
	}
	return max(0, time.Until(dir.Dir.listed.began.Add(l.opts.TTL+dir.Dir.extraTTL)))
}

// nameValidFor returns how much longer what is known of one name is valid. The name "" stands for all.
func (l *Loader) nameValidFor(dir *Node, name string) time.Duration {
	if dir.Dir.isOutdated(name) {
		return 0
	}
	if single, ok := dir.Dir.singles[name]; ok {
		return max(l.validFor(dir), time.Until(single.began.Add(l.opts.TTL)))
	}
	return l.validFor(dir)
}

// NameTTL returns how long the client may cache what a name leads to.
func (l *Loader) NameTTL(dir *Node, name string) time.Duration {
	if l.advancing {
		return 0
	}
	return l.nameValidFor(dir, name)
}

// mergeReady merges the directory's listing if one has arrived, and reports whether the directory is then up to date.
func (l *Loader) mergeReady(dir *Node) bool {
	if !dir.Linked() {
		return true
	}
	if got, ok := l.ready[dir.Dir.Path]; ok {
		delete(l.ready, got.Dir)
		switch {
		case !got.began.After(dir.Dir.listed.began):
		case got.Large:
			dir.Dir.large = true
		default:
			l.merge(dir, got)
		}
	}
	return l.validFor(dir) > 0
}

// Load waits until one name in a directory is up to date or, if name is "", all of them. While the store is away it
// accepts an expired listing, unless the name is known to have changed.
func (l *Loader) Load(w Waiter, dir *Node, name string) error {
	d := dir.Dir
	valid := func() bool {
		l.table.use(dir)
		l.mergeReady(dir)
		return !dir.Linked() || l.nameValidFor(dir, name) > 0
	}
	if valid() {
		return nil
	}
	if !d.Listed() && !d.local && d.observed(name).began.IsZero() {
		if err := l.table.MayGrow(); err != nil {
			return err
		}
	}
	began := time.Now()
	if parent := dir.Parent(); d.local && parent != nil {
		if err := l.Load(w, parent, dir.Names[0].Name); err != nil {
			return err
		}
	}
	if name != "" && !d.Listed() && !d.large && !d.local && l.lister.StatEagerly() && l.mayStat(dir, name) {
		l.stat(dir, name)
	}
	if name == "" && !valid() {
		if req, ok := l.lister.ForWalk(dir); ok {
			l.list(req, nil)
		}
	}
	var own *call
	for !valid() && d.observed(name).began.Before(began) {
		usable := (!d.observed(name).began.IsZero() || dir.Child(name) != nil) && !d.isOutdated(name)
		switch failed := own != nil && own.err != nil; {
		case usable && (failed || l.anyCallIsSlow()):
			return nil
		case failed:
			return own.err
		case own == nil || own.done:
			own = l.callFor(dir, name)
		}
		if err := l.mu.Wait(w); err != nil {
			return err
		}
	}
	return nil
}

// callFor returns a call that will bring name or, if that is "", the whole directory. It returns nil if it is better to
// wait for a call that may.
func (l *Loader) callFor(dir *Node, name string) *call {
	switch {
	case name != "" && !dir.Dir.large:
		return l.listOnce(dir, l.lister.ForLookup)
	case l.mayStat(dir, name):
		if req, ok := l.lister.ForLookupInLarge(dir); ok {
			l.list(req, dir)
		}
		return l.stat(dir, name)
	}
	return l.listOnce(dir, l.lister.ForRead)
}

// listOnce returns the call under way that names a directory, or else starts the one that plan returns, if any.
func (l *Loader) listOnce(dir *Node, plan func(*Node) (api.ListRequest, bool)) *call {
	for c := range l.calls {
		if c.Names(describe(dir)) {
			return c
		}
	}
	if req, ok := plan(dir); ok {
		return l.list(req, dir)
	}
	return nil
}

// LoadToRead is Load for a thread that is about to read a directory from its start.
func (l *Loader) LoadToRead(w Waiter, dir *Node, thread uint32) error {
	l.lister.BeforeRead(dir)
	if err := l.Load(w, dir, ""); err != nil {
		return err
	}
	l.lister.NoteRead(dir, thread)
	return nil
}

// LoadToRemove waits until it can be known whether removing a name leaves the directory empty.
func (l *Loader) LoadToRemove(w Waiter, dir *Node) error {
	l.table.use(dir)
	var own *call
	for !l.mergeReady(dir) && !dir.Dir.Listed() && !dir.Dir.large && len(dir.Dir.singles) > 0 {
		if own != nil && own.err != nil {
			return own.err
		}
		if own == nil || own.done {
			own = l.listOnce(dir, l.lister.ForLookup)
		}
		if err := l.mu.Wait(w); err != nil {
			return err
		}
	}
	return nil
}

// LoadSubtree lists the directories at and below top that have never been listed, and those that are known to have
// changed and have not been listed after since. It reports whether it had to wait; if so, call it again.
func (l *Loader) LoadSubtree(w Waiter, top *Node, since time.Time) (waited bool, err error) {
	var missing []string
	var visit func(dir *Node)
	visit = func(dir *Node) {
		l.table.use(dir)
		l.mergeReady(dir)
		if d := dir.Dir; !d.Listed() || d.isOutdated("") && d.listed.began.Before(since) {
			missing = append(missing, d.Path)
			return
		}
		for _, e := range dir.Dir.ByName {
			if e.Node.Dir != nil {
				visit(e.Node)
			}
		}
	}
	visit(top)
	if len(missing) == 0 {
		return false, nil
	}
	if len(missing) > prefetch.MaxDirs {
		missing = []string{top.Dir.Path}
	}
	c := l.list(api.ListRequest{Dirs: slices.Clip(missing), Ahead: api.Everything}, nil)
	for !c.done {
		if err := l.mu.Wait(w); err != nil {
			return true, err
		}
	}
	return true, c.err
}

// ExpireLater invalidates the entries that the client reads of a directory when their listing expires. The client keeps
// them with no time limit of its own.
func (l *Loader) ExpireLater(dir *Node) {
	if dir.Dir.expiring {
		return
	}
	dir.Dir.expiring = true
	time.AfterFunc(l.validFor(dir), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		dir.Dir.expiring = false
		if l.mu.Err() == nil {
			l.table.Invalidate(dir, "")
		}
	})
}
