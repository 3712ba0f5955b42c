// Package tree is the workspace as one run sees it: the bucket's listings, loaded lazily, with the run's staged changes
// on top. It checks every operation against the grant. It knows nothing of FUSE, but is shaped for a client that caches:
// nodes have ids and reference counts, answers say how long they hold, and an Observer hears when they stop holding.
//
// One mutex guards the whole tree. It is released while waiting for grantd and while file bytes move.
package tree

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Options are the parts of a run that its tree uses.
type Options struct {
	Claims *grant.Claims
	Client *api.RunClient
	Area   *staging.Area
	Cache  *cache.Cache
	Log    *audit.Log
	// UID and GID are shown as the owner of whatever comes from the bucket.
	UID, GID uint32
	// RootUID is the root of the workload's user namespace, which has the same rights as the node's.
	RootUID uint32
	// RefreshEvery is how long a listing is trusted.
	RefreshEvery time.Duration
	// Seq is the notice up to which the tree at first shows other runs' cuts.
	Seq int64
}

// Tree is safe for concurrent use. Its operations fail with a syscall.Errno or with an *api.Error.
type Tree struct {
	opts    Options
	area    *staging.Area
	ctx     context.Context // ends at Stop
	cancel  context.CancelFunc
	started time.Time
	notices notices

	mu     sync.Mutex
	claims *grant.Claims
	rules  *grant.Rules
	frozen bool
	// progress is closed and replaced whenever something happens that an operation may be waiting for.
	progress chan struct{}
	root     *node
	lastID   ID
	nodes    map[ID]*node    // those that the client holds
	inos     map[uint64]bool // inode numbers in use
	users    users
	lister   lister
	prefetch prefetcher
	closings closings
	// seq is the notice up to which other runs' cuts are shown. advancing is set while it is about to change.
	seq       int64
	advancing bool
	// pinsPaid is when the pins that changes have waited for will no longer count against them.
	pinsPaid time.Time
}

// New returns a tree that has not listed anything yet.
func New(opts Options) (*Tree, error) {
	rules, err := opts.Claims.Rules()
	if err != nil {
		return nil, err
	}
	t := &Tree{
		opts: opts, area: opts.Area, started: time.Now(), claims: opts.Claims, rules: rules,
		progress: make(chan struct{}), nodes: map[ID]*node{}, inos: map[uint64]bool{},
		lister:   lister{ready: map[string]listing{}, calls: map[*listCall]bool{}},
		closings: closings{open: map[*node]closing{}}, seq: opts.Seq,
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.root = t.impliedDir("")
	t.hold(t.root)
	t.plantWriteRoots(nil)
	return t, nil
}

// SetGrant puts an extended or widened grant in force, and shows what it has made visible.
func (t *Tree) SetGrant(ctx context.Context, claims *grant.Claims) error {
	rules, err := claims.Rules()
	if err != nil {
		return err
	}
	t.area.SetQuota(claims.Disk)
	t.mu.Lock()
	shown := t.rules.WriteRoots()
	t.claims, t.rules = claims, rules
	t.plantWriteRoots(shown)
	t.mu.Unlock()
	return t.RefreshAll(ctx)
}

// Freeze makes new operations wait, or lets them go on.
func (t *Tree) Freeze(frozen bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frozen = frozen
	t.announce()
}

// Stop fails every operation from now on, those that are waiting included. Files that are open for writing stay so in
// staging, so call it before killing their writers.
func (t *Tree) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel()
	t.announce()
}

// Revoke is Stop for a client that goes on running: it also withdraws all that the client has cached.
func (t *Tree) Revoke() {
	t.Stop()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.nodes {
		t.changed(n, "")
	}
	for name := range t.root.dir.byName {
		t.changed(t.root, name)
	}
}

// enter locks the tree for an operation on a node. If it fails, the tree is not locked.
func (t *Tree) enter(c Caller, id ID) (*node, error) {
	t.mu.Lock()
	err := t.stopped()
	for t.frozen && err == nil {
		err = t.wait(c)
	}
	n := t.nodes[id]
	if err == nil && n == nil {
		err = syscall.ESTALE
	}
	if err != nil {
		t.mu.Unlock()
		return nil, err
	}
	return n, nil
}

func (t *Tree) stopped() error {
	if t.ctx.Err() != nil {
		return syscall.EACCES
	}
	return nil
}

func (t *Tree) announce() {
	close(t.progress)
	t.progress = make(chan struct{})
}

// wait unlocks the tree until something happens or a short time has passed. Signals do not end a wait, because programs
// do not expect EINTR from a disk; but the kernel cannot end a killed process until its request is answered.
func (t *Tree) wait(c Caller) error {
	const tick = 50 * time.Millisecond
	progress := t.progress
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-progress:
	case <-time.After(tick):
		if c.killed() {
			return syscall.EINTR
		}
	}
	return t.stopped()
}

// allow checks a change against the grant. Whatever a run can see it may read, so only writability is in question.
func (t *Tree) allow(action grant.Action, path string) error {
	if t.opts.Log.Check(t.rules, action, path, true) {
		return nil
	}
	return t.refusal()
}

func (t *Tree) refusal() error {
	if t.claims.Mode == grant.ReadOnly {
		return syscall.EROFS
	}
	return syscall.EACCES
}

// Space returns the size of the workspace's disk and how much of it is free, in bytes.
func (t *Tree) Space() (total, free int64, err error) { return t.area.Space() }
