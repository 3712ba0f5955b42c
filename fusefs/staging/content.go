package staging

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Acquire notes that the file has been opened.
func (a *Area) Acquire(in *Inode, write bool) {
	a.mu.Lock()
	defer a.unlock()
	in.opens++
	if write {
		in.writers++
	}
}

// Release undoes Acquire. When the last writer goes, the file counts as closed.
func (a *Area) Release(in *Inode, write bool) error {
	a.mu.Lock()
	defer a.unlock()
	defer a.tidy(in)
	in.opens--
	if write {
		in.writers--
		a.linger(in)
	}
	if in.writers > 0 || !in.Unclosed {
		return nil
	}
	m := in.meta
	m.Unclosed = false
	return a.commit([]record{{in: in, Meta: &m}})
}

// Drop frees an inode that has no name and no user left.
func (a *Area) Drop(in *Inode) {
	a.mu.Lock()
	defer a.unlock()
	a.apply(record{in: in, Meta: &meta{Attr: in.Attr}})
	delete(a.resting, in)
	a.tidy(in)
}

// Write stages p at off. Every path of the inode must be tracked.
func (a *Area) Write(in *Inode, p []byte, off int64) error {
	defer a.changing(in)()
	if err := a.localize(in); err != nil {
		return err
	}
	return a.spoolBytes(in, p, off, func(e extent) []record {
		return a.modify(in, max(in.Size, e.end()), &e)
	})
}

// Truncate sets the file's size.
func (a *Area) Truncate(in *Inode, size int64) error {
	defer a.changing(in)()
	if size > 0 {
		if err := a.localize(in); err != nil {
			return err
		}
	}
	a.mu.Lock()
	defer a.unlock()
	defer a.tidy(in)
	if size > in.Size {
		if err := a.admitRange(in, in.Size, size); err != nil {
			return err
		}
	}
	return a.commit(a.modify(in, size, nil))
}

// Punch turns a range into zeros, and keeps the file's size.
func (a *Area) Punch(in *Inode, off, length int64) error {
	defer a.changing(in)()
	a.mu.Lock()
	defer a.unlock()
	defer a.tidy(in)
	off, end := min(in.Size, off), min(in.Size, off+length)
	if err := a.admitRange(in, off, end); err != nil {
		return err
	}
	return a.commit(a.modify(in, in.Size, &extent{off, end - off, hole}))
}

// changing takes the locks for a change of content, and returns their release.
func (a *Area) changing(in *Inode) func() {
	in.writing.Lock()
	a.freeze.RLock()
	return func() {
		a.freeze.RUnlock()
		in.writing.Unlock()
	}
}

// modify returns the records for a change of content.
func (a *Area) modify(in *Inode, size int64, e *extent) []record {
	m := in.meta
	now := time.Now().UnixNano()
	m.Size, m.Mtime, m.Ctime, m.Unclosed, m.Synced = size, now, now, in.writers > 0, false
	return in.dirty([]record{{in: in, Meta: &m, Extent: e}})
}

// admitRange checks that the range can be staged.
func (a *Area) admitRange(in *Inode, off, end int64) error {
	if end > api.MaxFileSize || end < 0 {
		return unix.EFBIG
	}
	more := max(0, end-in.Size)
	for e := range in.within(off, end) {
		if e.Spool == fromOrigin {
			more += e.Len
		}
	}
	return a.admit(more)
}

// spoolBytes writes p to a spool, and then commits the records that make it count.
func (a *Area) spoolBytes(in *Inode, p []byte, off int64, records func(extent) []record) error {
	a.mu.Lock()
	defer a.unlock()
	if err := a.admitRange(in, off, off+int64(len(p))); err != nil {
		return err
	}
	defer a.tidy(in)
	s, end := a.writable(in), off+int64(len(p))
	if err := a.use(s, end); err != nil {
		return err
	}
	a.unlock()
	_, err := s.WriteAt(p, off)
	a.mu.Lock()
	s.users--
	s.size, s.headWritten, s.tailWritten = max(s.size, end), s.headWritten || off < headSize, s.tailWritten || end > headSize
	if err != nil {
		return err
	}
	return a.commit(records(extent{off, int64(len(p)), s.id}))
}

// localize copies a small, cached file into a spool ahead of its first change. The change then needs nothing from the
// bucket, and the cache gets the whole new version.
func (a *Area) localize(in *Inode) error {
	a.mu.Lock()
	size, wanted := in.Size, in.extents == nil && in.Size > 0 && in.Size <= cache.BlockSize && in.Size < a.left()/2
	a.unlock()
	if !wanted || a.opts.Cache == nil {
		return nil
	}
	data := make([]byte, size)
	if _, err := a.Read(in, data, 0, a.opts.Cache.Peek); err == nil {
		return a.spoolBytes(in, data, 0, func(e extent) []record { return []record{{in: in, Extent: &e}} })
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
			if err = a.use(s, e.end()); err != nil {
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
	a.tidy(in)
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
