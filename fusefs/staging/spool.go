package staging

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// closed is the descriptor of a spool that is not open.
const closed = -1

// spool is a file with staged bytes of one inode, at the offsets that they have there. A cut freezes an inode's spools,
// and later writes go to a new one, so a cut never has to copy or to stop a writer.
type spool struct {
	id     uint64
	fd     int   // kept while the inode is open
	bytes  int64 // in the inode's extents
	size   int64 // how far it has been written since the area was opened
	users  int   // reads and writes under way
	frozen bool
	spent  bool // it was published and may have become a cache entry; only reads under way keep it
	synced bool // its name is durable
}

func (a *Area) spoolPath(id uint64) string { return a.dir + "/" + strconv.FormatUint(id, 10) }

func (in *Inode) spool(id uint64) *spool {
	for _, s := range in.spools {
		if s.id == id {
			return s
		}
	}
	s := &spool{id: id, fd: closed}
	in.spools = append(in.spools, s)
	return s
}

// writable returns the spool that takes in's next write, in use.
func (a *Area) writable(in *Inode) (*spool, error) {
	if n := len(in.spools); n > 0 && !in.spools[n-1].frozen && !in.spools[n-1].spent {
		return in.spools[n-1], a.use(in.spools[n-1], 0)
	}
	a.lastID++
	s := in.spool(a.lastID)
	err := a.use(s, unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		in.spools = in.spools[:len(in.spools)-1]
	}
	return s, err
}

// use keeps the spool and its descriptor until the caller lowers s.users.
func (a *Area) use(s *spool, flags int) error {
	if s.fd == closed {
		fd, err := unix.Open(a.spoolPath(s.id), unix.O_RDWR|unix.O_CLOEXEC|flags, 0o600)
		if err != nil {
			return &os.PathError{Op: "open", Path: a.spoolPath(s.id), Err: err}
		}
		s.fd = fd
	}
	s.users++
	return nil
}

// tidy closes, shortens and removes the spools that in no longer needs.
func (a *Area) tidy(in *Inode) {
	in.spools = slices.DeleteFunc(in.spools, func(s *spool) bool {
		if s.users > 0 {
			return false
		}
		dead := s.bytes == 0 && !s.frozen
		if s.size > in.Size && !dead && !s.frozen { // the quota has stopped counting the rest
			s.size = in.Size
			_ = unix.Truncate(a.spoolPath(s.id), s.size) // only space is at stake
		}
		if fd := s.fd; fd != closed && (dead || in.opens == 0) {
			s.fd = closed
			a.trash = append(a.trash, func() { _ = unix.Close(fd) })
		}
		if dead {
			a.trash = append(a.trash, func() { _ = unix.Unlink(a.spoolPath(s.id)) })
		}
		return dead
	})
}

func pwriteAll(fd int, p []byte, off int64) error {
	for len(p) > 0 {
		n, err := unix.Pwrite(fd, p, off)
		if err != nil {
			return err
		}
		p, off = p[n:], off+int64(n)
	}
	return nil
}

func preadAll(fd int, p []byte, off int64) error {
	n, err := unix.Pread(fd, p, off)
	if err == nil && n < len(p) {
		return unix.EIO
	}
	return err
}
