package run

// When a shim dies, its client may remove the container before anything else can run. So until the container has been
// captured, its snapshot is kept in Container.KeepDir, and a link stands in its place: mounts follow the link, and removal
// does not. The link is not put in place of the upper directory alone, because the kubelet would then not see its size.

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// releaseTimeout is how long a container that is started again waits for the recovery of its last run.
const releaseTimeout = 10 * time.Second

func (c captureState) keptPath(run string) string {
	return filepath.Join(c.KeepDir, run+"-"+strconv.Itoa(c.Number))
}

// moved returns the directory that is moved to KeepDir.
func (c Container) moved() string { return cmp.Or(c.Snapshot, c.Upper) }

// isKept reports whether dir is a link into KeepDir.
func (c Container) isKept(dir string) bool {
	target, err := os.Readlink(dir)
	return err == nil && filepath.Dir(target) == c.KeepDir
}

// awaitRelease waits until no earlier run needs the upper directory.
func (c Container) awaitRelease() error {
	for deadline := time.Now().Add(releaseTimeout); ; time.Sleep(lockPoll) {
		if !c.isKept(c.Snapshot) && !c.isKept(c.Upper) {
			return nil
		}
		if time.Now().After(deadline) {
			return api.WithHint(fmt.Errorf("the last run of container %s is not captured yet", c.ID), "run `grantfs recover`")
		}
	}
}

// keepSnapshot moves the snapshot to KeepDir. It makes a link that points to itself there, and exchanges the two.
func (c captureState) keepSnapshot(run string) error {
	kept := c.keptPath(run)
	err := os.MkdirAll(c.KeepDir, 0o711) // the root of a user namespace may have to pass through
	if err == nil {
		err = os.Symlink(kept, kept)
	}
	if err == nil {
		err = exchange(kept, c.moved())
	}
	if err != nil {
		return fmt.Errorf("cannot keep the files of container %s safe for capture: %w", c.ID, err)
	}
	return nil
}

// upper returns where the upper directory is now.
func (c captureState) upper(run string) string {
	if info, err := os.Lstat(c.keptPath(run)); err == nil && info.IsDir() {
		return c.keptPath(run) + strings.TrimPrefix(c.Upper, c.moved())
	}
	return c.Upper
}

// release gives the snapshot back to its container, or deletes it if that has been removed. It may be repeated.
func (c captureState) release(run string) error {
	kept := c.keptPath(run)
	if target, _ := os.Readlink(c.moved()); target == kept {
		if err := exchange(kept, c.moved()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(kept)
}

func exchange(a, b string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE); err != nil {
		return &os.LinkError{Op: "exchange", Old: a, New: b, Err: err}
	}
	return nil
}
