package dircache

import (
	"context"
	"maps"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/prefetch"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// listing is a directory as the bucket had it no earlier than began.
type listing struct {
	api.Listing
	observation
	epoch staging.Epoch
}

// selector picks directories, or other paths, that a change may have affected.
type selector func(path string) bool

// call is a request to grantd, made in the background.
type call struct {
	*prefetch.Call
	// epoch is no later than that of any listing that it brings.
	epoch staging.Epoch
	done  bool
	err   error
	// backingOff is set between an attempt that failed and the next.
	backingOff atomic.Bool
	// stopRetrying makes the present attempt the last.
	stopRetrying func()

	// missing has the directories that it names and has not brought yet. It is nil if the call is for single names.
	missing map[string]bool
	// stale selects, for each refresh since the call began, the directories that it may have listed before they changed.
	stale []selector
}

// concerns reports whether the call has yet to bring something that it was made for, and that may be affected.
func (c *call) concerns(affected selector) bool {
	for dir := range c.missing {
		if affected(dir) {
			return true
		}
	}
	return c.missing == nil
}

func (l *Loader) anyCallIsSlow() bool {
	for c := range l.calls {
		if time.Since(c.Began) > SlowAfter {
			return true
		}
	}
	return false
}

// start makes a request in the background, and retries it while the store is away. Each attempt runs without the lock,
// and is given a listing that lacks only the answer.
func (l *Loader) start(req api.ListRequest, attempt func(*call, Source, listing) error) *call {
	retries, stopRetrying := context.WithCancel(l.mu.Context())
	c := &call{Call: l.lister.Begin(req), epoch: l.table.area.Epoch(), stopRetrying: stopRetrying}
	l.calls[c] = true
	rules := l.table.Rules
	go func() {
		defer stopRetrying()
		err := api.RetryFor(retries, cache.OutageTimeout, func(func(int64)) error {
			c.backingOff.Store(false)
			l.mu.Lock()
			blank := listing{observation: observation{time.Now(), rules}, epoch: l.table.area.Epoch()}
			source := l.opts.Source(l.seq)
			l.mu.Unlock()
			err := attempt(c, source, blank)
			c.backingOff.Store(api.CodeOf(err) == api.CodeUnavailable)
			return err
		})
		l.mu.Lock()
		defer l.mu.Unlock()
		c.done, c.err = true, err
		delete(l.calls, c)
		l.lister.End(c.Call)
		l.mu.Broadcast()
		if err == nil {
			l.fetcher.NoteListing()
			l.prefetch()
		}
	}()
	return c
}

// list starts a listing. If dir is set, its listing is merged as it arrives, even if nobody waits for it any more.
func (l *Loader) list(req api.ListRequest, dir *Node) *call {
	c := l.start(req, func(c *call, source Source, got listing) error {
		defer time.AfterFunc(l.opts.TTL, l.dropExpired) // the timer starts when the last listing has arrived
		return source.List(l.mu.Context(), req, func(answer api.Listing) error {
			l.mu.Lock()
			defer l.mu.Unlock()
			got.Listing = answer
			l.receive(c, got, dir)
			return nil
		})
	})
	c.missing = map[string]bool{}
	for _, named := range slices.Concat(req.Dirs, req.Likely) {
		c.missing[named] = true
	}
	return c
}

func (l *Loader) receive(c *call, got listing, wanted *Node) {
	if !c.missing[got.Dir] && slices.ContainsFunc(c.stale, func(affected selector) bool { return affected(got.Dir) }) {
		return
	}
	delete(c.missing, got.Dir)
	if got.began.After(l.ready[got.Dir].began) {
		l.ready[got.Dir] = got
	}
	if wanted != nil && wanted.Dir.Path == got.Dir {
		l.mergeReady(wanted)
	}
	l.fetcher.NoteListing()
	l.mu.Broadcast()
}

func (l *Loader) dropExpired() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.ready, func(_ string, got listing) bool { return time.Since(got.began) >= l.opts.TTL })
}

// dropListedAhead discards what has been listed ahead, or is being, in the affected directories.
func (l *Loader) dropListedAhead(affected selector) {
	for c := range l.calls {
		c.stale = append(c.stale, affected)
	}
	maps.DeleteFunc(l.ready, func(dir string, _ listing) bool { return affected(dir) })
}

// mayStat reports whether grantd would answer for a single name without logging a refusal. It logs one for a name that
// the run may only write.
func (l *Loader) mayStat(dir *Node, name string) bool {
	p, rules := dir.Dir.Join(name), l.table.Rules
	return name != "" && l.table.Claims.Workspace.CheckPath(p) == nil &&
		(rules.Check(grant.Read, p, false).Allowed || rules.Dir(p) == grant.Visible || rules.AllowsBelow(p))
}

// stat starts a request for single names in one directory, and merges the answer.
func (l *Loader) stat(dir *Node, names ...string) *call {
	d := dir.Dir
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = d.Join(name)
	}
	return l.start(api.ListRequest{}, func(_ *call, source Source, got listing) error {
		entries, err := source.Stat(l.mu.Context(), paths...)
		if err != nil {
			return err
		}
		found := make(map[string]*api.Entry, len(entries))
		for i, e := range entries {
			found[e.Path] = &entries[i]
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, p := range paths {
			name := path.Base(p)
			seen := d.observed(name).began
			// A request that races a directory's first listing does not establish that a name is absent, because a program
			// that goes on to create the name needs that listing.
			conclusive := found[p] != nil || d.large || !seen.IsZero()
			moved := !dir.Linked() || p != d.Join(name)
			if conclusive && !moved && got.began.After(seen) {
				l.mergeSingle(dir, name, found[p], got)
			}
		}
		return nil
	})
}
