package run

// When a shim dies, its client may remove the container before anything else can run. So for as long as a capture is
// owed, the snapshot lives in a refuge, and a link stands in its place: mounts follow it, and removal does not. The upper
// directory itself is no link, because those who measure it, such as the kubelet, would see only that.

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

// releasePatience is how long a container that is started again waits for the recovery of its last run.
const releasePatience = 10 * time.Second

func (c captureState) refuge(run string) string {
	return filepath.Join(c.Refuge, run+"-"+strconv.Itoa(c.Number))
}

// moved returns the directory that goes to the refuge.
func (c Container) moved() string { return cmp.Or(c.Snapshot, c.Upper) }

// inRefuge reports whether dir is a link to the refuge.
func (c Container) inRefuge(dir string) bool {
	target, err := os.Readlink(dir)
	return err == nil && filepath.Dir(target) == c.Refuge
}

// awaitRelease waits until no earlier run needs the upper directory.
func (c Container) awaitRelease() error {
	for deadline := time.Now().Add(releasePatience); ; time.Sleep(lockPoll) {
		if !c.inRefuge(c.Snapshot) && !c.inRefuge(c.Upper) {
			return nil
		}
		if time.Now().After(deadline) {
			return api.WithHint(fmt.Errorf("the last run of container %s is not captured yet", c.ID), "run `grantfs recover`")
		}
	}
}

// shelter moves the snapshot to its refuge.
func (c captureState) shelter(run string) error {
	refuge := c.refuge(run)
	err := os.MkdirAll(c.Refuge, 0o711) // the root of a user namespace may have to pass through
	if err == nil {
		err = os.Symlink(refuge, refuge)
	}
	if err == nil {
		err = exchange(refuge, c.moved())
	}
	if err != nil {
		return fmt.Errorf("cannot keep the files of container %s safe for capture: %w", c.ID, err)
	}
	return nil
}

// upper returns where the upper directory is now.
func (c captureState) upper(run string) string {
	if info, err := os.Lstat(c.refuge(run)); err == nil && info.IsDir() {
		return c.refuge(run) + strings.TrimPrefix(c.Upper, c.moved())
	}
	return c.Upper
}

// release gives the snapshot back to its container, or deletes it if that has been removed. It may be repeated.
func (c captureState) release(run string) error {
	refuge := c.refuge(run)
	if target, _ := os.Readlink(c.moved()); target == refuge {
		if err := exchange(refuge, c.moved()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(refuge)
}

func exchange(a, b string) error {
	if err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE); err != nil {
		return &os.LinkError{Op: "exchange", Old: a, New: b, Err: err}
	}
	return nil
}
