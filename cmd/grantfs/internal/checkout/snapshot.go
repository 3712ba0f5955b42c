package checkout

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
)

// snapshot fills in the copy's files and their tree, and writes its index.
func (c *Checkout) snapshot(ctx context.Context, p *Copy, view View) error {
	l := lister{git: c.Git, view: view, files: Files{}, dirs: Files{}}
	own, err := l.list(ctx, "")
	if err != nil {
		return err
	}
	p.Files, p.Nested, p.Hidden = l.files, l.nested, l.hidden

	// The user's own index names hidden files, so this one is built from the filtered commit. It is kept, and has the
	// files' times, so that neither the next call nor git in the sandbox reads a file that has not changed.
	clean, err := c.index(p.Base, "clean.index")
	if err != nil {
		return err
	}
	if err := clean.Run(ctx, nil, nil, "read-tree", "--reset", "-i", "--no-recurse-submodules", p.Filtered); err != nil {
		return err
	}
	if err := clean.Run(ctx, nil, nil, "update-index", "-q", "--ignore-submodules", "--refresh"); err != nil {
		return err
	}
	edited, err := c.index(p.Base, "edited.index")
	if err != nil {
		return err
	}
	if err := c.copyFile(edited.file, clean.file); err != nil {
		return err
	}
	committed, err := edited.Tree(ctx, p.Filtered)
	if err != nil {
		return err
	}
	absent := slices.DeleteFunc(l.sparse, func(name string) bool { return l.files.has(name) || !committed[name].Exists() })
	if err := edited.update(ctx, absent, "--skip-worktree"); err != nil {
		return err
	}
	if err := c.copyFile(filepath.Join(p.GitDir, "index"), edited.file); err != nil {
		return err
	}
	for _, name := range absent {
		delete(committed, name)
	}
	p.Snapshot, err = edited.stage(ctx, committed, own, l.files)
	return err
}

// index is git in the user's work tree, but with an index of the copy's, and with new objects going to its store.
type index struct {
	git.Repo
	file string
}

func (c *Checkout) index(b Base, name string) (index, error) {
	file := c.State(b.Copy, name)
	// The caller has the checkout's lock, so this one is from a process that was killed.
	err := os.Remove(file + ".lock")
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return index{c.Git.With("GIT_INDEX_FILE="+file, "GIT_OBJECT_DIRECTORY="+filepath.Join(c.Store(b), "objects")), file}, err
}

func (c *Checkout) copyFile(to, from string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return c.Git.Owner.Replace(to, string(content))
}

func (x index) update(ctx context.Context, paths []string, flags ...string) error {
	if len(paths) == 0 {
		return nil
	}
	_, err := x.Paths(ctx, paths, slices.Concat([]string{"update-index"}, flags, []string{"-z", "--stdin"})...)
	return err
}

// stage returns the tree of those of own that are among files. The index starts with what is committed.
func (x index) stage(ctx context.Context, committed git.Tree, own []string, files Files) (tree string, err error) {
	var deleted []string
	for name, entry := range committed {
		if entry.Mode != git.ModeSubmodule && !files.has(name) {
			deleted = append(deleted, name)
		}
	}
	if err := x.update(ctx, deleted, "--force-remove"); err != nil {
		return "", err
	}
	changed, err := x.Paths(ctx, nil, "diff-files", "-z", "--name-only", "--ignore-submodules")
	if err != nil {
		return "", err
	}
	for _, name := range own {
		if files.has(name) && !committed[name].Exists() {
			changed = append(changed, name)
		}
	}
	if err := x.update(ctx, changed, "--add", "--replace"); err != nil {
		return "", err
	}
	return x.Text(ctx, "write-tree")
}
