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

	"golang.org/x/sys/unix"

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
	if h.Format != formatVersion {
		return errors.Join(fmt.Errorf("%s has format %d, and this grantfs reads format %d", name, h.Format, formatVersion), file.Close())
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
		}
		a.journal.file.Size += int64(frames.HeadSize + len(transaction))
	}
	a.trash = nil // a spool that a settled cut freed is gone, or goes with the directory
	if h.Boot != boot {
		if err := a.distrust(inodes); err != nil {
			return err
		}
	}
	return errors.Join(file.Truncate(a.journal.size()), a.skipUsedIDs())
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

// distrust deals with a power cut, after which the journal may name bytes that never reached the disk. Files that were
// not fsynced are held, and what is missing of them reads as zeros.
func (a *Area) distrust(inodes map[uint64]*Inode) error {
	const reason = "it was not fsynced before the node went down"
	check := func(in *Inode, extents []extent, synced bool) error {
		for _, e := range extents {
			if e.Spool == fromOrigin {
				continue
			}
			short, err := a.mend(e)
			if err != nil {
				return err
			}
			if short || !synced {
				in.suspect = reason
			}
		}
		return nil
	}
	if cut := a.pending; cut != nil {
		for i, part := range cut.parts {
			if part.inode == nil {
				continue
			}
			if err := check(part.inode, part.extents, part.synced); err != nil {
				return err
			}
			if change := &cut.Changes[i]; change.Hold == "" {
				change.Hold = part.inode.suspect
			}
		}
	}
	for _, in := range inodes {
		if len(in.slots) > 0 {
			if err := check(in, in.all(), in.Synced); err != nil {
				return err
			}
		}
	}
	return nil
}

// mend makes all of an extent readable, and reports whether some of it was missing.
func (a *Area) mend(e extent) (short bool, err error) {
	if head := headOffset(e.Spool); e.Off < headSize {
		short, err = extend(a.rackPath(e.Spool), head+e.Off, head+min(e.end(), headSize))
	}
	if err != nil || e.end() <= headSize {
		return short, err
	}
	shortTail, err := extend(a.tailPath(e.Spool), max(e.Off, headSize), e.end())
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
