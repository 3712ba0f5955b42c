package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// The names in a run's directory.
const (
	recordName    = "record"
	eventsName    = "events"
	stagingName   = "staging"
	capturesName  = "captures"
	socketName    = "run.sock"
	workspaceName = "workspace"
)

// errBusy means that a live process owns the run's directory.
var errBusy = errors.New("another process owns the run")

func runDir(stateDir, id string) string { return filepath.Join(stateDir, "runs", id) }

// dir is a run's directory, locked. The kernel drops the lock when its holder dies, which is how others tell a live
// run from one that needs recovery.
type dir struct {
	path string
	lock *os.File
}

// createDir makes and locks the directory of a new run.
func createDir(path string) (*dir, error) {
	for {
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			err = os.Mkdir(path, 0o700)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot make the run's directory: %w", err)
		}
		// A recovery may find the directory still empty, and remove it.
		if d, err := lockDir(path, true); !errors.Is(err, fs.ErrNotExist) {
			return d, err
		}
	}
}

// lockDir takes over a run's directory. It fails with fs.ErrNotExist if the last owner removed it.
func lockDir(path string, wait bool) (*dir, error) {
	f, err := os.OpenFile(path, unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	how := unix.LOCK_EX
	if !wait {
		how |= unix.LOCK_NB
	}
	err = unix.Flock(int(f.Fd()), how)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = errBusy
	}
	if err == nil {
		err = stillAt(f, path)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return &dir{path: path, lock: f}, nil
}

func stillAt(f *os.File, path string) error {
	opened, err := f.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(path)
	if err == nil && !os.SameFile(opened, named) {
		return fs.ErrNotExist
	}
	return err
}

func (d *dir) join(name ...string) string { return filepath.Join(d.path, filepath.Join(name...)) }

func (d *dir) unlock() { _ = d.lock.Close() }

// remove deletes the directory. The record goes first, so that a recovery only removes what a crash leaves of the rest.
func (d *dir) remove() error {
	// Removing the mount point by itself fails if it is still in use, where RemoveAll would empty the workspace.
	for _, name := range []string{workspaceName, recordName} {
		if err := os.Remove(d.join(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(d.path)
}

// socketPath names the socket in an open directory by a path that fits a socket address, however deep that lies.
func socketPath(dir *os.File) string { return filepath.Join(fdPath(int(dir.Fd())), socketName) }

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
