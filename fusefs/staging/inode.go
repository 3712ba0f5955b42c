package staging

import (
	"iter"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// meta is an inode without its content.
type meta struct {
	api.Attr
	Size   int64
	Target string
	// Empty marks a directory in which nothing will be stored.
	Empty bool
	// Unclosed is set from a write until the last writer closes the file.
	Unclosed bool
	// Closing is set while that close seems to be under way.
	Closing bool
	// Synced is set from an fsync until the next write.
	Synced bool
	// Damaged is set if bytes that were written to the file have been lost.
	Damaged bool
}

// Inode is a file, link, directory or special file, stored or staged. Area.mu guards its fields.
type Inode struct {
	id      uint64
	writing sync.Mutex // one change of content at a time

	meta
	// origin is the stored version that the content began as, if any.
	origin cache.Object
	// extents is nil while the content is exactly the origin.
	extents *extentSet
	stored  int64 // bytes in extents that come from the origin
	spools  []*spool
	slots   []*slot
	// checkpoint, if set, is the content as of the last fsync.
	checkpoint *checkpoint
	// originSpool, if set, has the origin's bytes, which are on their way into the cache.
	originSpool *spool
	// logged is the generation of the journal that describes the inode.
	logged         uint64
	opens, writers int
	closes         closes
	// unread marks a stored file that has appeared where the run saw nothing, and that the run has not opened.
	unread bool
	// local is set if none of its paths is ever published.
	local bool
}

// Stored returns an inode for an entry of the bucket.
func (a *Area) Stored(e api.Entry) *Inode {
	in := a.New(e.Attr, e.Target)
	if e.Type() == api.TypeFile {
		in.Size = e.Size
	}
	if e.Type() != api.TypeDir {
		in.origin = cache.Object{Path: e.Path, Version: e.Version, Size: in.Size}
	}
	return in
}

// New returns an inode that has no content and no name yet.
func (a *Area) New(attr api.Attr, target string) *Inode {
	a.mu.Lock()
	defer a.unlock()
	a.lastID++
	return &Inode{id: a.lastID, meta: meta{Attr: attr, Target: target, Empty: attr.Type() == api.TypeDir}}
}

// Stat describes an inode.
type Stat struct {
	api.Attr
	Size int64
	// Allocated leaves out holes.
	Allocated int64
	Target    string
	// Origin is the stored version that reads may have to fetch. Its Size is 0 if there is none.
	Origin cache.Object
	// Opens counts the descriptors that have not been released.
	Opens int
	// PassedThrough is set if the kernel may have changed the file since Collect.
	PassedThrough bool
	// Local is set if none of its paths is ever published.
	Local bool
}

// Stat returns the inode's present state.
func (a *Area) Stat(in *Inode) Stat {
	a.mu.Lock()
	defer a.unlock()
	st := Stat{Attr: in.Attr, Size: in.Size + int64(len(in.Target)), Allocated: in.Size, Target: in.Target, Origin: in.origin, Opens: in.opens}
	st.PassedThrough, st.Local = a.passthrough.backings[in] != nil, in.local
	if in.extents != nil {
		st.Allocated = in.stored + in.spooled()
		if in.stored == 0 {
			st.Origin = cache.Object{}
		}
	}
	return st
}

// charge is what the inode counts against the quota. The checkpoint counts where it is larger, so a file can always be
// written anew.
func (in *Inode) charge() int64 {
	if in.local {
		return in.spooled()
	}
	if c := in.checkpoint; c != nil {
		return max(in.stagedSize(), c.size-c.stored)
	}
	return in.stagedSize()
}

func (in *Inode) spooled() (bytes int64) {
	for _, s := range in.spools {
		bytes += s.bytes
	}
	return bytes
}

// stagedSize counts holes too, because they are published as zeros.
func (in *Inode) stagedSize() int64 {
	if in.extents == nil {
		return 0
	}
	return in.Size - in.stored
}

// staged reports whether the content differs from the origin's.
func (in *Inode) staged() bool { return in.stagedSize() > 0 || in.Size != in.origin.Size }

// needsOrigin reports whether any of the content, or of the checkpoint, is only in the bucket.
func (in *Inode) needsOrigin() bool {
	return in.stored > 0 || in.extents == nil && in.Size > 0 || in.checkpoint != nil && in.checkpoint.stored > 0
}

// within yields the extents that overlap a range, cut to fit it.
func (in *Inode) within(off, end int64) iter.Seq[extent] {
	set := in.extents
	if set == nil {
		set = &extentSet{only: extent{0, in.Size, fromOrigin}}
	}
	return set.within(off, end)
}

func (in *Inode) all() []extent { return slices.Collect(in.within(0, in.Size)) }

// materialize turns a nil set of extents into an explicit one, ahead of a change to it.
func (in *Inode) materialize() {
	if in.extents != nil {
		return
	}
	in.extents = new(extentSet)
	in.extents.put(extent{0, in.Size, fromOrigin}, in.account)
}

func (in *Inode) setMeta(m meta) {
	if m.Size != in.Size {
		in.materialize()
		in.put(extent{m.Size, max(0, in.Size-m.Size), hole})
	}
	in.meta = m
	if m.Synced {
		in.dropCheckpoint()
		for _, s := range in.spools {
			s.unsynced = checksum{}
		}
	}
}

func (in *Inode) put(e extent) {
	in.materialize()
	in.extents.put(e, in.account)
}

func (in *Inode) account(id uint64, bytes int64) {
	if id == fromOrigin {
		in.stored += bytes
	} else {
		in.spool(id).bytes += bytes
	}
}
