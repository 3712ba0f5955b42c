package staging

import "cmp"

// An fsync must make a spool and the journal durable, in that order, and each takes a flush of the disk. If only a few bytes
// have been written since the last one, as in a database's log, they are copied into the journal instead. The spool is then
// flushed before the journal is rewritten, or is given the bytes again after a power cut.

// maxInline is the size up to which copying bytes takes less time than a flush.
const maxInline = 64 << 10

// inline is bytes of a spool that are durable only in the journal. With no Bytes, it says that all earlier ones have been
// flushed, and may since have been overwritten.
type inline struct {
	Spool uint64
	Off   int64
	Bytes string
}

// syncSpool makes a spool durable once the records that it appends are. It unlocks the area while it waits for the disk.
func (sy *syncer) syncSpool(records []record, in *Inode, s *spool) ([]record, error) {
	c, inlined := s.unsynced, sy.inlined[s] != nil
	switch {
	case c.Len == 0 && inlined:
		return records, nil
	case c.Len == 0 || c.Scattered || c.Len > maxInline || in.logged != sy.area.journal.generation:
		err := sy.flushSpool(s)
		if err == nil && inlined {
			records = append(records, record{in: in, Inline: &inline{Spool: s.id}})
		}
		return records, err
	}
	if err := sy.area.spools.use(s, c.end()); err != nil {
		return nil, err
	}
	bytes := make([]byte, c.Len)
	_, err := s.ReadAt(bytes, c.Off)
	s.users--
	return append(records, record{in: in, Inline: &inline{s.id, c.Off, string(bytes)}}), err
}

// noteInline applies a record.
func (sy *syncer) noteInline(in *Inode, r inline) {
	s := in.spool(r.Spool)
	if r.Bytes == "" {
		delete(sy.inlined, s)
		return
	}
	s.wrote(extent{r.Off, int64(len(r.Bytes)), s.id})
	s.fsynced = true
	sy.inlined[s] = in
}

// flushInlined precedes a rewrite of the journal. It keeps the area locked, so that no more bytes are copied meanwhile.
func (sy *syncer) flushInlined() error {
	for s, in := range sy.inlined {
		if s.needed() {
			if err := sy.area.spools.use(s, s.size); err != nil {
				return err
			}
			err := s.flush(sy.area.dir, true, s.size > headSize, true)
			s.users--
			sy.area.releaseSpools(in)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// rewriteInlined gives spools the bytes that a power cut may have taken from them.
func (rc recovery) rewriteInlined(inlines map[uint64][]inline) error {
	for s, in := range rc.area.syncer.inlined {
		if !s.needed() {
			continue
		}
		rc.area.mu.Lock()
		err := rc.area.spools.use(s, s.size)
		rc.area.unlock()
		if err != nil {
			return err
		}
		for _, r := range inlines[s.id] {
			_, failure := s.WriteAt([]byte(r.Bytes), r.Off)
			err = cmp.Or(err, failure)
		}
		rc.area.done(in, s)
		if err != nil {
			return err
		}
	}
	return nil
}
