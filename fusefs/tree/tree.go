// Package tree applies the rules of POSIX, and the grant, to each operation on a workspace. Names come from a
// dircache.Table, and changes go to a staging.Area.
//
// It knows nothing of FUSE, but is shaped for a client that caches: nodes have ids and reference counts, answers say how
// long they are valid, and an observer hears when they stop being so.
//
// One lock guards the whole tree. It is released while waiting for grantd and while file bytes move.
package tree

import (
	"context"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// ID names a node for as long as the client has a reference to it.
type ID = dircache.ID

type (
	node  = dircache.Node
	entry = dircache.Entry
)

// Options are the parts of a run that its tree uses.
type Options struct {
	Claims *grant.Claims
	Client *api.RunClient
	Area   *staging.Area
	Cache  *cache.Cache
	Log    *audit.Log
	// UID and GID are shown as the owner of whatever has none in the bucket.
	UID, GID uint32
	// RootUID is the root of the workload's user namespace, which has the same rights as the node's.
	RootUID uint32
	// RefreshEvery is how long a listing is valid.
	RefreshEvery time.Duration
	// Seq is the notice up to which the tree at first shows other runs' cuts.
	Seq int64
	// MayGrow, if set, can refuse to let the tree have more names.
	MayGrow func() error
}

// Tree is safe for concurrent use. Its operations fail with a syscall.Errno or with an *api.Error.
type Tree struct {
	*dircache.Refresher
	opts Options
	area *staging.Area

	mu      *dircache.Monitor
	frozen  bool
	nodes   *dircache.Table
	loader  *dircache.Loader
	users   dircache.Users
	grant   grantChecker
	modes   modeChecker
	content content
	closes  closeTracker
	// followers are the open files at each path that another run has published.
	followers map[string][]*node
}

// New returns a tree that has not listed anything yet.
func New(opts Options) (*Tree, error) {
	users := dircache.Users{UID: opts.UID, GID: opts.GID, Root: opts.RootUID}
	nodes, err := dircache.NewTable(opts.Area, opts.Claims, users)
	if err != nil {
		return nil, err
	}
	if opts.MayGrow != nil {
		nodes.MayGrow = opts.MayGrow
	}
	loader := dircache.NewLoader(nodes, dircache.Options{
		Source:   func(seq int64) dircache.Source { return opts.Client.AsOf(seq) },
		Prefetch: opts.Cache.Prefetch, Log: opts.Log, TTL: opts.RefreshEvery, Seq: opts.Seq,
	})
	mu := nodes.Monitor
	return &Tree{
		Refresher: dircache.NewRefresher(loader), opts: opts, area: opts.Area, mu: mu, nodes: nodes, loader: loader, users: users, followers: map[string][]*node{},
		grant:   grantChecker{nodes: nodes, log: opts.Log},
		modes:   modeChecker{nodes: nodes, area: opts.Area, rootUID: opts.RootUID},
		content: content{mu: mu, nodes: nodes, area: opts.Area, cache: opts.Cache, client: opts.Client},
		closes:  closeTracker{mu: mu, area: opts.Area, pending: map[*node]pendingClose{}},
	}, nil
}

// Observe sets who hears when an answer stops being valid. Call it before the first operation.
func (t *Tree) Observe(o dircache.Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.nodes.Observe(o)
}

// SetGrant puts an extended or widened grant in force, and shows what it has made visible.
func (t *Tree) SetGrant(ctx context.Context, claims *grant.Claims) error {
	t.mu.Lock()
	err := t.nodes.SetGrant(claims)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return t.RefreshAll(ctx)
}

// Freeze makes new operations wait, or lets them go on.
func (t *Tree) Freeze(frozen bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = frozen
	t.mu.Broadcast()
}

// Stop fails every operation from now on, those that are waiting included. Files that are open for writing stay so in
// staging, so call it before killing their writers.
func (t *Tree) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mu.Stop()
}

// Revoke is Stop for a client that goes on running: it also invalidates all that the client has cached.
func (t *Tree) Revoke() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.mu.Stop()
	for n := range t.nodes.Referenced() {
		t.nodes.Invalidate(n, "")
	}
	for name := range t.nodes.Root.Dir.ByName {
		t.nodes.Invalidate(t.nodes.Root, name)
	}
}

// enter locks the tree for an operation on a node. If it fails, the tree is not locked.
func (t *Tree) enter(c Caller, id ID) (*node, error) {
	t.mu.Lock()
	err := t.mu.Err()
	for t.frozen && err == nil {
		err = t.mu.Wait(c)
	}
	n := t.nodes.Get(id)
	if err == nil && n == nil {
		err = syscall.ESTALE
	}
	if err != nil {
		t.mu.Unlock()
		return nil, err
	}
	return n, nil
}

// enterToChange is enter for an operation that may add a path to the next cut, and so waits while publishing is behind.
func (t *Tree) enterToChange(c Caller, id ID) (*node, error) {
	t.awaitPublishing(c)
	return t.enter(c, id)
}

// awaitPublishing is called without the lock. It also returns once the tree is stopped or the caller killed.
func (t *Tree) awaitPublishing(c Caller) {
	for waiting := true; waiting && t.area.Behind(); {
		t.mu.Lock()
		waiting = t.mu.Wait(c) == nil
		t.mu.Unlock()
	}
}

// enterAfterPreload is enter for an operation that may lead to a change of content, and so must not overlap a preload.
func (t *Tree) enterAfterPreload(c Caller, id ID) (*node, error) {
	n, err := t.enter(c, id)
	if err != nil {
		return nil, err
	}
	for n.Preloading {
		if err := t.mu.Wait(c); err != nil {
			t.mu.Unlock()
			return nil, err
		}
	}
	return n, nil
}

// Forget gives up references that the client got with entries. A file that has no name keeps its content until then.
func (t *Tree) Forget(id ID, refs uint64) {
	t.mu.Lock()
	n := t.nodes.Get(id)
	unused := n != nil && id != dircache.RootID && t.nodes.Unref(n, refs)
	t.mu.Unlock()
	if unused {
		t.area.Drop(n.Inode)
	}
}

// Space returns the size of the workspace's disk and how much of it is free, in bytes.
func (t *Tree) Space() (total, free int64, err error) { return t.area.Space() }
