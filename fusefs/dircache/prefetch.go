package dircache

import (
	"context"
	"iter"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/prefetch"
	"github.com/grantfs/grantfs/grantd/api"
)

// NoteOpen notes that a thread opens a file to read it, which may start the download of files that tend to follow it.
func (l *Loader) NoteOpen(file *Node, thread uint32) {
	if l.fetcher.NoteOpen(file, thread) {
		l.prefetch()
	}
	l.askForHints()
}

// askForHints asks grantd in the background, if the fetcher wants that.
func (l *Loader) askForHints() {
	req, due := l.fetcher.AskForHints()
	if !due {
		return
	}
	source := l.opts.Source(l.seq)
	go func() {
		ctx, cancel := context.WithTimeout(l.mu.Context(), cache.OutageTimeout)
		defer cancel()
		hints, _ := source.Hints(ctx, req) // a run can do without them
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fetcher.NoteHints(hints)
		if l.mu.Err() == nil {
			l.prefetch()
			l.askForHints()
		}
	}()
}

// prefetch requests what the fetcher plans, one batch at a time.
func (l *Loader) prefetch() {
	if l.prefetching {
		return
	}
	batch := l.fetcher.Next()
	if batch.List != nil {
		l.list(*batch.List, nil)
	}
	if len(batch.Files) == 0 {
		return
	}
	l.prefetching = true
	go func() {
		l.opts.Prefetch(l.mu.Context(), batch.Files)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.prefetching = false
		if l.mu.Err() == nil {
			l.prefetch()
		}
	}()
}

func describe(n *Node) prefetch.Dir {
	d := n.Dir
	if d == nil {
		return prefetch.Dir{}
	}
	return prefetch.Dir{DirUsage: &d.usage, Path: d.Path, Entries: len(d.ByName), Listed: d.Listed() && d.pages == nil, Large: d.large, RecentlyRead: d.expiring}
}

// prefetchTree implements prefetch.Tree.
type prefetchTree struct{ loader *Loader }

func (p prefetchTree) Root() *Node { return p.loader.table.Root }

func (prefetchTree) Child(dir *Node, name string) *Node { return dir.Child(name) }

func (prefetchTree) Parent(n *Node) *Node { return n.Parent() }

func (prefetchTree) Dir(n *Node) prefetch.Dir { return describe(n) }

func (p prefetchTree) Expand(dir *Node) { p.loader.mergeReady(dir) }

func (prefetchTree) Children(dir, after *Node) iter.Seq[*Node] {
	var cookie uint64
	if after != nil && after.Parent() == dir {
		cookie = after.Names[0].Cookie
	}
	return func(yield func(*Node) bool) {
		for e := range dir.Dir.After(cookie) {
			if !yield(e.Node) {
				return
			}
		}
		for e := range dir.Dir.After(0) {
			if e.Cookie > cookie || !yield(e.Node) {
				return
			}
		}
	}
}

func (p prefetchTree) File(n *Node) (cache.Object, *prefetch.FileUsage) {
	if n.Kind != api.TypeFile {
		return cache.Object{}, &n.Usage
	}
	return p.loader.table.area.Stat(n.Inode).Origin, &n.Usage
}

func (p prefetchTree) NeedsListing(dir *Node) bool {
	l := p.loader
	arrived := time.Since(l.ready[dir.Dir.Path].began) < l.opts.TTL
	return !arrived && !dir.Dir.local && l.validFor(dir) == 0
}
