package checkout

import (
	"context"
	"fmt"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/history"
	"github.com/grantfs/grantfs/grantd/api"
)

// View is the part of a checkout that a grant shows.
type View struct {
	// Key is the same for views that show the same paths.
	Key   string
	Shows func(path string) bool
}

// Copy is what a sandbox is to see of a checkout.
type Copy struct {
	Base
	// Files are those of the work tree.
	Files Files
	// GitDir is a local directory that has the copy's .git, and GitFiles are the files in it.
	GitDir   string
	GitFiles Files
	// Nested names the repositories in the work tree that are not submodules. They are not in the copy.
	Nested []string
	// Hidden are the files that the view hides, apart from those that git ignores.
	Hidden []string
}

// progress is what one preparation leaves for the next.
type progress struct {
	Filter history.Filter `json:"filter"`
	Packs  []pack         `json:"packs"`
}

// Prepare brings the copy for a view up to date. The caller holds the lock for as long as it uses the copy's files.
func (c *Checkout) Prepare(ctx context.Context, view View) (*Copy, error) {
	head, err := c.Git.Text(ctx, "rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	if git.SaidNo(err) {
		return nil, api.WithHint(fmt.Errorf("%s has no commit for a branch to start from", c.Root()), "make one: git commit --allow-empty -m Start")
	} else if err != nil {
		return nil, err
	}
	shallow, err := git.Shallow(c.common)
	if err != nil {
		return nil, err
	}
	// Deepening a shallow clone changes the history of commits that were filtered, so that starts another copy.
	p := &Copy{Base: Base{Copy: digest(c.Root(), view.Key, shallow), Head: head}}
	p.GitDir = c.State(p.Copy, "git")
	// The store takes the filtered objects. It borrows the real ones, so it never leaves the host.
	store := git.Private(c.Store(p.Base), c.Git.Owner)
	if err := store.Init(ctx, c.Format); err != nil {
		return nil, err
	}
	if err := store.Borrow(c.common); err != nil {
		return nil, err
	}
	dir := gitDir{checkout: c, store: store, path: p.GitDir}
	done, err := c.advance(ctx, dir, p.Base, view)
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot copy the history of %s: %w", c.Root(), err),
			"a partial clone must fetch its missing objects first; to start afresh, remove "+c.State(p.Copy))
	}
	p.Filtered = done.Filter.Of(head)
	p.Branch, err = c.Git.Text(ctx, "symbolic-ref", "--quiet", "HEAD")
	if err != nil && !git.SaidNo(err) {
		return nil, err
	}
	if err := dir.describe(ctx, p.Base, &done.Filter, shallow != ""); err != nil {
		return nil, err
	}
	if err := c.snapshot(ctx, p, view); err != nil {
		return nil, fmt.Errorf("cannot copy the files of %s: %w", c.Root(), err)
	}
	p.GitFiles, err = allFiles(p.GitDir)
	return p, err
}

// advance filters and packs the commits that are new since the last time.
func (c *Checkout) advance(ctx context.Context, dir gitDir, b Base, view View) (progress, error) {
	file := c.State(b.Copy, "progress.json")
	done, err := load[progress](file)
	if err != nil {
		return done, err
	}
	if err := done.Filter.Extend(ctx, dir.store, b.Head, view.Shows); err != nil {
		return done, err
	}
	done.Packs, err = dir.pack(ctx, done.Packs, done.Filter.Of(b.Head))
	if err != nil {
		return done, err
	}
	return done, save(c.Git.Owner, file, done)
}
