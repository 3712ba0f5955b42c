package staging

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// syncer makes an area's changes survive a power cut.
type syncer struct {
	area *Area
	// firstSync guards durable, which is set once the directories above the area have been synced.
	firstSync sync.Mutex
	durable   bool
	// deferred spools are freed after the journal's next fsync. Area.mu guards them.
	deferred      []*spool
	deferredBytes int64
	// inlined has the spools with bytes that are durable only in the journal. Area.mu guards it.
	inlined map[*spool]*Inode
}

// Sync makes a file's content, and all names, survive a power cut.
func (a *Area) Sync(in *Inode) error {
	return a.syncer.sync(func() error {
		in.writing.Lock()
		defer in.writing.Unlock()
		if b := a.backingOf(in); b != nil { // a cut would replace the file that is being synced
			a.freeze.RLock()
			defer a.freeze.RUnlock()
			if err := b.collect(); err != nil {
				return err
			}
		}
		a.mu.Lock()
		defer a.unlock()
		return a.syncer.syncContent(in)
	})
}

// SyncDir makes all names survive a power cut. No cut may then show an older entry of that directory.
func (a *Area) SyncDir(dir string) error {
	return a.syncer.sync(func() error {
		a.mu.Lock()
		defer a.unlock()
		if err := a.commit(markFsynced(nil, a.rebound[dir])); err != nil {
			return err
		}
		delete(a.rebound, dir)
		return nil
	})
}

// SyncClosed makes all closed files survive a power cut. It is for changes that cannot be published for now.
func (a *Area) SyncClosed() error {
	return a.syncer.sync(func() error {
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
		return a.syncer.syncWhole(inodes, Stopped)
	})
}

// syncWhole syncs those of inodes that are whole files. The caller keeps writes out.
func (sy *syncer) syncWhole(inodes []*Inode, kind Kind) (err error) {
	for _, in := range inodes {
		if in != nil && in.Type() == api.TypeFile && sy.area.planner().holdReason(in, kind) == "" {
			err = cmp.Or(err, sy.syncContent(in))
		}
	}
	return err
}

func (sy *syncer) sync(what func() error) error {
	if err := sy.syncParents(); err != nil {
		return err
	}
	if err := what(); err != nil {
		return err
	}
	return sy.syncJournal()
}

// markFsynced appends the records that mark the dirty ones among slots as Fsynced.
func markFsynced(records []record, slots []*slot) []record {
	for _, s := range slots {
		if s.Dirty && !s.Fsynced {
			state := s.slotState
			state.Fsynced = true
			records = append(records, record{in: s.inode, Slot: &state})
		}
	}
	return records
}

func (sy *syncer) syncParents() error {
	sy.firstSync.Lock()
	defer sy.firstSync.Unlock()
	if sy.durable {
		return nil
	}
	sy.area.mu.Lock()
	err := sy.area.journal.makeDurable(sy.area.header())
	sy.area.unlock()
	err = errors.Join(err, SyncPath(filepath.Dir(sy.area.dir)))
	if err == nil && sy.area.opts.FirstSync != nil {
		err = sy.area.opts.FirstSync()
	}
	sy.durable = err == nil
	return err
}

// syncContent unlocks the area while it waits for the disk. The caller keeps writes out.
func (sy *syncer) syncContent(in *Inode) (err error) {
	if in.Damaged {
		return unix.EIO
	}
	defer sy.area.releaseSpools(in)
	var records []record
	for _, s := range slices.Clone(in.spools) {
		if s.bytes == 0 && !s.frozen {
			continue
		}
		records, err = sy.syncSpool(records, in, s)
		if err != nil {
			return err
		}
	}
	if !in.Synced {
		m := in.meta
		m.Synced = true
		records = append(records, record{in: in, Meta: &m})
	}
	return sy.area.commit(markFsynced(records, in.slots))
}

// flushSpool unlocks the area while it waits for the disk.
func (sy *syncer) flushSpool(s *spool) error {
	var end int64
	if s.tailWritten {
		end = headSize + 1
	}
	if err := sy.area.spools.use(s, end); err != nil {
		return err
	}
	head, tail := s.headWritten, s.tailWritten
	unnamed := head && !s.slab.named || tail && !s.tailNamed
	sy.area.unlock()
	err := s.flush(sy.area.dir, head, tail, unnamed)
	sy.area.mu.Lock()
	s.users--
	if err == nil {
		s.headWritten, s.tailWritten, s.fsynced = false, false, true
		s.slab.named, s.tailNamed = s.slab.named || head, s.tailNamed || tail
	}
	return err
}

// flush makes the chosen parts of a spool durable, and their names in dir.
func (s *spool) flush(dir string, head, tail, names bool) (err error) {
	if head {
		err = s.slab.sync()
	}
	if err == nil && tail {
		err = syncData(s.tail)
	}
	if err == nil && names {
		err = SyncPath(dir)
	}
	return err
}

// syncJournal does nothing if the journal has not grown since it last succeeded.
func (sy *syncer) syncJournal() error {
	sy.area.mu.Lock()
	defer sy.area.unlock()
	defer sy.takeDeferred()()
	defer sy.area.compact() // for the bytes that fsyncs copy into it
	j := &sy.area.journal
	file, size := j.file, j.size()
	if size == j.synced {
		return nil
	}
	j.pad()
	sy.area.unlock()
	err := syncData(file.File)
	sy.area.mu.Lock()
	if j.file != file { // a compaction has replaced the journal, and synced the new one
		return nil
	}
	j.flushed(size, err)
	return j.failed
}

// syncLocked is syncJournal for a caller that cannot unlock the area.
func (sy *syncer) syncLocked() error {
	defer sy.takeDeferred()()
	err := syncData(sy.area.journal.file.File)
	sy.area.journal.flushed(sy.area.journal.size(), err)
	return err // not journal.failed, because an earlier failure must not keep a cut from publishing what there is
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
