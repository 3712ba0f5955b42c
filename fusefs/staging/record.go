package staging

import (
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// record is one step of a transaction. Live and in replay, apply is what carries it out.
type record struct {
	Inode uint64
	// Origin begins a full description of the inode, which its Meta and Extent records complete.
	Origin *cache.Object
	Meta   *meta
	Extent *extent
	// Unsynced replaces the checksum of one of the inode's spools.
	Unsynced *checksum
	Inline   *inline
	// Checkpoint makes the content, as it is before this record, the inode's checkpoint.
	Checkpoint bool
	// Slot binds a path to the inode, or to nothing.
	Slot    *slotState
	Cut     *cutRecord
	Results []api.Result

	in *Inode
}

// commit journals a transaction and then applies it. The journal leaves out what no cut will need: scratch paths, and
// inodes that no dirty path leads to. It describes an inode in full when one first does.
func (a *Area) commit(records []record) error {
	if err := a.journal.start(a.header()); err != nil {
		return err
	}
	log := a.journal.begin()
	var described []*Inode
	for _, r := range records {
		if r.Slot != nil && !r.Slot.Local && r.in != nil && r.in.logged != a.journal.generation {
			r.in.describe(log)
			described = append(described, r.in)
			r.in.logged = a.journal.generation
		}
	}
	for _, r := range records {
		if r.Slot != nil && r.Slot.Local || r.in != nil && r.in.logged != a.journal.generation {
			continue
		}
		if r.in != nil {
			r.Inode = r.in.id
		}
		log.record(&r)
	}
	if len(log.bytes) > 0 {
		if err := a.journal.append(log.bytes); err != nil {
			for _, in := range described {
				in.logged = 0
			}
			return err
		}
	}
	for _, r := range records {
		a.apply(r)
	}
	return nil
}

func (a *Area) apply(r record) {
	if r.Meta != nil || r.Extent != nil {
		a.used -= r.in.charge()
		if r.Checkpoint {
			r.in.takeCheckpoint()
		}
		if r.Meta != nil {
			r.in.setMeta(*r.Meta)
		}
		if r.Extent != nil {
			r.in.put(*r.Extent)
		}
		a.used += r.in.charge()
	}
	switch {
	case r.Unsynced != nil:
		r.in.spool(r.Unsynced.Spool).unsynced = *r.Unsynced
	case r.Inline != nil:
		a.syncer.noteInline(r.in, *r.Inline)
	case r.Slot != nil:
		a.setSlot(*r.Slot, r.in)
	case r.Cut != nil:
		a.beginCut(*r.Cut)
	case r.Results != nil:
		a.applyResults(r.Results)
	}
}

// describe writes the records that rebuild in.
func (in *Inode) describe(log *codec) {
	if c := in.checkpoint; c == nil {
		log.record(&record{Inode: in.id, Origin: &in.origin, Meta: &in.meta})
	} else {
		then := in.meta
		then.Size, then.Mtime, then.Ctime = c.size, c.mtime, c.ctime
		log.record(&record{Inode: in.id, Origin: &in.origin, Meta: &then})
		for e := range c.extents.within(0, c.size) {
			log.record(&record{Inode: in.id, Extent: &e})
		}
		log.record(&record{Inode: in.id, Checkpoint: true, Meta: &in.meta, Extent: &extent{0, in.Size, hole}})
	}
	for e := range in.within(0, in.Size) {
		log.record(&record{Inode: in.id, Extent: &e})
	}
	for _, s := range in.spools {
		if s.unsynced.Len > 0 {
			log.record(&record{Inode: in.id, Unsynced: &s.unsynced})
		}
	}
}

func (a *Area) header() header {
	boot, _ := cache.BootID() // Open has checked it
	return header{Format: formatVersion, Boot: boot, Totals: a.totals, Durable: a.journal.durable}
}

// compact rewrites a journal that has doubled as just the state that the next cut needs.
func (a *Area) compact() {
	// A recovery keeps the old journal, because its uncertainty follows from the old header.
	if a.pending == nil && a.uncertainty == (uncertainty{}) && a.journal.size() > 2*a.journal.compacted+compactAfter {
		_ = a.snapshot() // the old journal stays good
	}
}

// snapshot writes one transaction, so that a power cut cannot leave half of a rename.
func (a *Area) snapshot() error {
	if err := a.syncer.flushInlined(); err != nil {
		return err
	}
	described := map[*Inode]bool{}
	var log codec
	add := func(s *slot) {
		r := record{Slot: &s.slotState}
		if in := s.inode; in != nil {
			r.Inode = in.id
			if !described[in] {
				in.describe(&log)
				described[in] = true
			}
		}
		log.record(&r)
	}
	for _, s := range a.changed {
		add(s)
	}
	for in := range a.passthrough.backings { // they can change with no record
		for _, s := range in.slots {
			if !s.Local && a.changed[s.Path] != s {
				add(s)
			}
		}
	}
	before := a.journal.generation
	err := a.journal.rewrite(a.header(), log.bytes)
	if a.journal.generation != before {
		clear(a.syncer.inlined)
		for in := range described {
			in.logged = a.journal.generation
		}
	}
	return err
}
