package tree

import (
	"cmp"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// openExec is the flag with which the kernel opens a file to execute it.
const openExec = 0x20

// errIncomplete keeps a program from taking zeros for a file's content.
var errIncomplete = errors.New("a held file is incomplete, and only `grantfs ws export` and `ws cat` read it")

// Writes reports whether open flags ask for writing.
func Writes(flags int) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

// Open checks and notes an open(2). The file keeps its version until it is closed.
func (t *Tree) Open(c Caller, id ID, flags int, client Preloader) error {
	if Writes(flags) {
		t.awaitPublishing(c)
	}
	n, err := t.enterAfterPreload(c, id)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if err := t.mayOpen(c, n, flags); err != nil {
		return err
	}
	if flags&syscall.O_TRUNC != 0 {
		// This open shows nothing of the present version, so it does not make overwriting that version safe.
		return t.openTruncated(c, n, Writes(flags))
	}
	if flags&syscall.O_ACCMODE != syscall.O_WRONLY {
		t.loader.NoteOpen(n, c.PID)
	}
	if !t.content.preload(n, flags, client) && !n.Confirmed {
		if err := cmp.Or(t.content.confirm(c, n, flags), t.mayOpen(c, n, flags)); err != nil {
			return err
		}
		n.Confirmed = true
		t.content.preload(n, flags, client)
	}
	if err := t.mu.Err(); err != nil { // a Revoke during the preload may have missed its pages
		return err
	}
	if err := t.noteRead(n); err != nil {
		return err
	}
	t.area.Acquire(n.Inode, Writes(flags))
	return nil
}

func (t *Tree) mayOpen(c Caller, n *node, flags int) error {
	var want uint32
	if flags&openExec != 0 {
		want = mayExec
	} else if flags&syscall.O_ACCMODE != syscall.O_WRONLY {
		want = mayRead
	}
	if Writes(flags) || flags&syscall.O_TRUNC != 0 {
		want |= mayWrite
		if err := t.prepareChange(n); err != nil {
			return err
		}
	}
	if !t.modes.permits(c, n, want) {
		return syscall.EACCES
	}
	if n.Incomplete {
		return errIncomplete
	}
	return nil
}

func (t *Tree) openTruncated(c Caller, n *node, write bool) error {
	t.area.Acquire(n.Inode, write)
	err := t.area.Truncate(n.Inode, 0)
	if err == nil {
		err = t.dropSetID(c, n)
	}
	if err != nil {
		_ = t.area.Release(n.Inode, write)
	}
	return err
}

// noteRead logs the stored version that the run is about to see, and makes its later writes conditional on it.
func (t *Tree) noteRead(n *node) error {
	if err := t.logRead(t.area.Stat(n.Inode).Origin); err != nil {
		return err
	}
	if len(n.Names) > 0 {
		t.area.Opened(n.Names[0].Path(), n.Inode)
	}
	return nil
}

func (t *Tree) logRead(origin cache.Object) error {
	if origin.Version == "" {
		return nil
	}
	return t.opts.Log.Once(receipt.Event{Kind: receipt.Read, Path: origin.Path, Version: origin.Version, Size: origin.Size})
}

// Handle says how the client is to use a file that it has opened.
type Handle struct {
	// Backing, unless it is 0, is the file that the kernel must read and write in its place.
	Backing int32
	// Closes is set if the tree needs to hear of each close. It does not if no cut will take what is written.
	Closes bool
}

// Handle follows an Open or a Create. Nothing is passed through if kernel is nil.
func (t *Tree) Handle(id ID, flags int, kernel staging.Kernel) (h Handle) {
	t.mu.Lock()
	n := t.nodes.Get(id)
	t.mu.Unlock()
	if n != nil && kernel != nil {
		h.Backing = t.area.PassThrough(n.Inode, flags, kernel)
	}
	h.Closes = n != nil && Writes(flags) && !t.area.Stat(n.Inode).Local
	return h
}

// file returns an open file with all of its writes staged, for work that is done with the tree unlocked.
func (t *Tree) file(c Caller, id ID) (*node, error) {
	n, err := t.enter(c, id)
	if err != nil {
		return nil, err
	}
	t.mu.Unlock()
	return n, t.area.Collect(n.Inode)
}

// Read fills as much of p as an open file has at off.
func (t *Tree) Read(c Caller, id ID, p []byte, off int64) (int, error) {
	n, err := t.file(c, id)
	if err != nil {
		return 0, err
	}
	count, err := t.content.read(n, p, off)
	if gone(err) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.nodes.MarkGone(n)
	}
	return count, err
}

// Write writes to a file that is open for writing. mapped says that the bytes come from a shared mapping, whose user
// may never hear of a failure.
func (t *Tree) Write(c Caller, id ID, p []byte, off int64, mapped bool) error {
	n, err := t.enter(c, id)
	if err != nil {
		return err
	}
	err = t.content.pin(c, n, true)
	if err == nil {
		err = t.dropSetID(c, n)
	}
	t.mu.Unlock()
	if err == nil {
		err = t.area.Write(n.Inode, p, off)
	}
	if err != nil && mapped && t.mu.Err() == nil {
		t.area.Damage(n.Inode)
	}
	return err
}

// Allocate is fallocate(2). Space counts against the quota at once, but takes none on the disk until it is written.
func (t *Tree) Allocate(c Caller, id ID, mode uint32, off, length int64) error {
	const zeroes = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_ZERO_RANGE
	if mode&^(zeroes|unix.FALLOC_FL_KEEP_SIZE) != 0 {
		return syscall.EOPNOTSUPP
	}
	n, err := t.enter(c, id)
	if err != nil {
		return err
	}
	err = t.content.pin(c, n, false)
	t.mu.Unlock()
	if err := cmp.Or(err, t.area.Collect(n.Inode)); err != nil {
		return err
	}
	if mode&zeroes != 0 {
		err = t.area.Punch(n.Inode, off, length)
	}
	if err == nil && mode&unix.FALLOC_FL_KEEP_SIZE == 0 && off+length > t.area.Stat(n.Inode).Size {
		err = t.area.Truncate(n.Inode, off+length)
	}
	return err
}

// Seek finds the next data, or the next hole, in an open file.
func (t *Tree) Seek(c Caller, id ID, off int64, data bool) (int64, error) {
	n, err := t.file(c, id)
	if err != nil {
		return 0, err
	}
	return t.area.Seek(n.Inode, off, data)
}

// Sync makes a file, or the names in a directory, survive a power cut on this node. It does not publish.
func (t *Tree) Sync(c Caller, id ID) error {
	n, err := t.enter(c, id)
	if err != nil {
		return err
	}
	if n.Dir == nil {
		t.mu.Unlock()
		return t.area.Sync(n.Inode)
	}
	path := n.Dir.Path
	t.mu.Unlock()
	return t.area.SyncDir(path)
}
