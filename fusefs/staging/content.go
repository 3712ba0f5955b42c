package staging

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Drop frees an inode that has no name and no user left.
func (a *Area) Drop(in *Inode) {
	a.passthrough.update(in, true)
	a.mu.Lock()
	defer a.unlock()
	a.apply(record{in: in, Meta: &meta{Attr: in.Attr, Synced: true}})
	delete(a.pinned, in)
	a.releaseSpools(in)
}

// Write stages p at off. Every path of the inode must be tracked.
func (a *Area) Write(in *Inode, p []byte, off int64) error {
	defer a.lockContent(in)()
	if err := a.copyUp(in); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.unlock()
	if err := a.checkRange(in, off, off+int64(len(p)), true); err != nil {
		return err
	}
	if b := a.passthrough.backings[in]; b != nil {
		return b.write(false, func(f *os.File) error {
			_, err := f.WriteAt(p, off)
			return err
		})
	}
	return a.spoolBytes(in, p, off, func() []record {
		in.closes.written = true
		return a.modify(in, max(in.Size, off+int64(len(p))))
	})
}

// Damage notes that a write has failed and its program cannot be told, as when the kernel writes back a mapping. The file is
// not published again until it has been emptied.
func (a *Area) Damage(in *Inode) {
	defer a.lockContent(in)()
	a.damage(in)
}

func (a *Area) damage(in *Inode) {
	a.mu.Lock()
	defer a.unlock()
	if in.Damaged && len(in.dirty(nil)) == 0 {
		return
	}
	_ = a.checkpointIfSynced(in) // the damage is noted even if the journal cannot be written
	records := a.modify(in, in.Size)
	records[0].Meta.Damaged = true
	if a.commit(records) != nil { // this process must know, even if a recovery will not
		for _, r := range records {
			a.apply(r)
		}
	}
}

// Truncate sets the file's size.
func (a *Area) Truncate(in *Inode, size int64) error {
	defer a.lockContent(in)()
	if size > 0 {
		if err := cmp.Or(a.backingOf(in).collect(), a.copyUp(in)); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.unlock()
	defer a.releaseSpools(in)
	if size > in.Size {
		if err := a.checkRange(in, in.Size, size, false); err != nil {
			return err
		}
	}
	if b := a.passthrough.backings[in]; b != nil {
		return b.write(size < in.Size, func(f *os.File) error { return f.Truncate(size) })
	}
	if err := a.checkpointIfSynced(in); err != nil {
		return err
	}
	return a.commit(a.modify(in, size))
}

// Punch turns a range into zeros, and keeps the file's size.
func (a *Area) Punch(in *Inode, off, length int64) error {
	defer a.lockContent(in)()
	if err := a.backingOf(in).collect(); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.unlock()
	defer a.releaseSpools(in)
	off, end := min(in.Size, off), min(in.Size, off+length)
	if err := a.checkRange(in, off, end, false); err != nil {
		return err
	}
	if b := a.passthrough.backings[in]; b != nil && off < end {
		return b.write(true, func(f *os.File) error { return punch(f, off, end-off) })
	}
	if err := a.checkpointIfSynced(in); err != nil {
		return err
	}
	return a.commit(append(a.modify(in, in.Size), record{in: in, Extent: &extent{off, end - off, hole}}))
}

// lockContent takes the locks for a change of content, and returns their release.
func (a *Area) lockContent(in *Inode) func() {
	in.writing.Lock()
	a.freeze.RLock()
	return func() {
		a.freeze.RUnlock()
		in.writing.Unlock()
	}
}

// modify returns the records for a change of content, apart from those of its extents.
func (a *Area) modify(in *Inode, size int64) []record {
	in.closes.unreliable = in.closes.unreliable || in.closes.owner != 0
	m := in.meta
	now := time.Now().UnixNano()
	m.Size, m.Mtime, m.Ctime = size, now, now
	m.Unclosed = in.writers > 0
	m.Closing, m.Synced = false, false
	m.Damaged = m.Damaged && size > 0
	return in.dirty(append(make([]record, 0, 2), record{in: in, Meta: &m}))
}

// checkRange checks that the range can be staged, as data or else as a hole.
func (a *Area) checkRange(in *Inode, off, end int64, data bool) error {
	switch {
	case end > api.MaxFileSize || end < 0:
		return unix.EFBIG
	case in.local && !data:
		return a.checkSpace(0)
	case in.local:
		more := end - off
		for e := range in.within(off, end) {
			if e.Spool != fromOrigin && e.Spool != hole {
				more -= e.Len
			}
		}
		return a.checkSpace(more)
	}
	more := max(0, end-in.Size)
	for e := range in.within(off, end) {
		if e.Spool == fromOrigin {
			more += e.Len
		}
	}
	return a.checkSpace(in.stagedSize() + more - in.charge())
}

// spoolBytes writes p to spools, and then commits their extents after the given records. It unlocks the area.
func (a *Area) spoolBytes(in *Inode, p []byte, off int64, records func() []record) error {
	if err := a.checkpointIfSynced(in); err != nil {
		return err
	}
	defer a.releaseSpools(in)
	places := a.spools.place(in, off, off+int64(len(p)))
	spools, sums := make([]*spool, len(places)), make([]checksum, len(places))
	for i, e := range places {
		spools[i] = in.spool(e.Spool)
		if err := a.spools.use(spools[i], e.end()); err != nil {
			return err
		}
		defer func() { spools[i].users-- }()
		sums[i] = spools[i].unsynced
	}
	a.unlock()
	var err error
	for i := 0; err == nil && i < len(places); i++ {
		e := places[i]
		if earlier := slices.Index(spools[:i], spools[i]); earlier >= 0 {
			sums[i] = sums[earlier]
		}
		bytes := p[e.Off-off:][:e.Len]
		sums[i] = sums[i].with(e, bytes)
		_, err = spools[i].WriteAt(bytes, e.Off)
	}
	a.mu.Lock()
	for i, e := range places {
		spools[i].wrote(e)
	}
	if err != nil {
		return err
	}
	all := records()
	for i := range places {
		all = append(all, record{in: in, Extent: &places[i], Unsynced: &sums[i]})
	}
	return a.commit(all)
}

// CopyUp does now what the first change of content would, so that NeedsPin tells what is then left to pin.
func (a *Area) CopyUp(in *Inode) error {
	defer a.lockContent(in)()
	return a.copyUp(in)
}

// copyUp copies a small, cached file into a spool ahead of its first change. The change then needs nothing from the
// bucket, and the cache gets the whole new version.
func (a *Area) copyUp(in *Inode) error {
	a.mu.Lock()
	size, wanted := in.Size, in.extents == nil && in.Size > 0 && in.Size <= cache.BlockSize && in.Size < a.left()/2
	a.unlock()
	if !wanted || a.opts.Cache == nil {
		return nil
	}
	data := make([]byte, size)
	if _, err := a.Read(in, data, 0, a.opts.Cache.Peek); err == nil {
		a.mu.Lock()
		defer a.unlock()
		if err := a.checkRange(in, 0, size, true); err != nil {
			return err
		}
		return a.spoolBytes(in, data, 0, func() []record { return nil })
	}
	return nil
}

// Read fills as much of p as the file has at off. It calls stored for bytes that are not staged.
func (a *Area) Read(in *Inode, p []byte, off int64, stored func(o cache.Object, p []byte, off int64) error) (int, error) {
	type part struct {
		extent
		spool *spool
	}
	var parts []part
	var err error
	a.mu.Lock()
	origin, end := in.origin, max(off, min(in.Size, off+int64(len(p))))
	for e := range in.within(off, end) {
		s := in.originSpool
		if e.Spool != fromOrigin {
			s = in.spool(e.Spool)
		}
		if s != nil {
			err = a.spools.use(s, e.end())
			if err != nil {
				break
			}
		}
		parts = append(parts, part{e, s})
	}
	a.unlock()

	filled := off
	for _, part := range parts {
		clear(p[filled-off : part.Off-off])
		filled = part.end()
		switch into := p[part.Off-off : filled-off]; {
		case err != nil:
		case part.spool == nil:
			err = stored(origin, into, part.Off)
		default:
			_, err = part.spool.ReadAt(into, part.Off)
		}
	}
	clear(p[filled-off : end-off])

	a.mu.Lock()
	defer a.unlock()
	for _, part := range parts {
		if part.spool != nil {
			part.spool.users--
		}
	}
	a.releaseSpools(in)
	return int(end - off), err
}

// Seek returns where the next data, or the next hole, begins. It fails as lseek does.
func (a *Area) Seek(in *Inode, off int64, data bool) (int64, error) {
	a.mu.Lock()
	defer a.unlock()
	if off < 0 || off >= in.Size {
		return 0, unix.ENXIO
	}
	for e := range in.within(off, in.Size) {
		if data {
			return e.Off, nil
		}
		if e.Off > off {
			break
		}
		off = e.end()
	}
	if data {
		return 0, unix.ENXIO
	}
	return off, nil
}

// Put stages a whole file, link or empty directory at a path that the bucket does not have. If hold is not empty, it is
// why the change is to be held.
func (a *Area) Put(path string, attr api.Attr, target string, content io.Reader, hold string) error {
	in := a.New(attr, target)
	var err error
	if content != nil {
		a.Acquire(in, false)
		_, err = io.Copy(io.NewOffsetWriter(inodeWriter{a, in}, 0), content)
		err = errors.Join(err, a.Release(in, false))
	}
	if err == nil {
		err = a.Update(func(tx *Tx) {
			*tx.Attr(in) = attr
			tx.bind(path, in, hold)
		})
	}
	if err != nil {
		a.Drop(in)
	}
	return err
}

type inodeWriter struct {
	area *Area
	in   *Inode
}

func (w inodeWriter) WriteAt(p []byte, off int64) (int, error) {
	if err := w.area.Write(w.in, p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}
