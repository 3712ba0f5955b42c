package overlaycapture

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// These bound the memory for one scan. A full desktop installation has about 300,000 names.
const (
	maxNames     = 500_000
	maxNameBytes = 128 << 20
	maxDepth     = 256
	maxPath      = unix.PathMax - 1
)

var errTooMany = errors.New("too many names")

// change is an entry and what only the capture needs to know of it.
type change struct {
	Entry
	// parent is the directory that holds the path, whether or not that changed itself. It is nil at the top.
	parent *change
	// top is set for private state. It is the dot file or dot directory of a home directory at or below which it lies.
	top *change
	// inode is set for a file with several names.
	inode uint64
	// holes is roughly how much of a file's size takes no space on disk.
	holes int64
}

// scanner compares an upper directory with the merged view of its lowers.
type scanner struct {
	Overlay
	// stubs holds the mount points and their parents, which the runtime makes if the image lacks them.
	stubs map[string]bool
	// names, nameBytes and compareBytes are what remains of each budget.
	names, nameBytes int
	compareBytes     int64
	changes          []*change
}

func (s *scanner) findStubs(view stack, mountpoints []string) error {
	s.stubs = map[string]bool{}
	for _, mountpoint := range mountpoints {
		p, err := view.resolve(mountpoint, s.xattrs())
		if err != nil {
			return err
		}
		for ; len(p) > 0 && !s.stubs[p]; p = path.Dir(p) {
			s.stubs[p] = true
		}
	}
	return nil
}

// level is a directory being scanned.
type level struct {
	self  *change
	upper *os.File
	lower stack
	depth int
	// opaque is set if this directory or one above it hides the lowers, so that whatever it lacks was deleted.
	opaque bool
}

func (s *scanner) dir(l level) error {
	listed := stack{l.upper}
	if l.opaque {
		listed = append(listed, l.lower...)
	}
	names, complete, err := s.list(listed)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := s.name(l, name); err != nil {
			return err
		}
	}
	if !complete {
		return errTooMany
	}
	return nil
}

// list returns the sorted names in dirs, as far as the budget reaches.
func (s *scanner) list(dirs stack) (names []string, complete bool, err error) {
	for _, dir := range dirs {
		for len(names) <= s.names {
			more, err := dir.Readdirnames(4096)
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return nil, false, err
			}
			names = append(names, more...)
		}
	}
	complete = len(names) <= s.names
	slices.Sort(names)
	names = slices.Compact(names)
	names = names[:min(len(names), s.names)]
	s.names -= len(names)
	return names, complete, nil
}

func (s *scanner) name(l level, name string) error {
	c := &change{Entry: Entry{Path: name, Change: Added}, parent: l.self}
	if l.self != nil {
		c.Path = l.self.Path + "/" + name
	}
	now, err := stack{l.upper}.lookup(name)
	if err != nil {
		return err
	}
	before, err := l.lower.lookup(name)
	if err != nil {
		return err
	}
	s.mapOwners(now)
	if !s.IDMapped {
		s.mapOwners(before)
	}
	switch {
	case now == nil && before == nil:
		return nil
	case now == nil:
		c.Change, c.Type = Deleted, typeOf(before)
		return s.add(c)
	case before != nil:
		c.Change = Modified
	}
	if err := c.describe(now, name); err != nil {
		return err
	}
	if now.isDir() {
		return s.subdir(l, name, c, now, before)
	}
	if before == nil && s.stubs[c.Path] && c.Type == File && c.Size == 0 {
		return nil
	}
	if same, err := s.unchanged(c, name, now, before); same || err != nil {
		return err
	}
	return s.add(c)
}

func (s *scanner) subdir(l level, name string, c *change, now, before *node) error {
	if l.depth == maxDepth {
		c.skip(fmt.Sprintf("lies more than %d directories deep", maxDepth))
	}
	c.checkName()
	if c.Place == Skipped {
		return s.add(c)
	}
	upper, err := openBeneath(l.upper, name, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer upper.Close()
	lower, err := l.lower.enter(name, s.xattrs())
	if err != nil {
		return err
	}
	defer lower.close()

	if s.xattrs().has(upper, "redirect") {
		c.Reason = "was renamed under redirect_dir, so what it had from the image is not listed"
	}
	if !sameAttr(now, before) || c.Reason != "" {
		if err := s.add(c); err != nil {
			return err
		}
	}
	found := len(s.changes)
	err = s.dir(level{self: c, upper: upper, lower: lower, depth: l.depth + 1, opaque: l.opaque || s.xattrs().opaque(upper)})
	if before == nil && s.stubs[c.Path] && len(s.changes) == found {
		s.changes = s.changes[:found-1]
	}
	return err
}

func (s *scanner) add(c *change) error {
	s.nameBytes -= len(c.Path) + len(c.Target)
	if s.nameBytes < 0 {
		return errTooMany
	}
	c.checkName()
	s.changes = append(s.changes, c)
	return nil
}

// unchanged reports whether something other than a directory is as the image has it. Times do not count.
func (s *scanner) unchanged(c *change, name string, now, before *node) (bool, error) {
	if !sameAttr(now, before) || now.Size != before.Size || now.Rdev != before.Rdev {
		return false, nil
	}
	switch c.Type {
	case Symlink:
		target, err := readlink(before.dir, name)
		return target == c.Target, err
	case File:
		if now.Size > s.compareBytes {
			return false, nil
		}
		s.compareBytes -= now.Size
		return sameContent(now.dir, before.dir, name)
	default:
		return true, nil
	}
}

func sameAttr(now, before *node) bool {
	return before != nil && now.Mode == before.Mode && now.Uid == before.Uid && now.Gid == before.Gid
}

func sameContent(dirA, dirB *os.File, name string) (bool, error) {
	a, err := openRegular(dirA, name)
	if err != nil {
		return false, err
	}
	defer a.Close()
	b, err := openRegular(dirB, name)
	if err != nil {
		return false, err
	}
	defer b.Close()
	var bufA, bufB [32 << 10]byte
	for {
		n, err := a.Read(bufA[:])
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			return false, err
		}
		if _, err := io.ReadFull(b, bufB[:n]); err != nil || !bytes.Equal(bufA[:n], bufB[:n]) {
			return false, err
		}
	}
}

func (c *change) describe(n *node, name string) (err error) {
	c.Type, c.Mode, c.UID, c.GID = typeOf(n), n.Mode&^unix.S_IFMT, n.Uid, n.Gid
	// A workload can set times that fit neither JSON nor 64 bits of nanoseconds.
	if mtime := time.Unix(n.Mtim.Unix()).UTC(); mtime.Year() >= 1678 && mtime.Year() < 2262 {
		c.Mtime = mtime
	}
	if c.Type == Symlink {
		c.Target, err = readlink(n.dir, name)
	}
	if c.Type == File {
		c.Size, c.holes = n.Size, max(0, n.Size-n.Blocks*512)
		if n.Nlink > 1 {
			c.inode = n.Ino
		}
	}
	return err
}

func (c *change) checkName() {
	switch {
	case !utf8.ValidString(c.Path):
		c.skip("the name is not UTF-8")
		c.Path, c.Quoted = fmt.Sprintf("%q", c.Path), true
	case !utf8.ValidString(c.Target):
		c.skip("the link's target is not UTF-8")
	case len(c.Path) > maxPath && !c.Quoted:
		c.skip(fmt.Sprintf("the path is longer than %d bytes", maxPath))
	}
}

func (c *change) skip(reason string) { c.Place, c.Reason = Skipped, reason }

func typeOf(n *node) Type {
	switch n.kind() {
	case unix.S_IFREG:
		return File
	case unix.S_IFDIR:
		return Dir
	case unix.S_IFLNK:
		return Symlink
	case unix.S_IFIFO:
		return FIFO
	case unix.S_IFSOCK:
		return Socket
	default:
		return Device
	}
}
