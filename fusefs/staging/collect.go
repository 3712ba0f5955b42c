package staging

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// clockTick is the most by which the kernel's time of a write can lie before the true one.
const clockTick = 10 * time.Millisecond

// backing has an inode's content while the kernel passes its reads and writes through.
//
// Staging collects the changes whenever they matter: for a stat, a close, an fsync or a cut. It copies the head, as any
// write does. The rest stays in place, because the backing file is also linked as the tail of a spool. That spool is
// given a copy before a cut takes it.
//
// lockContent or a cut guards the fields.
type backing struct {
	area *Area
	in   *Inode
	file backingFile
	// head is what has been staged of the head. If it is nil, that is not known.
	head []byte
	// shared is the spool whose tail is the file, if there is one. It counts the backing as a user.
	shared *spool
	// unstaged is set if the file may differ from what is staged, whatever its mtime says.
	unstaged bool
	backingOpens
}

// Collect stages what the kernel has written to a file by itself.
func (a *Area) Collect(in *Inode) error {
	if a.backingOf(in) == nil {
		return nil
	}
	defer a.lockContent(in)()
	return a.backingOf(in).collect()
}

// backingOf returns nil unless the file is passed through. The answer holds for as long as its content is locked.
func (a *Area) backingOf(in *Inode) *backing {
	a.mu.Lock()
	defer a.unlock()
	return a.passthrough.backings[in]
}

// collect does nothing for a nil backing. If it fails, the program has been told of a write that is not staged, and so the
// file is damaged.
func (b *backing) collect() error {
	if b == nil {
		return nil
	}
	st, err := b.file.stat()
	if err == nil && st.Mtim == clean && !b.unstaged {
		return nil
	}
	// Noticing the next store to a mapping takes a write-back. A scratch file is read again instead.
	watchMappings := b.mapsShared && !b.area.Stat(b.in).Local
	if err == nil {
		err = b.file.change(func() error { return b.file.markClean(watchMappings) })
	}
	if err == nil {
		err = b.stage(st.Mtim)
	}
	b.unstaged = err != nil || b.mapsShared && !watchMappings
	if err != nil {
		b.area.damage(b.in)
	}
	return err
}

func (b *backing) stage(written unix.Timespec) error {
	head, tail, size, err := b.read()
	if err == nil && len(tail) > 0 && b.shared == nil {
		err = b.share()
	}
	if err != nil {
		return err
	}
	a, in := b.area, b.in
	a.mu.Lock()
	defer a.unlock()
	if err := b.checkSize(size, tail); err != nil {
		return err
	}
	var forgotten int64
	if b.head == nil || in.needsOrigin() { // a cut has published the head since it was copied
		b.head, forgotten = nil, headSize
	}
	if s := b.shared; len(tail) > 0 {
		s.wrote(tail[len(tail)-1])
		s.unsynced = checksum{extent: extent{0, size, s.id}, Scattered: true}
	}
	same := commonPrefix(b.head, head)
	b.head = nil
	err = a.spoolBytes(in, head[same:], int64(same), func() []record {
		in.closes.written = in.closes.written || size > 0
		records := a.modify(in, size)
		if m := records[0].Meta; written == clean {
			m.Mtime, m.Ctime = in.Mtime, in.Ctime
		} else {
			m.Mtime = min(m.Mtime, written.Nano()+int64(clockTick))
		}
		return b.appendTail(append(records, record{in: in, Extent: &extent{0, forgotten, hole}}), tail, size)
	})
	if err == nil {
		b.head = head
	}
	return err
}

// read returns the bytes of the head, up to a hole at its end, and where the tail has any.
func (b *backing) read() (head []byte, tail []extent, size int64, err error) {
	st, err := b.file.stat()
	if err != nil {
		return nil, nil, 0, err
	}
	stretches, err := b.file.data(0, st.Size)
	if err != nil {
		return nil, nil, 0, err
	}
	end := min(int64(len(b.head)), st.Size)
	for _, e := range stretches {
		if e.Off < headSize {
			end = max(end, min(e.end(), headSize))
		}
		if from := max(e.Off, headSize); from < e.end() {
			tail = append(tail, extent{Off: from, Len: e.end() - from})
		}
	}
	head = make([]byte, end)
	_, err = b.file.ReadAt(head, 0)
	return head, tail, st.Size, err
}

// checkSize refuses holes beyond the quota, since a cut would send them as zeros. Bytes that are on the disk already are
// taken, and poll then refuses more.
func (b *backing) checkSize(size int64, tail []extent) error {
	if size > api.MaxFileSize {
		return unix.EFBIG
	}
	holes := size - headSize
	for _, e := range tail {
		holes -= e.Len
	}
	if b.in.local {
		holes = 0
	}
	return b.area.checkSpace(holes - (b.in.stagedSize() - b.in.spooled()))
}

func commonPrefix(a, b []byte) (n int) {
	shorter := min(len(a), len(b))
	if bytes.Equal(a[:shorter], b[:shorter]) { // as after an append, and much quicker than the loop
		return shorter
	}
	for a[n] == b[n] {
		n++
	}
	return n
}

// appendTail appends the records that make tail the inode's extents beyond the head.
func (b *backing) appendTail(records []record, tail []extent, size int64) []record {
	for i := range tail {
		tail[i].Spool = b.shared.id
	}
	known, from := 0, int64(headSize)
	for e := range b.in.within(headSize, size) {
		if known == len(tail) || e != tail[known] {
			break
		}
		known, from = known+1, e.end()
	}
	if from < size {
		records = append(records, record{in: b.in, Extent: &extent{from, size - from, hole}})
	}
	for i := known; i < len(tail); i++ {
		records = append(records, record{in: b.in, Extent: &tail[i]})
	}
	if len(tail) > 0 {
		records = append(records, record{in: b.in, Unsynced: new(b.shared.unsynced)})
	}
	return records
}

// share links the file as the tail of a spool. If that is the spool with the head, the cache can take the file over.
func (b *backing) share() error {
	a, st := b.area, &b.area.spools
	a.mu.Lock()
	defer a.unlock()
	defer a.releaseSpools(b.in)
	s := st.writable(b.in, nil)
	if s.hasTail || s.id < st.firstSpool {
		s = st.add(b.in)
	}
	err := b.file.change(func() error { return os.Link(b.file.Name(), st.tailPath(s.id)) })
	if err == nil {
		s.hasTail = true
		s.tail, err = b.file.duplicate()
	}
	if err == nil {
		err = st.use(s, 0)
	}
	if err == nil {
		b.shared = s
	}
	return err
}

// unshare gives the shared spool a copy of the file, which programs cannot change.
func (b *backing) unshare() error {
	a, s := b.area, b.shared
	if s == nil {
		return nil
	}
	a.mu.Lock()
	size, fsynced, durable := s.size, s.fsynced, a.journal.durable
	a.unlock()
	name := a.spools.tailPath(s.id)
	copied, err := os.OpenFile(name+nextSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer copied.Close()
	err = errors.Join(copied.Truncate(size), b.file.copyTo(copied, headSize, size))
	if err == nil && fsynced {
		err = syncData(copied)
	}
	if err == nil {
		err = b.file.change(func() error { return os.Rename(copied.Name(), name) })
	}
	if err != nil {
		return errors.Join(err, os.Remove(copied.Name()))
	}
	// Reads that are under way have the tail's descriptor.
	err = unix.Dup3(int(copied.Fd()), int(s.tail.Fd()), unix.O_CLOEXEC)
	if err == nil && durable {
		err = SyncPath(a.dir)
	}
	b.shared = nil
	a.done(b.in, s)
	return err
}

// write makes a change that a program has asked the mount for. If that removes bytes, the checkpoint first gets its own.
// It unlocks the area.
func (b *backing) write(removes bool, change func(*os.File) error) error {
	checkpointed := b.shared != nil && (b.shared.checkpointed > 0 || b.in.Synced)
	b.area.unlock()
	defer b.area.mu.Lock()
	if removes && checkpointed {
		if err := b.unshare(); err != nil {
			return err
		}
	}
	if err := b.file.change(func() error { return change(b.file.File) }); err != nil {
		return err
	}
	return b.collect()
}

// maxSummed is the size of the largest file that is read again for its checksum. A power cut leaves a larger one marked
// as incomplete, unless it was fsynced or published.
const maxSummed = 32 << 20

// sum lets a recovery check a file that nobody can write any more.
func (b *backing) sum() {
	a, in, s := b.area, b.in, b.shared
	a.mu.Lock()
	defer a.unlock()
	whole := extent{0, in.Size, s.id}
	if in.Synced || in.local || in.Size > maxSummed || !slices.Equal(in.all(), []extent{whole}) {
		return
	}
	a.unlock()
	crc, err := s.crc(whole)
	a.mu.Lock()
	if err == nil {
		_ = a.commit([]record{{in: in, Unsynced: &checksum{extent: whole, CRC: crc}}}) // without it, the file only counts as unchecked
	}
}
