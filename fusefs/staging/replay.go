package staging

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/frames"
)

// recovery rebuilds an area from its directory. Nobody else has the area yet, so it takes no lock.
type recovery struct{ area *Area }

// replay restores the state that the journal describes, up to its first damaged frame.
func (rc recovery) replay() error {
	boot, err := cache.BootID()
	if err != nil {
		return err
	}
	name := filepath.Join(rc.area.dir, journalName)
	file, err := os.OpenFile(name, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	r := bufio.NewReader(file)
	var h header
	line, err := r.ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return errors.Join(err, file.Close())
	} else if err != nil || json.Unmarshal(line, &h) != nil { // only a power cut before any fsync leaves no header
		return errors.Join(file.Close(), rc.collectBackings(nil, true))
	}
	if h.Format < oldestFormat || h.Format > formatVersion {
		return errors.Join(fmt.Errorf("%s has format %d, and this grantfs reads formats %d to %d", name, h.Format, oldestFormat, formatVersion), file.Close())
	}
	rc.area.journal.file, rc.area.totals = &frames.File{File: file, Size: int64(len(line))}, h.Totals
	rc.area.journal.durable = true

	inodes, inlines := map[uint64]*Inode{}, map[uint64][]inline{}
	for {
		transaction, err := frames.Read(r)
		if errors.Is(err, frames.ErrEnd) {
			break
		} else if err != nil {
			return err
		}
		records, err := decode(transaction)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		for _, rec := range records {
			rc.restore(rec, inodes)
			if r := rec.Inline; r != nil && r.Bytes == "" {
				delete(inlines, r.Spool)
			} else if r != nil {
				inlines[r.Spool] = append(inlines[r.Spool], *r)
			}
			h.Durable = h.Durable || rec.Meta != nil && rec.Meta.Synced || rec.Slot != nil && rec.Slot.Fsynced
		}
		rc.area.journal.file.Size += int64(frames.HeadSize + len(transaction))
	}
	rc.area.afterUnlock = nil // a spool that a completed cut freed is gone, or goes with the directory
	if err := errors.Join(file.Truncate(rc.area.journal.size()), rc.area.spools.skipUsedIDs()); err != nil {
		return err
	}
	rebooted := h.Boot != boot
	rc.area.uncertainty = uncertainty{rebooted: rebooted, outdated: rebooted && !h.Durable, noCheckpoints: h.Format == oldestFormat && h.Durable}
	if err := rc.collectBackings(inodes, rebooted); err != nil || !rebooted {
		return err
	}
	if err := rc.rewriteInlined(inlines); err != nil {
		return err
	}
	return rc.findDamage()
}

func (rc recovery) restore(r record, inodes map[uint64]*Inode) {
	if r.Origin != nil {
		inodes[r.Inode] = &Inode{id: r.Inode, origin: *r.Origin, extents: new(extentSet), logged: rc.area.journal.generation}
		rc.area.lastID = max(rc.area.lastID, r.Inode)
	}
	if e := r.Extent; e != nil && e.Spool != hole {
		rc.area.spools.nextSpool = max(rc.area.spools.nextSpool, (e.Spool/spoolsPerSlab+1)*spoolsPerSlab)
	}
	r.in = inodes[r.Inode]
	rc.area.apply(r)
	if r.Unsynced != nil && r.Extent != nil {
		r.in.spool(r.Extent.Spool).wrote(*r.Extent)
	}
}

// skipUsedIDs keeps new spools from sharing a slab with one that the journal or the disk has.
func (st *spoolStore) skipUsedIDs() error {
	names, err := os.ReadDir(st.dir)
	for _, name := range names {
		number, isSlab := strings.CutPrefix(name.Name(), slabPrefix)
		if n, err := strconv.ParseUint(number, 10, 64); err == nil {
			if !isSlab {
				n /= spoolsPerSlab
			}
			st.nextSpool = max(st.nextSpool, (n+1)*spoolsPerSlab)
		}
	}
	st.firstSpool = st.nextSpool
	return err
}
