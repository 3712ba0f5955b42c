package checkout

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
)

// Files describes files, links and the directories above them, by their paths.
type Files map[string]fs.FileInfo

// has reports whether name is a file or a link.
func (f Files) has(name string) bool { return f[name] != nil && !f[name].IsDir() }

// allFiles describes all that is below dir.
func allFiles(dir string) (Files, error) {
	files := Files{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != "." {
			files[name], err = entry.Info()
		}
		return err
	})
	return files, err
}

// lister finds the files of a work tree that git does not ignore and a view shows.
type lister struct {
	git   git.Repo
	view  View
	files Files
	// dirs holds each parent that was looked at. It is nil for one that is not a directory.
	dirs Files
	// sparse are the tracked paths that the work tree need not have, and nested the repositories that it does not track.
	sparse, nested []string
	hidden         []string
}

// list adds the files of the repository in dir, which is "" or ends in a slash, and those of its submodules.
func (l *lister) list(ctx context.Context, dir string) (own []string, err error) {
	repo := l.git
	repo.Dir = filepath.Join(repo.Dir, dir)
	lines, err := repo.Paths(ctx, nil, "ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
	if err != nil {
		return nil, err
	}
	for _, line := range lines {
		tag, name, _ := strings.Cut(line, " ")
		var about string
		if tag != "?" {
			about, name, _ = strings.Cut(name, "\t")
		}
		name, isNested := strings.CutSuffix(dir+name, "/")
		switch {
		case strings.HasPrefix(about, git.ModeSubmodule):
			err = l.listSubmodule(ctx, name)
		case !l.view.Shows(name):
			l.hidden = append(l.hidden, name)
		case isNested:
			l.nested = append(l.nested, name)
		default:
			if tag == "S" && dir == "" {
				l.sparse = append(l.sparse, name)
			}
			err = l.add(name, func(mode fs.FileMode) bool { return mode.IsRegular() || mode&fs.ModeSymlink != 0 })
			own = append(own, name)
		}
		if err != nil {
			return nil, err
		}
	}
	return own, nil
}

func (l *lister) listSubmodule(ctx context.Context, name string) error {
	if isDir, err := l.isDir(name); !isDir {
		return err
	}
	if l.view.Shows(name) {
		if err := l.add(name, fs.FileMode.IsDir); err != nil {
			return err
		}
	}
	if info, err := l.lstat(name + "/.git"); info == nil {
		return err // it is not checked out
	}
	_, err := l.list(ctx, name+"/")
	return err
}

// add takes a path and its parents, if it exists with a wanted type and no link leads to it.
func (l *lister) add(name string, wanted func(fs.FileMode) bool) error {
	if reachable, err := l.isDir(path.Dir(name)); !reachable {
		return err
	}
	info, err := l.lstat(name)
	if info == nil || !wanted(info.Mode()) {
		return err
	}
	l.files[name] = info
	for dir := path.Dir(name); dir != "." && l.files[dir] == nil; dir = path.Dir(dir) {
		l.files[dir] = l.dirs[dir]
	}
	return nil
}

func (l *lister) isDir(name string) (bool, error) {
	if info, seen := l.dirs[name]; seen || name == "." {
		return info != nil || name == ".", nil
	}
	if reachable, err := l.isDir(path.Dir(name)); !reachable {
		return false, err
	}
	info, err := l.lstat(name)
	if info != nil && !info.IsDir() {
		info = nil
	}
	l.dirs[name] = info
	return info != nil, err
}

// lstat returns nil for a path that does not exist.
func (l *lister) lstat(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(filepath.Join(l.git.Dir, name))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return info, err
}
