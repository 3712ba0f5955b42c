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

	"github.com/grantfs/grantfs/fusefs/cache"
)

// replay restores the state that the journal describes, up to its first damaged line.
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
	size, whole, err := readLine(r, &h)
	if err != nil || !whole { // only a power cut before any fsync leaves no header
		return errors.Join(err, file.Close())
	}
	if h.Format != formatVersion {
		return errors.Join(fmt.Errorf("%s has format %d, and this grantfs reads format %d", name, h.Format, formatVersion), file.Close())
	}
	a.journal.file, a.journal.size, a.totals = file, size, h.Totals
	a.journal.durable = true

	inodes := map[uint64]*Inode{}
	for {
		var records []record
		size, whole, err := readLine(r, &records)
		if err != nil {
			return err
		} else if !whole {
			break
		}
		for _, rec := range records {
			a.restore(rec, inodes)
		}
		a.journal.size += size
	}
	a.trash = nil // a spool that a settled cut freed is gone, or goes with the directory
	if h.Boot != boot {
		if err := a.distrust(inodes); err != nil {
			return err
		}
	}
	return errors.Join(file.Truncate(a.journal.size), a.skipUsedIDs())
}

func readLine[T any](r *bufio.Reader, into *T) (size int64, whole bool, err error) {
	line, err := r.ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		return 0, false, nil
	}
	return int64(len(line)), err == nil && json.Unmarshal(line, into) == nil, err
}

func (a *Area) restore(r record, inodes map[uint64]*Inode) {
	if r.Origin != nil {
		inodes[r.Inode] = &Inode{id: r.Inode, origin: *r.Origin, extents: newExtents(), logged: a.journal.generation}
		a.lastID = max(a.lastID, r.Inode)
	}
	r.in = inodes[r.Inode]
	a.apply(r)
}

// skipUsedIDs keeps new spools from taking the name of one that is on the disk.
func (a *Area) skipUsedIDs() error {
	names, err := os.ReadDir(a.dir)
	for _, name := range names {
		if id, err := strconv.ParseUint(name.Name(), 10, 64); err == nil {
			a.lastID = max(a.lastID, id)
		}
	}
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
			short, err := extend(a.spoolPath(e.Spool), e.end())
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

func extend(name string, size int64) (short bool, err error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() >= size {
		return false, err
	}
	return true, file.Truncate(size)
}
