package staging

import (
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// headSize is how much of the beginning of each spool lies in a slab. Nearly all source files fit.
	headSize = 128 << 10
	// spoolsPerSlab is how many spools, with consecutive ids, share a slab.
	spoolsPerSlab = 1024
	// slabPrefix begins the name of a slab's file. Like the two sizes, it is part of the format on disk.
	slabPrefix = "rack"
	// maxGarbage bounds the disk space that is kept for spools that are gone.
	maxGarbage = 4 << 20
)

// slab is a sparse file with a fixed place for the head of each of its spools. Most files are no more than a head, and
// creating a file for each costs more than all else that staging does: unpacking a source tree takes 18% longer.
type slab struct {
	file   *os.File
	spools int // how many use it
	// inherited is set if an earlier process made it. It is not known which of its spools are needed, so it stays.
	inherited bool
	named     bool     // its name is durable
	garbage   []uint64 // spools that are gone and still take space

	syncing sync.Mutex
	// failed is never cleared, because the kernel reports lost writes only once, and they may be another spool's.
	failed error
}

func (st *spoolStore) slabPath(spool uint64) string {
	return st.dir + "/" + slabPrefix + strconv.FormatUint(spool/spoolsPerSlab, 10)
}

func headOffset(spool uint64) int64 { return int64(spool%spoolsPerSlab) * headSize }

// join opens the slab of s, and counts s as its user.
func (st *spoolStore) join(s *spool) error {
	r := st.slabs[s.id/spoolsPerSlab]
	if r == nil {
		file, err := os.OpenFile(st.slabPath(s.id), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		r = &slab{file: file, inherited: s.id < st.firstSpool}
		st.slabs[s.id/spoolsPerSlab] = r
	}
	s.slab = r
	r.spools++
	return nil
}

// leave frees the head of a spool that is gone. It lets garbage build up, because neighbours tend to go together.
func (st *spoolStore) leave(s *spool) {
	r := s.slab
	if r == nil || r.inherited {
		return
	}
	r.spools--
	if r.spools == 0 {
		delete(st.slabs, s.id/spoolsPerSlab)
		_ = os.Remove(r.file.Name()) // at once, as the next spool may need the name; closing is what takes time
		st.later(func() { _ = r.file.Close() })
		return
	}
	r.garbage = append(r.garbage, s.id)
	st.garbage += min(s.size, headSize) + blockSize
	if st.garbage > maxGarbage {
		st.collectGarbage()
	}
}

func (st *spoolStore) collectGarbage() {
	st.garbage = 0
	for _, r := range st.slabs {
		if gone := r.garbage; len(gone) > 0 {
			r.garbage = nil
			st.later(func() { r.punchHeads(gone) })
		}
	}
}

// punchHeads frees the heads of spools, with one call for each run of neighbours.
func (r *slab) punchHeads(spools []uint64) {
	slices.Sort(spools)
	for len(spools) > 0 {
		n := 1
		for n < len(spools) && spools[n] == spools[0]+uint64(n) {
			n++
		}
		r.punch(headOffset(spools[0]), int64(n)*headSize)
		spools = spools[n:]
	}
}

func (r *slab) sync() error {
	r.syncing.Lock()
	defer r.syncing.Unlock()
	if r.failed == nil {
		r.failed = syncData(r.file)
	}
	return r.failed
}

// blockSize is the unit in which slabs are freed, so that whatever is gone shows as a hole.
const blockSize = 4096

// punch does not report failure, as only space is at stake.
func (r *slab) punch(off, length int64) {
	_ = punch(r.file, off, length)
}

func punch(file *os.File, off, length int64) error {
	return control(file, func(fd int) error {
		return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, length)
	})
}
