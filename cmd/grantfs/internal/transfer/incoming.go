package transfer

import (
	"errors"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// incomingFile is a file or link on its way to the local disk. It is built under a temporary name, so that its own name
// never shows a part of it, and so that a link which has that name is replaced and not followed.
type incomingFile struct {
	root  *os.Root
	name  string
	entry api.Entry

	mu      sync.Mutex
	missing int64
	// done is set once the file is in place or has been given up.
	done bool
	// dir is open from the first range on, and holds temp.
	dir, file *os.File
	temp      string
}

func newIncomingFile(root *os.Root, name string, entry api.Entry) *incomingFile {
	a := &incomingFile{root: root, name: name, entry: entry}
	if entry.Type() == api.TypeFile {
		a.missing = entry.Size
	}
	return a
}

// receive takes one range, or its failure, and reports whether that completed the file. Only the first failure of a
// file is returned.
func (a *incomingFile) receive(r api.Range, data []byte, failure error) (whole bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.done {
		return false, nil
	}
	err = failure
	if err == nil && a.dir == nil {
		err = a.create()
	}
	if err == nil && len(data) > 0 {
		_, err = a.file.WriteAt(data, r.Offset)
	}
	a.missing -= r.Size
	if err == nil && a.missing == 0 {
		err = a.install()
	}
	if err != nil {
		a.discard()
		return false, err
	}
	return a.done, nil
}

func (a *incomingFile) create() (err error) {
	a.dir, err = a.root.OpenFile(path.Dir(a.name), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	a.temp = ".grantfs-" + api.NewID()
	if a.entry.Type() == api.TypeSymlink {
		return unix.Symlinkat(a.entry.Target, int(a.dir.Fd()), a.temp)
	}
	fd, err := unix.Openat(int(a.dir.Fd()), a.temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err == nil {
		a.file = os.NewFile(uintptr(fd), a.name)
	}
	return err
}

func (a *incomingFile) install() error {
	if a.file != nil {
		if err := errors.Join(a.file.Chmod(a.entry.Perm()), a.file.Close()); err != nil {
			return err
		}
	}
	dir := int(a.dir.Fd())
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(a.entry.Mtime)}
	if err := unix.UtimesNanoAt(dir, a.temp, times, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if err := unix.Renameat(dir, a.temp, dir, path.Base(a.name)); err != nil {
		return err
	}
	a.done = true
	return a.dir.Close()
}

// discard removes what there is of a file that is not complete. The caller holds mu, or is the last user.
func (a *incomingFile) discard() {
	if !a.done && a.dir != nil {
		// The failure that led here is the one to report.
		_ = a.file.Close()
		_ = unix.Unlinkat(int(a.dir.Fd()), a.temp, 0)
		_ = a.dir.Close()
	}
	a.done = true
}
