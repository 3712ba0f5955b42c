// Package overlaycapture turns the upper directory of an overlay mount into files, an OCI layer and a manifest.
//
// Everything in the upper directory is hostile. The package follows no link, opens nothing but directories and regular
// files, and bounds the names, bytes and holes that it handles.
package overlaycapture

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Overlay names the directories of an overlay mount. If the mount had metacopy or redirect_dir on, the upper directory
// lacks what was only renamed or given other attributes, and the capture says so.
type Overlay struct {
	Upper string `json:"upper"`
	// Lowers are in the order of the lowerdir option: topmost first. One that no longer exists counts as empty.
	Lowers []string `json:"lowers,omitempty"`
	// UserXattr is set if the mount had the userxattr option.
	UserXattr bool `json:"userxattr,omitempty"`
	// UIDs and GIDs are the mappings of the container's user namespace, if it had one. The upper directory then has the
	// node's numbers, and so do the lowers unless they were IDMapped.
	UIDs     IDMap `json:"uids,omitempty"`
	GIDs     IDMap `json:"gids,omitempty"`
	IDMapped bool  `json:"idmapped,omitempty"`
	// Mountpoints are the absolute paths, inside the overlay, at which something else was mounted.
	Mountpoints []string `json:"mountpoints,omitempty"`
	// Home is the $HOME that the container was given, if any.
	Home string `json:"home,omitempty"`
}

// xattrs reads the attributes that overlayfs itself writes. Its value is their namespace; a workload can set those of
// the other namespace, which therefore mean nothing.
type xattrs string

func (o Overlay) xattrs() xattrs {
	if o.UserXattr {
		return "user.overlay."
	}
	return "trusted.overlay."
}

func (m xattrs) opaque(dir *os.File) bool {
	var value [1]byte
	n, err := unix.Fgetxattr(fd(dir), string(m)+"opaque", value[:])
	return err == nil && n == 1 && value[0] == 'y'
}

func (m xattrs) has(f *os.File, name string) bool {
	_, err := unix.Fgetxattr(fd(f), string(m)+name, nil)
	return err == nil
}

// node is what a name is in one layer.
type node struct {
	unix.Stat_t
	dir *os.File
}

func (n *node) kind() uint32   { return n.Mode & unix.S_IFMT }
func (n *node) isDir() bool    { return n != nil && n.kind() == unix.S_IFDIR }
func (n *node) whiteout() bool { return n.kind() == unix.S_IFCHR && n.Rdev == 0 }

// lstat returns nil if dir has no such name.
func lstat(dir *os.File, name string) (*node, error) {
	n := &node{dir: dir}
	switch err := unix.Fstatat(fd(dir), name, &n.Stat_t, unix.AT_SYMLINK_NOFOLLOW); {
	case errors.Is(err, unix.ENOENT):
		return nil, nil
	case err != nil:
		return nil, &fs.PathError{Op: "lstat", Path: path.Join(dir.Name(), name), Err: err}
	}
	return n, nil
}

// stack is one directory as several layers have it, topmost first.
type stack []*os.File

func openStack(dirs []string) (stack, error) {
	var s stack
	for _, dir := range dirs {
		f, err := os.OpenFile(dir, unix.O_DIRECTORY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			s.close()
			return nil, err
		}
		s = append(s, f)
	}
	return s, nil
}

func (s stack) close() {
	for _, dir := range s {
		_ = dir.Close()
	}
}

// lookup returns what the merged view shows at name, or nil.
func (s stack) lookup(name string) (*node, error) {
	for _, dir := range s {
		if n, err := lstat(dir, name); err != nil || n != nil {
			if err != nil || n.whiteout() {
				return nil, err
			}
			return n, nil
		}
	}
	return nil, nil
}

// enter returns the layers that make up the directory at name. It is empty if the view has no directory there.
func (s stack) enter(name string, m xattrs) (stack, error) {
	var below stack
	for _, dir := range s {
		sub, err := openBeneath(dir, name, unix.O_DIRECTORY)
		switch {
		case errors.Is(err, unix.ENOENT):
			continue
		case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
			return below, nil
		case err != nil:
			below.close()
			return nil, err
		}
		below = append(below, sub)
		if m.opaque(sub) {
			break
		}
	}
	return below, nil
}

// resolve returns the path, from the root, to which the absolute path p leads in the merged view. Links are read and
// applied to the text of the path, so none can lead out.
func (s stack) resolve(p string, m xattrs) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		p = path.Clean("/" + p)
		next, err := s.expandLink("/", p[1:], m)
		if err != nil || next == "" {
			return p[1:], err
		}
		p = next
	}
	return p, nil
}

// expandLink replaces the first link in rest, which lies below the directory at, by its target. With no link it
// returns "".
func (s stack) expandLink(at, rest string, m xattrs) (string, error) {
	name, rest, _ := strings.Cut(rest, "/")
	if name == "" || len(name) > unix.NAME_MAX {
		return "", nil
	}
	n, err := s.lookup(name)
	if n == nil {
		return "", err
	}
	if n.kind() == unix.S_IFLNK {
		target, err := readlink(n.dir, name)
		if path.IsAbs(target) {
			at = "/"
		}
		return path.Join(at, target, rest), err
	}
	below, err := s.enter(name, m)
	if err != nil {
		return "", err
	}
	defer below.close()
	return below.expandLink(path.Join(at, name), rest, m)
}

func fd(f *os.File) int { return int(f.Fd()) }

func openBeneath(dir *os.File, name string, flags uint64) (*os.File, error) {
	full := path.Join(dir.Name(), name)
	n, err := unix.Openat2(fd(dir), name, &unix.OpenHow{
		Flags:   flags | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: full, Err: err}
	}
	return os.NewFile(uintptr(n), full), nil
}

// openRegular looks at the file through a handle before it opens it, since opening a device or a FIFO has effects.
func openRegular(dir *os.File, name string) (*os.File, error) {
	handle, err := openBeneath(dir, name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is no longer a regular file", handle.Name())
	}
	n, err := unix.Open("/proc/self/fd/"+strconv.Itoa(fd(handle)), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: handle.Name(), Err: err}
	}
	return os.NewFile(uintptr(n), handle.Name()), nil
}

func readlink(dir *os.File, name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(fd(dir), name, target[:])
	if err != nil {
		return "", &fs.PathError{Op: "readlink", Path: path.Join(dir.Name(), name), Err: err}
	}
	return string(target[:n]), nil
}
