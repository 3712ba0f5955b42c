// Package localtree reads a local folder as a workspace would hold it. It follows no link, can leave out what git
// ignores, and shows the repository of a linked work tree or a submodule as an ordinary git directory.
package localtree

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// Options say how much of a folder to read. Paths are relative to it.
type Options struct {
	// Exclude says which paths to pass over, with all that is below them.
	Exclude func(path string) bool
	// Enter, if not nil, says which directories to read. All those within a git directory are read in any case.
	Enter func(dir string) bool
	// Check, if not nil, says why a path cannot be sent. With it, files that cannot be read are skipped as well.
	Check func(path string) error
	// GitIgnore skips what git ignores.
	GitIgnore bool
}

// Cause is why a path was skipped.
type Cause int

// The causes.
const (
	Excluded Cause = iota
	Ignored
	// Unstorable is for what no workspace has a place for, such as a socket.
	Unstorable
	Failed
)

// Skipped is a path that exists, and of which nothing more is known.
type Skipped struct {
	Path  string
	Cause Cause
	// Err is set for Unstorable and Failed.
	Err error
}

// Tree is a folder as it was when it was read.
type Tree struct {
	// Entries have each directory before what is in it.
	Entries []api.Entry
	Skipped []Skipped

	root *os.Root
	// linked has the git directories that are kept elsewhere, by the path of the file that points to each.
	linked map[string]*linkedDir
}

// Scan reads the folder.
func Scan(ctx context.Context, folder *os.Root, o Options) (*Tree, error) {
	abs, err := RealPath(folder)
	if err != nil {
		return nil, err
	}
	s := scanner{Options: o, Tree: &Tree{root: folder, linked: map[string]*linkedDir{}}, abs: abs, ignored: map[string]bool{}}
	if o.GitIgnore {
		if err := s.askEnclosingCheckout(ctx); err != nil {
			return nil, err
		}
	}
	return s.Tree, s.scan(ctx, folder, "", place{})
}

// RealPath returns the folder's absolute path, with no links in it.
func RealPath(folder *os.Root) (string, error) {
	abs, err := filepath.Abs(folder.Name())
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}

// Identity returns a value that differs for a folder that is made later under the same name.
func Identity(folder *os.Root) (string, error) {
	var st unix.Statx_t
	// An inode's number alone is soon used again.
	err := unix.Statx(unix.AT_FDCWD, folder.Name(), 0, unix.STATX_INO|unix.STATX_BTIME, &st)
	return fmt.Sprintf("%d %d.%09d", st.Ino, st.Btime.Sec, st.Btime.Nsec), err
}

// IsLinked reports whether name is, or is in, a git directory that is kept elsewhere.
func (t *Tree) IsLinked(name string) bool {
	dir, _ := t.linkedAt(name)
	return dir != nil
}

func (t *Tree) linkedAt(name string) (dir *linkedDir, rest string) {
	for top := name; len(t.linked) > 0 && top != "."; top = path.Dir(top) {
		if dir, ok := t.linked[top]; ok {
			return dir, strings.TrimPrefix(name[len(top):], "/")
		}
	}
	return nil, ""
}

// File is an open file of a tree.
type File interface {
	io.ReaderAt
	io.Closer
	Stat() (fs.FileInfo, error)
}

// Open opens a file as it is now.
func (t *Tree) Open(name string) (File, error) {
	if dir, rest := t.linkedAt(name); dir != nil {
		return dir.open(rest)
	}
	return openIn(t.root, name)
}

func openIn(root *os.Root, name string) (File, error) {
	// O_NONBLOCK, in case a FIFO has taken the file's place since the scan.
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// EntryOf describes a local file as the workspace would. The type is zero for what a workspace has no place for, and a
// link's target is left to the caller.
func EntryOf(path string, info fs.FileInfo) api.Entry {
	e := api.Entry{Path: path, Attr: api.Attr{Mode: uint32(info.Mode().Perm()), Mtime: info.ModTime().UnixNano()}}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		// With these, git in a sandbox trusts an imported index and does not read every file.
		e.Ino, e.Ctime = stat.Ino, stat.Ctim.Nano()
	}
	switch mode := info.Mode(); {
	case mode.IsRegular():
		e.Mode, e.Size = e.Mode|api.TypeFile, info.Size()
	case mode.IsDir():
		e.Mode |= api.TypeDir
	case mode&fs.ModeSymlink != 0:
		e.Mode |= api.TypeSymlink
	}
	return e
}
