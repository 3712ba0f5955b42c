package staging

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// Sync makes a file's content, and all names, survive a power cut.
func (a *Area) Sync(in *Inode) error {
	return a.sync(func() error {
		in.writing.Lock()
		defer in.writing.Unlock()
		a.mu.Lock()
		defer a.unlock()
		return a.syncContent(in)
	})
}

// SyncDir makes all names survive a power cut. No cut may then show an older entry of that directory.
func (a *Area) SyncDir(dir string) error {
	return a.sync(func() error {
		a.mu.Lock()
		defer a.unlock()
		if err := a.commit(promise(nil, a.renamed[dir])); err != nil {
			return err
		}
		delete(a.renamed, dir)
		return nil
	})
}

// SyncClosed makes all closed files survive a power cut. It is for changes that may have a long wait.
func (a *Area) SyncClosed() error {
	return a.sync(func() error {
		a.freeze.Lock()
		defer a.freeze.Unlock()
		a.mu.Lock()
		defer a.unlock()
		var inodes []*Inode
		if a.pending != nil {
			for _, p := range a.pending.parts {
				inodes = append(inodes, p.inode)
			}
		}
		for _, s := range a.changed {
			inodes = append(inodes, s.inode)
		}
		return a.syncWhole(inodes, Stopped)
	})
}

// syncWhole syncs those of inodes that are whole files. The caller keeps writes out.
func (a *Area) syncWhole(inodes []*Inode, kind Kind) (err error) {
	for _, in := range inodes {
		if in != nil && in.Type() == api.TypeFile && a.flaw(in, kind) == "" {
			err = cmp.Or(err, a.syncContent(in))
		}
	}
	return err
}

func (a *Area) sync(what func() error) error {
	if err := a.syncParents(); err != nil {
		return err
	}
	if err := what(); err != nil {
		return err
	}
	return a.syncJournal()
}

// promise appends the records that mark the dirty ones among slots as Promised.
func promise(records []record, slots []*slot) []record {
	for _, s := range slots {
		if s.Dirty && !s.Promised {
			state := s.slotState
			state.Promised = true
			records = append(records, record{in: s.inode, Slot: &state})
		}
	}
	return records
}

func (a *Area) syncParents() error {
	a.firstSync.Lock()
	defer a.firstSync.Unlock()
	if a.durable {
		return nil
	}
	a.mu.Lock()
	err := a.journal.makeDurable(a.header())
	a.unlock()
	if err = errors.Join(err, SyncPath(filepath.Dir(a.dir))); err == nil && a.opts.FirstSync != nil {
		err = a.opts.FirstSync()
	}
	a.durable = err == nil
	return err
}

// syncContent unlocks the area while it waits for the disk. The caller keeps writes out.
func (a *Area) syncContent(in *Inode) error {
	if in.Damaged {
		return unix.EIO
	}
	defer a.tidy(in)
	for _, s := range slices.Clone(in.spools) {
		if s.bytes == 0 && !s.frozen {
			continue
		}
		if err := a.syncSpool(s); err != nil {
			return err
		}
	}
	var records []record
	if !in.Synced {
		m := in.meta
		m.Synced = true
		records = append(records, record{in: in, Meta: &m})
	}
	return a.commit(promise(records, in.slots))
}

// syncSpool unlocks the area while it waits for the disk.
func (a *Area) syncSpool(s *spool) error {
	var end int64
	if s.tailWritten {
		end = headSize + 1
	}
	if err := a.use(s, end); err != nil {
		return err
	}
	head, tail := s.headWritten, s.tailWritten
	unnamed := head && !s.rack.named || tail && !s.tailNamed
	a.unlock()
	var err error
	if head {
		err = s.rack.sync()
	}
	if err == nil && tail {
		err = syncData(s.tail)
	}
	if err == nil && unnamed {
		err = SyncPath(a.dir)
	}
	a.mu.Lock()
	if s.users--; err == nil {
		s.headWritten, s.tailWritten, s.promised = false, false, true
		s.rack.named, s.tailNamed = s.rack.named || head, s.tailNamed || tail
	}
	return err
}

// syncJournal does nothing if the journal has not grown since it last succeeded.
func (a *Area) syncJournal() error {
	a.mu.Lock()
	defer a.unlock()
	defer a.takeRetired()()
	j := &a.journal
	file, size := j.file, j.size()
	if size == j.synced {
		return nil
	}
	j.pad()
	a.unlock()
	err := syncData(file.File)
	a.mu.Lock()
	if j.file != file { // a compaction has synced its successor
		return nil
	}
	j.flushed(size, err)
	return j.failed
}

// syncLocked is syncJournal for a caller that cannot unlock the area.
func (a *Area) syncLocked() error {
	defer a.takeRetired()()
	err := syncData(a.journal.file.File)
	a.journal.flushed(a.journal.size(), err)
	return err // an earlier failure must not keep cuts from saving what there is
}

func syncData(file *os.File) error {
	return control(file, unix.Fdatasync)
}

// control keeps the file's descriptor from being closed during the call.
func control(file *os.File, call func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	if err := conn.Control(func(fd uintptr) { failure = call(int(fd)) }); err != nil {
		return err
	}
	if failure != nil {
		return fmt.Errorf("%s: %w", file.Name(), failure)
	}
	return nil
}

// SyncPath makes a file, or the names in a directory, survive a power cut.
func SyncPath(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
