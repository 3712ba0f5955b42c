package staging

import (
	"io"
	"os"
	"strconv"
	"sync"
)

// spool holds staged bytes of one inode, at the offsets that they have there: its head in a slab, and the rest in a file
// of its own. A cut freezes an inode's spools, and later writes go to a new one, so a cut never has to copy or to stop a
// writer.
type spool struct {
	id           uint64
	slab         *slab
	tail         *os.File // kept while the inode is open
	bytes        int64    // in the inode's extents
	checkpointed int64    // in the checkpoint's
	size         int64    // how far it has been written since the area was opened
	users        int      // reads and writes under way
	frozen       bool     // it is in the pending cut
	published    bool     // it may have become a cache entry, so it must not be written; only reads under way keep it

	fsynced   bool // an fsync has covered some of it
	hasTail   bool
	tailNamed bool // its name is durable
	// These are set from a write to that part until the next fsync.
	headWritten, tailWritten bool
	unsynced                 checksum
}

// spoolStore has the files behind an area's spools. Area.mu guards it.
type spoolStore struct {
	dir string
	// later runs work once the lock is released.
	later func(work func())
	// Spools from firstSpool on were made by this process.
	firstSpool, nextSpool uint64
	slabs                 map[uint64]*slab
	garbage               int64 // about how many bytes the slabs have of spools that are gone
}

func (st *spoolStore) tailPath(id uint64) string { return st.dir + "/" + strconv.FormatUint(id, 10) }

func (in *Inode) spool(id uint64) *spool {
	for _, s := range in.spools {
		if s.id == id {
			return s
		}
	}
	s := &spool{id: id}
	in.spools = append(in.spools, s)
	return s
}

// writable returns the first of in's spools, other than except, that may be written to. It adds one if need be.
func (st *spoolStore) writable(in *Inode, except *spool) *spool {
	for _, s := range in.spools {
		if s != except && !s.frozen && !s.published {
			return s
		}
	}
	return st.add(in)
}

func (st *spoolStore) add(in *Inode) *spool {
	st.nextSpool++
	return in.spool(st.nextSpool - 1)
}

// wrote notes that the spool has been given bytes, or some of them.
func (s *spool) wrote(e extent) {
	s.size = max(s.size, e.end())
	s.headWritten = s.headWritten || e.Off < headSize
	s.tailWritten = s.tailWritten || e.end() > headSize
}

// use opens the spool's files. The caller may then read and write it up to end, with no lock, until it lowers s.users.
func (st *spoolStore) use(s *spool, end int64) (err error) {
	if s.slab == nil {
		err = st.join(s)
	}
	if err == nil && end > headSize && s.tail == nil {
		s.tail, err = os.OpenFile(st.tailPath(s.id), os.O_RDWR|os.O_CREATE, 0o600)
		s.hasTail = s.hasTail || err == nil
	}
	if err == nil {
		s.users++
	}
	return err
}

// reading calls read, with no lock, while the spool is usable up to end.
func (a *Area) reading(in *Inode, s *spool, end int64, read func() error) error {
	a.mu.Lock()
	err := a.spools.use(s, end)
	a.unlock()
	if err != nil {
		return err
	}
	defer a.done(in, s)
	return read()
}

// done ends a use of a spool.
func (a *Area) done(in *Inode, s *spool) {
	a.mu.Lock()
	defer a.unlock()
	s.users--
	a.releaseSpools(in)
}

// ReadAt implements io.ReaderAt.
func (s *spool) ReadAt(p []byte, off int64) (int, error) {
	return s.transfer((*os.File).ReadAt, p, off)
}

// WriteAt implements io.WriterAt.
func (s *spool) WriteAt(p []byte, off int64) (int, error) {
	return s.transfer((*os.File).WriteAt, p, off)
}

func (s *spool) transfer(move func(*os.File, []byte, int64) (int, error), p []byte, off int64) (n int, err error) {
	if off < headSize {
		n, err = move(s.slab.file, p[:min(int64(len(p)), headSize-off)], headOffset(s.id)+off)
	}
	if err != nil || n == len(p) {
		return n, err
	}
	more, err := move(s.tail, p[n:], off+int64(n))
	return n + more, err
}

var sendBuffers = sync.Pool{New: func() any { return new([headSize]byte) }}

// send writes one of the spool's extents to w.
func (s *spool) send(w io.Writer, e extent) error {
	buffer := sendBuffers.Get().(*[headSize]byte)
	defer sendBuffers.Put(buffer)
	n, err := io.CopyBuffer(w, io.NewSectionReader(s, e.Off, e.Len), buffer[:])
	if err == nil && n < e.Len {
		return io.ErrUnexpectedEOF
	}
	return err
}
