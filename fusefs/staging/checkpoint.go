package staging

import "slices"

// checkpoint is a file's content as of its last fsync. It exists from the next change until the next fsync, or until a
// cut takes the file. Writes go around its bytes, so a cut can publish it and a power cut cannot tear it.
type checkpoint struct {
	size, mtime, ctime int64
	extents            *extentSet
	stored             int64 // bytes in extents that come from the origin
}

// checkpointIfSynced precedes a change of content, and makes the checkpoint if the file has just been fsynced.
func (a *Area) checkpointIfSynced(in *Inode) error {
	if !in.Synced {
		return nil
	}
	m := in.meta
	m.Synced = false
	return a.commit([]record{{in: in, Meta: &m, Checkpoint: in.extents != nil && (!in.local || len(in.slots) == 0)}})
}

func (in *Inode) takeCheckpoint() {
	in.checkpoint = &checkpoint{size: in.Size, mtime: in.Mtime, ctime: in.Ctime, extents: in.extents.clone(), stored: in.stored}
	for _, s := range in.spools {
		s.checkpointed = s.bytes
	}
}

func (in *Inode) dropCheckpoint() {
	in.checkpoint = nil
	for _, s := range in.spools {
		s.checkpointed = 0
	}
}

func (c *checkpoint) all() []extent { return slices.Collect(c.extents.within(0, c.size)) }

// rebaseCheckpoint does for the checkpoint what rebase does for the content.
func (in *Inode) rebaseCheckpoint(published []extent) {
	c := in.checkpoint
	for _, e := range shared(c.all(), published) {
		in.spool(e.Spool).checkpointed -= e.Len
		c.stored += e.Len
		c.extents.put(extent{e.Off, e.Len, fromOrigin}, func(uint64, int64) {})
	}
}

// place says which spools take a write. That is the first one that is writable, except where it has the checkpoint's
// bytes: those stretches go to a second.
func (st *spoolStore) place(in *Inode, off, end int64) []extent {
	first := st.writable(in, nil)
	var places []extent
	if first.checkpointed > 0 {
		for e := range in.checkpoint.extents.within(off, end) {
			if e.Spool != first.id {
				continue
			}
			if e.Off > off {
				places = append(places, extent{off, e.Off - off, first.id})
			}
			places = append(places, extent{e.Off, e.Len, st.writable(in, first).id})
			off = e.end()
		}
	}
	if off < end {
		places = append(places, extent{off, end - off, first.id})
	}
	return places
}
