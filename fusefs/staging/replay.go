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

// replay restores the state that the journal describes, up to its first damaged frame.
func (a *Area) replay() error {
	boot, err := cache.BootID()
	if err != nil {
		return err
	}
	name := filepath.Join(a.dir, journalName)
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
		return file.Close()
	}
	if h.Format < oldestFormat || h.Format > formatVersion {
		return errors.Join(fmt.Errorf("%s has format %d, and this grantfs reads formats %d to %d", name, h.Format, oldestFormat, formatVersion), file.Close())
	}
	a.journal.file, a.totals = &frames.File{File: file, Size: int64(len(line))}, h.Totals
	a.journal.durable = true

	inodes := map[uint64]*Inode{}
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
			a.restore(rec, inodes)
			h.Durable = h.Durable || rec.Meta != nil && rec.Meta.Synced || rec.Slot != nil && rec.Slot.Promised
		}
		a.journal.file.Size += int64(frames.HeadSize + len(transaction))
	}
	a.trash = nil // a spool that a settled cut freed is gone, or goes with the directory
	if err := errors.Join(file.Truncate(a.journal.size()), a.skipUsedIDs()); err != nil {
		return err
	}
	rebooted := h.Boot != boot
	a.doubts = doubts{rebooted: rebooted, outdated: rebooted && !h.Durable, noCheckpoints: h.Format == oldestFormat && h.Durable}
	if rebooted {
		return a.findDamage()
	}
	return nil
}

func (a *Area) restore(r record, inodes map[uint64]*Inode) {
	if r.Origin != nil {
		inodes[r.Inode] = &Inode{id: r.Inode, origin: *r.Origin, extents: new(extentSet), logged: a.journal.generation}
		a.lastID = max(a.lastID, r.Inode)
	}
	if e := r.Extent; e != nil && e.Spool != hole {
		a.nextSpool = max(a.nextSpool, (e.Spool/rackHeads+1)*rackHeads)
	}
	r.in = inodes[r.Inode]
	a.apply(r)
	if r.Unsynced != nil && r.Extent != nil {
		r.in.spool(r.Extent.Spool).wrote(*r.Extent)
	}
}

// skipUsedIDs keeps new spools from sharing a rack with one that the journal or the disk has.
func (a *Area) skipUsedIDs() error {
	names, err := os.ReadDir(a.dir)
	for _, name := range names {
		number, isRack := strings.CutPrefix(name.Name(), rackPrefix)
		if n, err := strconv.ParseUint(number, 10, 64); err == nil {
			if !isRack {
				n /= rackHeads
			}
			a.nextSpool = max(a.nextSpool, (n+1)*rackHeads)
		}
	}
	a.firstSpool = a.nextSpool
	return err
}
