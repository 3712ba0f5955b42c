// Package staging keeps a run's changes on the node's disk until they are published or held.
//
// File bytes go to spool files. Everything else goes to a journal, which is written before the change takes effect in
// memory, and which Open replays through the same code. So what a crash leaves behind can be published with no mount.
//
// Lock order: Inode.writing, Area.freeze, Area.mu.
package staging

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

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
	// Scratch, if set, tells which paths are never published.
	Scratch func(path string) bool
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

// Epoch orders the cuts that have settled against other events.
type Epoch uint64

// Area is the staged state of one run, or of one capture. It is safe for concurrent use.
type Area struct {
	dir  string
	opts Options

	// freeze keeps writes out while a cut freezes spools.
	freeze sync.RWMutex
	// firstSync makes the directories above the area durable.
	firstSync sync.Mutex
	durable   bool
	adopting  sync.WaitGroup

	mu      sync.Mutex
	journal journal
	lastID  uint64
	// Spools from firstSpool on were made by this process.
	firstSpool, nextSpool uint64
	racks                 map[uint64]*rack
	litter                int64  // about as much as the racks have
	lingering             *Inode // see linger
	// retired spools are freed after the journal's next fsync.
	retired      []*spool
	retiredBytes int64
	slots        map[string]*slot
	changed      map[string]*slot // the slots that are dirty or touched
	// resting holds inodes whose stored bytes may vanish before they are done with, and whether they are pinned.
	resting map[*Inode]bool
	rested  chan struct{}
	// renamed has, by directory, the slots that are Rebound and not yet Promised.
	renamed map[string][]*slot
	writers int // descriptors that are open for writing
	doubts  doubts
	pending *Cut
	epoch   Epoch
	totals  Totals
	used    int64
	outside int64    // what else counts against the quota
	trash   []func() // disk work that can wait until mu is released
}

// Open creates the area in dir, or restores the one that is there.
func Open(dir string, opts Options) (*Area, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	a := &Area{
		dir: dir, opts: opts, journal: journal{dir: dir, generation: 1}, firstSpool: 1, nextSpool: 1, racks: map[uint64]*rack{},
		slots: map[string]*slot{}, changed: map[string]*slot{}, resting: map[*Inode]bool{},
		rested: make(chan struct{}, 1), renamed: map[string][]*slot{},
	}
	return a, a.replay()
}

// Close closes the area's files. The directory stays, for the caller to remove once nothing is Dirty.
func (a *Area) Close() error {
	a.adopting.Wait()
	a.mu.Lock()
	defer a.unlock()
	a.linger(nil)
	for _, r := range a.racks {
		_ = r.file.Close() // fsync has reported whatever was promised
	}
	return a.journal.close()
}

func (a *Area) unlock() {
	trash := a.trash
	a.trash = nil
	a.mu.Unlock()
	for _, work := range trash {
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

// SetQuota follows a grant that was widened.
func (a *Area) SetQuota(quota int64) {
	a.mu.Lock()
	defer a.unlock()
	a.opts.Quota = quota
}

// Share counts bytes that lie outside the area against its quota. It returns what is then left, which may be negative.
func (a *Area) Share(outside int64) int64 {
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

// admit refuses to stage more bytes than the quota or the disk allows.
func (a *Area) admit(more int64) error {
	if more > 0 && more > a.left() || a.journal.size() > max(a.opts.Quota, minJournalLimit) {
		return unix.EDQUOT
	}
	return a.journal.reserve()
}
