// Package pull turns what runs did in a fork of a checkout's copy into branches of the checkout.
//
// All that comes from a fork is untrusted. Of its .git only objects and refs are read, and they go to a temporary
// repository, so git never meets the sandbox's configuration, hooks, alternates or attributes. Each commit is built
// again on the real history, and the user's repository gets only those, once they have passed the grant and git's fsck.
package pull

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Fork is how a fork differs from the copy that it was made of.
type Fork struct {
	// Written are files and links, and Deleted the paths of such.
	Written []api.Entry
	Deleted []string
	// Read passes each the content of every one of files, one at a time and in any order.
	Read func(ctx context.Context, files []api.Entry, each func(api.Entry, io.Reader) error) error
}

// dropIncomplete removes the files that lack some of their bytes, and names them.
func (f *Fork) dropIncomplete() []Omission {
	var names []string
	f.Written = slices.DeleteFunc(slices.Clone(f.Written), func(e api.Entry) bool {
		if e.Incomplete {
			names = append(names, e.Path)
		}
		return e.Incomplete
	})
	return omit(names, "some of their bytes were lost")
}

// Request says what to pull.
type Request struct {
	Checkout *checkout.Checkout
	Base     checkout.Base
	Fork     Fork
	Run      api.Run
	// Claims are those of the run's grant.
	Claims *grant.Claims
	// Branch is the name for what the sandbox had checked out. Its other branches get that name, a dash and their own.
	Branch string
}

// Result is what a pull made. It has no branch if the fork has no work.
type Result struct {
	Branches []Branch `json:"branches"`
	// Autorun names the changed files, such as hooks, that a tool would run by itself once they are checked out.
	Autorun []string `json:"autorun,omitempty"`
	// Left is what stays only in the fork.
	Left []Omission `json:"left,omitempty"`
}

// Branch is a branch in the user's repository.
type Branch struct {
	Name   string `json:"name"`
	Commit string `json:"commit"`
	// Commits counts those after the base.
	Commits int `json:"commits"`
}

// Omission is work that is on no branch.
type Omission struct {
	Names  []string `json:"names"`
	Reason string   `json:"reason"`
}

func omit(names []string, reason string) []Omission {
	if len(names) == 0 {
		return nil
	}
	return []Omission{{Names: slices.Sorted(slices.Values(names)), Reason: reason}}
}

// trees are what the checkout had when the fork was made: at its commit, in the filtered commit, and in the copy's files.
type trees struct{ head, filtered, snapshot git.Tree }

// Pull makes the branches, or on an error none. Pulling the same work again changes nothing.
func Pull(ctx context.Context, req Request) (Result, error) {
	if err := CheckBranch(ctx, req.Checkout, req.Branch); err != nil {
		return Result{}, err
	}
	rules, err := req.Claims.Rules()
	if err != nil {
		return Result{}, err
	}
	damaged := req.Fork.dropIncomplete()
	temp, err := req.Checkout.Git.Owner.TempDir()
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(temp)
	in, err := receive(ctx, req, filepath.Join(temp, "inbox"))
	if err != nil {
		return Result{}, err
	}
	base, err := readTrees(ctx, in.Repo, req.Base)
	if err != nil {
		return Result{}, err
	}
	work, err := in.findWork(ctx, req.Base.Filtered)
	if err != nil {
		return Result{}, err
	}
	rest := leftovers{Request: req, repo: in.Repo, rules: rules, base: base}
	if err := rest.find(ctx, work.head, filepath.Join(temp, "ignores")); err != nil {
		return Result{}, err
	}
	branches, err := rebuild(ctx, in.Repo, req, work, &rest)
	result := Result{Branches: branches, Left: slices.Concat(damaged,
		omit(work.surplus, fmt.Sprintf("a pull takes at most %d other branches", maxBranches)),
		omit(rest.inSubmodules, "a submodule's files belong to another repository"))}
	if err != nil || len(branches) == 0 {
		return result, err
	}
	revisions := []string{"^" + req.Base.Head}
	for _, b := range branches {
		revisions = append(revisions, b.Commit)
	}
	k := checker{claims: req.Claims, rules: rules, base: base, written: git.Tree{}}
	if err := in.Export(ctx, revisions, k.check); err != nil {
		return Result{}, err
	}
	result.Autorun, err = findAutorun(ctx, in.Repo, req.Checkout.Root(), k.written)
	if err != nil {
		return Result{}, err
	}
	return result, install(ctx, req, in.Repo, revisions, branches)
}

func readTrees(ctx context.Context, repo git.Repo, b checkout.Base) (t trees, err error) {
	for tree, id := range map[*git.Tree]string{&t.head: b.Head, &t.filtered: b.Filtered, &t.snapshot: b.Snapshot} {
		*tree, err = repo.Tree(ctx, id)
		if err != nil {
			return t, fmt.Errorf("the repository no longer has all of commit %.12s, from which the run began: %w", b.Head, err)
		}
	}
	return t, nil
}
