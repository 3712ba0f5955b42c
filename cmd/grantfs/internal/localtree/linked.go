package localtree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
)

// maxText bounds what is read of git's configuration, or of a file that points to a git directory.
const maxText = 16 << 20

var (
	// commonPaths matches what the work trees of a repository share.
	commonPaths = regexp.MustCompile(`^(objects|refs|logs/refs|info|hooks|lfs|rr-cache|config|description|packed-refs|shallow)(/|$)`)
	// linkPaths matches what ties a git directory to places on this machine. Each submodule is found by its own .git.
	linkPaths = regexp.MustCompile(`^(commondir|gitdir|locked|modules|worktrees)$`)
	// placeSetting matches the settings that say where the work tree is, or that there is none.
	placeSetting = regexp.MustCompile(`(?im)^[ \t]*(worktree|bare)[ \t]*=[ \t]*"?(.*?)"?[ \t]*$\n?`)
)

// linkedDir is a git directory that is not where its work tree is. common and own differ for a linked work tree.
type linkedDir struct{ common, own string }

// findLinked returns the git directory that the file name in folder points to. It returns nil if the file can be copied
// as it is, because it points nowhere or to something that is copied with it.
func findLinked(folder, name string) (*linkedDir, error) {
	file := path.Join(folder, name)
	own, relative := gitDirOf(file)
	if own == "" {
		return nil, nil
	}
	// A sandbox may have written the file, so only a repository that names this work tree in turn is read.
	names := func(target, want string) bool { return target != "" && resolve(own, target) == want }
	inWorktrees := path.Base(path.Dir(own)) == "worktrees"
	switch {
	case inWorktrees && names(strings.TrimSpace(ReadText(path.Join(own, "gitdir"), maxText)), file):
		common := path.Dir(path.Dir(own))
		if _, err := os.Lstat(path.Join(common, "reftable")); err == nil {
			return nil, errors.New("the refs of a linked work tree cannot be copied from a reftable")
		}
		return &linkedDir{common, own}, nil
	case relative && strings.HasPrefix(own, folder+"/"):
		return nil, nil
	}
	for _, setting := range placeSetting.FindAllStringSubmatch(ReadText(path.Join(own, "config"), maxText), -1) {
		if strings.EqualFold(setting[1], "worktree") && names(setting[2], path.Dir(file)) {
			return &linkedDir{own, own}, nil
		}
	}
	return nil, fmt.Errorf("it points to %s, which is no repository that has this folder as a linked work tree or a submodule", own)
}

// gitDirOf returns where a .git file points, or "" if it is no such file.
func gitDirOf(file string) (dir string, relative bool) {
	target, ok := strings.CutPrefix(strings.TrimRight(ReadText(file, maxText), "\r\n"), "gitdir: ")
	if !ok {
		return "", false
	}
	return resolve(path.Dir(file), target), !path.IsAbs(target)
}

// resolve returns what name means in dir, without links if it exists.
func resolve(dir, name string) string {
	if !path.IsAbs(name) {
		name = dir + "/" + name
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return path.Clean(name)
}

// ReadText returns up to limit bytes of a regular file, or "" if there is none to read.
func ReadText(name string, limit int64) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, limit))
	return string(text)
}

// has reports whether a path of the git directory is taken from source, which is common or own.
func (d *linkedDir) has(source, name string) bool {
	return name == "logs" || !linkPaths.MatchString(name) && d.sourceOf(name) == source
}

func (d *linkedDir) sourceOf(name string) string {
	if commonPaths.MatchString(name) {
		return d.common
	}
	return d.own
}

func isConfig(name string) bool { return name == "config" || name == "config.worktree" }

// open opens a file of the git directory. Its configuration is that of an ordinary checkout.
func (d *linkedDir) open(name string) (File, error) {
	root, err := os.OpenRoot(d.sourceOf(name))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := openIn(root, name)
	if err != nil || !isConfig(name) {
		return f, err
	}
	text, err := io.ReadAll(io.NewSectionReader(f, 0, maxText))
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return editedFile{f, bytes.NewReader(placeSetting.ReplaceAll(text, nil))}, nil
}

// editedFile is a file with other content.
type editedFile struct {
	File
	content *bytes.Reader
}

func (f editedFile) ReadAt(p []byte, at int64) (int, error) { return f.content.ReadAt(p, at) }

func (f editedFile) Stat() (fs.FileInfo, error) {
	info, err := f.File.Stat()
	return resizedInfo{info, f.content.Size()}, err
}

type resizedInfo struct {
	fs.FileInfo
	size int64
}

func (i resizedInfo) Size() int64 { return i.size }

// repositoryOf returns the git directory of the checkout whose top is dir, or "" if it is none.
func repositoryOf(dir string) string {
	repository := path.Join(dir, gitdir.Name)
	if target, _ := gitDirOf(repository); target != "" {
		repository = target
	}
	if _, err := os.Stat(path.Join(repository, "HEAD")); err != nil {
		return ""
	}
	return repository
}
