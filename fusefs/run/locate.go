package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs"
	"github.com/grantfs/grantfs/grantd/api"
)

// ErrNotMounted means that a directory is not in a run's workspace.
var ErrNotMounted = errors.New("is not in a grantfs mount")

// Mounted is a run's mount, as another process on the node sees it.
type Mounted struct {
	// ID is the run's, which is the mount's source.
	ID, Mountpoint string
	// Path is the directory by which the mount was found, without links.
	Path string
}

// Locate finds the mount that holds dir, without waiting for a mount that does not answer.
func Locate(dir string) (Mounted, error) {
	path, err := realPath(dir)
	if err != nil {
		return Mounted{}, err
	}
	m, err := mountAt(path)
	if err != nil {
		return Mounted{}, err
	}
	if m == nil || m.FSType != fusefs.Type {
		return Mounted{}, fmt.Errorf("%s %w", path, ErrNotMounted)
	}
	return Mounted{ID: m.Source, Mountpoint: m.Mountpoint, Path: path}, nil
}

// CheckMountpoint returns the real path of dir if a workspace can be mounted there.
func CheckMountpoint(dir string) (string, error) {
	if m, err := Locate(dir); err == nil {
		return "", api.WithHint(fmt.Errorf("cannot mount at %s: a workspace is mounted at %s", dir, m.Mountpoint), "grantfs unmount "+m.Mountpoint)
	}
	return realPath(dir)
}

// realPath resolves a directory's name without asking its file system for attributes.
func realPath(dir string) (string, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", fmt.Errorf("cannot use the directory %s: %w", dir, err)
	}
	defer unix.Close(fd)
	return os.Readlink(fdPath(fd))
}

// mountAt returns the mount on which path lies: the last one made over it or a directory above.
func mountAt(path string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/"), false
	})
	var top *mountinfo.Info
	for _, m := range mounts {
		if top == nil || len(m.Mountpoint) >= len(top.Mountpoint) {
			top = m
		}
	}
	return top, err
}

// Call passes use a client for the run's socket.
func (m Mounted) Call(stateDir string, use func(*api.RunClient) error) error {
	dir, err := os.Open(runDir(stateDir, m.ID))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return api.WithHint(fmt.Errorf("%s has no run for the mount at %s", stateDir, m.Mountpoint),
			"use the user and the --config that mounted it")
	} else if err != nil {
		return err
	}
	defer dir.Close()
	client, err := api.New(socketPath(dir))
	if err != nil {
		return err
	}
	return use(client.As(api.Self))
}
