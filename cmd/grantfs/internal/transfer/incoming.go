package transfer

import (
	"errors"
	"io"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/baseline"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
)

var errEdited = errors.New("it changed in the folder during the export")

const temporaryPrefix = ".grantfs-"

var temporaryName = regexp.MustCompile(`^\` + temporaryPrefix + `[0-9a-f]{32}-[0-9a-f]{20}$`)

// isTemporary reports whether a path is that of a file which some export has not installed.
func isTemporary(name string) bool { return temporaryName.MatchString(path.Base(name)) }

// isTemporaryOf is isTemporary for the exports with one key, of which only one runs at a time.
func isTemporaryOf(name string, key baseline.Key) bool {
	return isTemporary(name) && strings.HasPrefix(path.Base(name), temporaryPrefix+key.ID())
}

// incomingFile is a file or link on its way to the local disk. It is built under a temporary name, so that its own name
// never shows a part of it, and so that a link which has that name is replaced and not followed.
type incomingFile struct {
	root  *os.Root
	pair  *reconcile.Pair
	entry *api.Entry
	keyID string

	mu      sync.Mutex
	missing int64
	// done is set once the file is whole or has been given up.
	done bool
	// dir and file are open from the first range on. temp is set while dir has a file of that name.
	dir, file    *os.File
	temp, digest string
}

func newIncomingFile(root *os.Root, p *reconcile.Pair, keyID string) *incomingFile {
	a := &incomingFile{root: root, pair: p, entry: p.Remote.Entry, keyID: keyID}
	if a.entry.Type() == api.TypeFile {
		a.missing = a.entry.Size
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
	if err == nil && a.temp == "" {
		err = a.create()
	}
	if err == nil && len(data) > 0 {
		_, err = a.file.WriteAt(data, r.Offset)
	}
	a.missing -= r.Size
	if err == nil && a.missing == 0 {
		err = a.complete(data)
	}
	if err != nil {
		a.discard()
		return false, err
	}
	return a.done, nil
}

func (a *incomingFile) openDir() (err error) {
	if a.dir == nil {
		a.dir, err = openParent(a.root, a.pair.Path)
	}
	return err
}

func (a *incomingFile) closeDir() {
	if a.dir != nil {
		_ = a.dir.Close() // nothing was written to it
		a.dir = nil
	}
}

func (a *incomingFile) create() error {
	if err := a.openDir(); err != nil {
		return err
	}
	a.temp = temporaryPrefix + a.keyID + "-" + api.NewID()
	if a.entry.Type() == api.TypeSymlink {
		return unix.Symlinkat(a.entry.Target, int(a.dir.Fd()), a.temp)
	}
	fd, err := unix.Openat(int(a.dir.Fd()), a.temp, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err == nil {
		a.file = os.NewFile(uintptr(fd), a.pair.Path)
	}
	return err
}

// complete sets the attributes, given the range that came last.
func (a *incomingFile) complete(last []byte) error {
	if a.file != nil {
		if err := errors.Join(a.takeDigest(last), a.file.Chmod(a.entry.Perm()), a.file.Close()); err != nil {
			return err
		}
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(a.entry.Mtime)}
	if err := unix.UtimesNanoAt(int(a.dir.Fd()), a.temp, times, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	a.done = true
	if a.pair.IsUpdate() {
		a.closeDir() // a repository can have more refs than a process has descriptors
	}
	return nil
}

// takeDigest passes over a file of several ranges, which would have to be read again. A later touch then counts as an edit.
func (a *incomingFile) takeDigest(last []byte) (err error) {
	if part := a.pair.Part; part == gitdir.Index || part != gitdir.Object && int64(len(last)) == a.entry.Size {
		a.digest, err = digestOf(part, a.entry.Size, func(w io.Writer) (err error) {
			if int64(len(last)) == a.entry.Size {
				_, err = w.Write(last)
			} else {
				_, err = io.Copy(w, a.file)
			}
			return err
		})
	}
	return err
}

// install renames a whole file and records it, unless what it would replace has changed since the scan.
func (a *incomingFile) install() error {
	defer a.discard()
	if err := a.openDir(); err != nil {
		return err
	}
	dir, name := int(a.dir.Fd()), path.Base(a.pair.Path)
	if err := checkUntouched(dir, name, a.pair.Local.Entry); err != nil {
		return err
	}
	if err := unix.Renameat(dir, a.temp, dir, name); err != nil {
		return err
	}
	a.temp = ""
	local, err := lstatAt(dir, name)
	if err == nil {
		// A file system may round the time down. A later time is an edit already, and must not be recorded.
		local.Mtime, local.Target = min(local.Mtime, a.entry.Mtime), a.entry.Target
		a.pair.Record(&local, a.entry, a.digest)
	}
	return err
}

// discard removes what there is of a file that has not been installed.
func (a *incomingFile) discard() {
	// The failure that led here is the one to report.
	if a.temp != "" && a.openDir() == nil {
		_ = a.file.Close()
		_ = unix.Unlinkat(int(a.dir.Fd()), a.temp, 0)
	}
	a.closeDir()
	a.done, a.temp = true, ""
}

func openParent(root *os.Root, name string) (*os.File, error) {
	return root.OpenFile(path.Dir(name), os.O_RDONLY|unix.O_DIRECTORY, 0)
}

func lstatAt(dir int, name string) (api.Entry, error) {
	var st unix.Stat_t
	err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	e := api.Entry{Attr: api.Attr{Mode: st.Mode & (api.TypeMask | 0o777), Mtime: st.Mtim.Nano(), Ctime: st.Ctim.Nano(), Ino: st.Ino}}
	if e.Type() == api.TypeFile {
		e.Size = st.Size
	}
	return e, err
}

// checkUntouched fails with errEdited if dir has something at name other than was, which may be nil.
func checkUntouched(dir int, name string, was *api.Entry) error {
	now, err := lstatAt(dir, name)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err == nil && (was == nil || !isUntouched(was, &now)):
		return errEdited
	}
	return err
}

// removeUntouched deletes an empty directory, or a file or link that is as the scan found it.
func removeUntouched(root *os.Root, was *api.Entry) error {
	dir, err := openParent(root, was.Path)
	if err != nil {
		return err
	}
	defer dir.Close()
	flags, name := unix.AT_REMOVEDIR, path.Base(was.Path)
	if !isDir(*was) {
		flags, err = 0, checkUntouched(int(dir.Fd()), name, was)
	}
	if err == nil {
		err = unix.Unlinkat(int(dir.Fd()), name, flags)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
