package pull

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const ignoreFile = ".gitignore"

// leftovers are the changes that a sandbox made to files and did not commit. An edit of the user's that it left as
// it was is not among them, since the user still has it.
type leftovers struct {
	Request
	repo  git.Repo
	rules *grant.Rules
	base  trees

	// committed is the tree of the sandbox's HEAD.
	committed git.Tree
	// files have their content in the fork, and changes need none from there.
	files   map[string]api.Entry
	changes map[string]git.Entry
	// inSubmodules are changes that belong to other repositories.
	inSubmodules []string
}

// find compares the fork's files with the commit head. It may make the directory temp.
func (l *leftovers) find(ctx context.Context, head, temp string) (err error) {
	l.committed = l.base.filtered
	if head != l.Base.Filtered {
		l.committed, err = l.repo.Tree(ctx, head)
		if err != nil {
			return err
		}
	}
	l.files, l.changes = map[string]api.Entry{}, map[string]git.Entry{}
	// Where the commits changed a path and the fork did not, the file is still, or again, as the copy had it.
	for _, tree := range []git.Tree{l.committed, l.base.filtered} {
		for name, entry := range tree {
			if l.committed[name] != l.base.filtered[name] && entry.Mode != git.ModeSubmodule && !l.rules.Scratch(name) {
				l.changes[name] = l.base.snapshot[name]
			}
		}
	}
	for _, name := range l.Fork.Deleted {
		if l.belongs(name) && !l.asFound(name, git.Entry{}) {
			l.changes[name] = git.Entry{}
		}
	}
	for _, e := range l.Fork.Written {
		if l.belongs(e.Path) {
			l.files[e.Path] = e
			delete(l.changes, e.Path)
		}
	}
	maps.DeleteFunc(l.changes, func(name string, entry git.Entry) bool { return entry == l.committed[name] })

	untracked := slices.Concat(slices.Collect(maps.Keys(l.files)), slices.Collect(maps.Keys(l.changes)))
	untracked = slices.DeleteFunc(untracked, func(name string) bool { return l.committed[name].Exists() })
	ignored, err := l.ignored(ctx, untracked, temp)
	for _, name := range ignored {
		delete(l.files, name)
		delete(l.changes, name)
	}
	return err
}

// asFound reports whether a path that ends with entry is as the run found it, though a tool may have rewritten it.
func (l *leftovers) asFound(name string, entry git.Entry) bool {
	return entry == l.base.snapshot[name] && l.committed[name] == l.base.filtered[name]
}

// belongs reports whether a path of the fork is one that the repository could track.
func (l *leftovers) belongs(name string) bool {
	kind := l.rules.Check(grant.Write, name, false).Rule.Kind
	if kind == grant.CaptureArea || kind == grant.BadPath || strings.Contains(strings.ToLower("/"+name+"/"), "/.git/") {
		return false
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if l.committed[dir].Mode == git.ModeSubmodule {
			l.inSubmodules = append(l.inSubmodules, name)
			return false
		}
	}
	return true
}

// ignored returns those of names that git ignores, by the user's own excludes and by the .gitignore files as the fork has
// them. Those files are all that it puts in dir.
func (l *leftovers) ignored(ctx context.Context, names []string, dir string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	if err := l.repo.Owner.MkdirAll(dir); err != nil {
		return nil, err
	}
	sources := map[string]bool{ignoreFile: true}
	for i, name := range names {
		for above := path.Dir(name); above != "."; above = path.Dir(above) {
			sources[above+"/"+ignoreFile] = true
		}
		names[i] = "./" + name // or a colon would begin a pathspec's options
	}
	for _, name := range l.Fork.Deleted {
		delete(sources, name)
	}
	store := func(e api.Entry, content io.Reader) error {
		return l.repo.Owner.Store(filepath.Join(dir, e.Path), content)
	}
	var rewritten []api.Entry
	for name := range sources {
		entry := l.base.snapshot[name]
		if !l.base.filtered[name].Exists() && !entry.Exists() {
			entry = l.base.head[name] // the grant may hide it
		}
		if e, written := l.files[name]; written && e.Type() == api.TypeFile {
			rewritten = append(rewritten, e)
		} else if !written && (entry.Mode == git.ModeFile || entry.Mode == git.ModeExecutable) {
			text, err := l.repo.Text(ctx, "cat-file", "blob", entry.ID)
			if err == nil {
				err = store(api.Entry{Path: name}, strings.NewReader(text))
			}
			if err != nil {
				return nil, err
			}
		}
	}
	if err := l.Fork.Read(ctx, rewritten, store); err != nil {
		return nil, err
	}
	ignored, err := l.Checkout.At(dir).Paths(ctx, names, "check-ignore", "--no-index", "-z", "--stdin")
	for i, name := range ignored {
		ignored[i] = strings.TrimPrefix(name, "./")
	}
	if git.SaidNo(err) {
		return nil, nil
	}
	return ignored, err
}

// write imports the files' content, and returns all of the changes.
func (l *leftovers) write(ctx context.Context, out *git.Importer) (changes []git.Change, err error) {
	for name, entry := range l.changes {
		changes = append(changes, git.Change{Path: name, Entry: entry})
	}
	add := func(e api.Entry, mode string, size int64, content io.Reader) error {
		id := git.NewHash(l.Base.Head)
		fmt.Fprintf(id, "blob %d\x00", size)
		mark, err := out.Blob(size, io.TeeReader(content, id))
		if !l.asFound(e.Path, git.Entry{Mode: mode, ID: hex.EncodeToString(id.Sum(nil))}) {
			changes = append(changes, git.Change{Path: e.Path, Entry: git.Entry{Mode: mode, ID: mark}})
		}
		return err
	}
	trustsModes, err := l.Checkout.Git.Text(ctx, "config", "--type=bool", "--default=true", "--get", "core.fileMode")
	if err != nil {
		return nil, err
	}
	var files []api.Entry
	for _, name := range slices.Sorted(maps.Keys(l.files)) {
		if e := l.files[name]; e.Type() != api.TypeSymlink {
			files = append(files, e)
		} else if err := add(e, git.ModeSymlink, int64(len(e.Target)), strings.NewReader(e.Target)); err != nil {
			return nil, err
		}
	}
	err = l.Fork.Read(ctx, files, func(e api.Entry, content io.Reader) error {
		executable := e.Perm()&0o100 != 0
		if trustsModes == "false" {
			executable = l.base.snapshot[e.Path].Mode == git.ModeExecutable
		}
		if executable {
			return add(e, git.ModeExecutable, e.Size, content)
		}
		return add(e, git.ModeFile, e.Size, content)
	})
	return changes, err
}
