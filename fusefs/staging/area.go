// Package staging keeps a run's changes on the node's disk until they are published or held.
//
// An Inode's content is a set of extents, each in a spool (a file of staged bytes) or in its origin (the stored version
// that it began as). So changing a little of a large object stages only that, and a rename stages no bytes. A slot binds
// a path to an inode. A Cut freezes the slots that have changed, and is pending until grantd has answered it.
//
// All but the bytes goes to a journal, which is written before the change takes effect in memory, and which Open replays
// through the same code. So what a crash leaves behind can be published with no mount.
//
// Lock order: Inode.writing, Area.freeze, Area.mu.
package staging

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxDirty keeps a cut within api.MaxChanges, although one path can make two changes.
	maxDirty = api.MaxChanges / 2
	// maxSlots bounds the memory that a sandbox can make its node spend on names.
	maxSlots = 4_000_000
)

// Options configure an Area.
type Options struct {
	// Quota bounds the bytes that wait to be published or that exist only on the node.
	Quota int64
	// Capture marks the area's cuts as captures.
	Capture bool
	// Local, if set, tells which paths are never published.
	Local func(path string) bool
	// CutAt, unless it is 0, is how many changed paths make a cut due.
	CutAt int
	// Cache, if set, takes over published files.
	Cache *cache.Cache
	// FirstSync, if set, makes durable whatever recovery needs in order to find the area. It is called before the first
	// fsync returns.
	FirstSync func() error
}

// Totals count the changes of all cuts so far, across crashes.
type Totals struct {
	Published int `json:"published"`
	Held      int `json:"held"`
	// Lost counts changes that are incomplete. What was left of them is held.
	Lost int `json:"lost"`
}

// Epoch counts the cuts that have completed. It tells whether a listing began before or after one.
type Epoch uint64

// Area is the staged state of one run, or of one capture. It is safe for concurrent use.
type Area struct {
	dir  string
	opts Options

	// freeze keeps writes out while a cut freezes spools.
	freeze sync.RWMutex

	syncer      syncer
	cacheMover  cacheMover
	passthrough passthrough

	mu      sync.Mutex
	journal journal
	spools  spoolStore
	lastID  uint64
	slots   map[string]*slot
	changed map[string]*slot // the slots that are dirty or touched
	removed []*slot          // those that a cut has left with no inode
	backlog backlog
	// rebound has, by directory, the slots that are Rebound and not yet Fsynced.
	rebound map[string][]*slot
	// pinned has the inodes whose origins must outlast a change by someone else, and says whether each is pinned yet.
	pinned      map[*Inode]bool
	pinsNeeded  chan struct{}
	writers     int    // descriptors that are open for writing
	lastClosed  *Inode // its spool stays open
	uncertainty uncertainty
	pending     *Cut
	epoch       Epoch
	totals      Totals
	used        int64    // what the inodes count against the quota
	outside     int64    // what else does
	afterUnlock []func() // disk work that can wait until mu is released
}

// Open creates the area in dir, or restores the one that is there.
func Open(dir string, opts Options) (*Area, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	a := &Area{
		dir: dir, opts: opts, journal: journal{dir: dir, generation: 1},
		slots: map[string]*slot{}, changed: map[string]*slot{}, rebound: map[string][]*slot{},
		pinned: map[*Inode]bool{}, pinsNeeded: make(chan struct{}, 1), backlog: backlog{due: make(chan struct{}, 1)},
	}
	a.spools = spoolStore{dir: dir, later: a.later, firstSpool: 1, nextSpool: 1, slabs: map[uint64]*slab{}}
	a.syncer.area, a.syncer.inlined, a.cacheMover.area = a, map[*spool]*Inode{}, a
	a.passthrough = passthrough{area: a, backings: map[*Inode]*backing{}, pace: rate.NewLimiter(backingsPerSecond, backingBurst)}
	return a, recovery{a}.replay()
}

// Close closes the area's files. The directory stays, for the caller to remove once nothing is Dirty.
func (a *Area) Close() error {
	a.cacheMover.copying.Wait()
	a.freeze.Lock()
	defer a.freeze.Unlock()
	a.mu.Lock()
	defer a.unlock()
	a.passthrough.closeAll()
	a.keepSpoolOpen(nil)
	for _, r := range a.spools.slabs {
		_ = r.file.Close() // any failure that matters was reported by an fsync
	}
	return a.journal.close()
}

// later puts slow work off until the area is unlocked.
func (a *Area) later(work func()) { a.afterUnlock = append(a.afterUnlock, work) }

func (a *Area) unlock() {
	afterUnlock := a.afterUnlock
	a.afterUnlock = nil
	a.mu.Unlock()
	for _, work := range afterUnlock {
		work()
	}
}

// Dirty reports whether any change may be neither published nor held.
func (a *Area) Dirty() bool {
	a.mu.Lock()
	defer a.unlock()
	for _, s := range a.changed {
		if s.Dirty {
			return true
		}
	}
	return a.pending != nil
}

// Totals returns what became of the area's changes.
func (a *Area) Totals() Totals {
	a.mu.Lock()
	defer a.unlock()
	return a.totals
}

// Epoch returns the present epoch.
func (a *Area) Epoch() Epoch {
	a.mu.Lock()
	defer a.unlock()
	return a.epoch
}

// SetGrant changes two of the options, as when the grant is widened. A path that is local stays so while it is in use.
func (a *Area) SetGrant(quota int64, local func(path string) bool) {
	a.mu.Lock()
	defer a.unlock()
	a.opts.Quota, a.opts.Local = quota, local
}

// ShareQuota counts bytes that lie outside the area against its quota. It returns what is then left, which may be negative.
func (a *Area) ShareQuota(outside int64) int64 {
	a.mu.Lock()
	defer a.unlock()
	a.outside = outside
	return a.left()
}

func (a *Area) left() int64 { return a.opts.Quota - a.used - a.outside }

// Space returns the quota, and how much of it is free and also has room on the disk.
func (a *Area) Space() (total, free int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(a.dir, &st); err != nil {
		return 0, 0, err
	}
	a.mu.Lock()
	defer a.unlock()
	return a.opts.Quota, max(0, min(a.left(), int64(st.Bavail)*st.Bsize)), nil
}

// checkSpace refuses to stage more bytes than the quota or the disk allows.
func (a *Area) checkSpace(more int64) error {
	if more > 0 && more > a.left() || a.journal.size() > max(a.opts.Quota, minJournalLimit) {
		return unix.EDQUOT
	}
	return a.journal.reserve()
}
