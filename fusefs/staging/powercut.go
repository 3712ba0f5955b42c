package staging

import (
	"hash/crc32"
	"os"

	"golang.org/x/sys/unix"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers what a spool has been given since its last fsync. After a power cut the journal may name bytes that
// never reached the disk, and those read as zeros.
type checksum struct {
	extent
	CRC uint32
	// Scattered means that the writes were not contiguous, so that the CRC does not cover them.
	Scattered bool
}

// with returns the checksum once p has been written at e.
func (c checksum) with(e extent, p []byte) checksum {
	if c.Len == 0 {
		c.extent = extent{Off: e.Off, Spool: e.Spool}
	}
	c.Scattered = c.Scattered || c.end() != e.Off
	if !c.Scattered {
		c.Len += e.Len
		c.CRC = crc32.Update(c.CRC, castagnoli, p)
	}
	return c
}

// uncertainty is what a recovery cannot take for granted.
type uncertainty struct {
	// rebooted is set if the journal was written before the node last started.
	rebooted bool
	// damaged is set if a file that was closed, or is in the pending cut, has lost bytes.
	damaged bool
	// outdated is set if the journal was never fsynced, so that the bucket may have later cuts than it knows of, or if
	// fsynced bytes are gone.
	outdated bool
	// noCheckpoints is set if files were fsynced under format 2, which kept only their latest content.
	noCheckpoints bool
}

// findDamage marks the files that a power cut has left incomplete. What is missing of them reads as zeros.
func (rc recovery) findDamage() error {
	if cut := rc.area.pending; cut != nil {
		if err := rc.findDamageIn(cut); err != nil {
			return err
		}
	}
	checked := map[*Inode]bool{}
	for _, s := range rc.area.changed {
		in := s.inode
		if in == nil || checked[in] {
			continue
		}
		checked[in] = true
		if err := rc.checkFile(in); err != nil {
			return err
		}
		rc.area.uncertainty.damaged = rc.area.uncertainty.damaged || in.Damaged && (!in.Unclosed || in.Closing)
	}
	return nil
}

// findDamageIn has all of a cut held if any of it is damaged. grantd may have finished it already, and then says so.
func (rc recovery) findDamageIn(cut *Cut) error {
	for _, p := range cut.parts {
		if p.inode == nil {
			continue
		}
		intact, err := rc.intact(p.inode, p.extents, p.version != lastSynced)
		if err != nil {
			return err
		}
		if !intact {
			p.change.Hold, p.change.Incomplete = holdPowerCut, true
			rc.area.uncertainty.damaged = true
		}
	}
	for i := range cut.Changes {
		if c := &cut.Changes[i]; rc.area.uncertainty.damaged && c.Hold == "" {
			c.Hold = holdTogether
		}
	}
	return nil
}

// checkFile journals what it finds, because the next recovery must find the cuts of this one as they were sent.
func (rc recovery) checkFile(in *Inode) error {
	if c := in.checkpoint; c != nil {
		intact, err := rc.intact(in, c.all(), false)
		if err != nil {
			return err
		}
		if !intact { // the disk has lost bytes that were fsynced
			in.dropCheckpoint()
			rc.area.uncertainty.outdated = true
		}
	}
	intact, err := rc.intact(in, in.all(), true)
	if err != nil || intact || in.Damaged {
		return err
	}
	rc.area.uncertainty.outdated = rc.area.uncertainty.outdated || in.Synced // then the disk has lost bytes that were fsynced
	m := in.meta
	m.Damaged, m.Synced = true, false
	return rc.area.commit([]record{{in: in, Meta: &m}})
}

// intact makes extents readable, and reports whether they have the bytes that were written. unsynced says that some of
// those may have come after the last fsync.
func (rc recovery) intact(in *Inode, extents []extent, unsynced bool) (bool, error) {
	whole, used := true, map[*spool]bool{}
	for _, e := range extents {
		if e.Spool == fromOrigin {
			continue
		}
		short, err := rc.area.spools.makeReadable(e)
		if err != nil {
			return false, err
		}
		whole = whole && !short
		used[in.spool(e.Spool)] = true
	}
	for s := range used {
		if whole && unsynced && s.unsynced.Len > 0 {
			whole = rc.area.spools.verify(s)
		}
	}
	return whole, nil
}

// verify reports whether a spool agrees with its checksum. Bytes that cannot be read do not.
func (st *spoolStore) verify(s *spool) bool {
	c := s.unsynced
	if c.Scattered || st.use(s, c.end()) != nil {
		return false
	}
	crc, err := s.crc(c.extent)
	s.users--
	if s.tail != nil { // a recovery may have more files than descriptors
		_ = s.tail.Close()
		s.tail = nil
	}
	return err == nil && crc == c.CRC
}

func (s *spool) crc(e extent) (uint32, error) {
	sum := crc32.New(castagnoli)
	err := s.send(sum, e)
	return sum.Sum32(), err
}

// makeReadable makes all of an extent readable, and reports whether some of it was missing.
func (st *spoolStore) makeReadable(e extent) (short bool, err error) {
	if head := headOffset(e.Spool); e.Off < headSize {
		short, err = extend(st.slabPath(e.Spool), head+e.Off, head+min(e.end(), headSize))
	}
	if err != nil || e.end() <= headSize {
		return short, err
	}
	shortTail, err := extend(st.tailPath(e.Spool), max(e.Off, headSize), e.end())
	return short || shortTail, err
}

// extend makes a file reach end, and reports whether it lacked any block from off to there.
func extend(name string, off, end int64) (short bool, err error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	if info.Size() < end {
		return true, file.Truncate(end)
	}
	gap, err := file.Seek(off, unix.SEEK_HOLE)
	return gap < end, err
}
