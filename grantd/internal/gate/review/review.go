// Package review acts on what an earlier run has done. It lists, applies, discards and resumes held changes, merges
// and removes forks, undoes published changes, and compares a replay with its original. It changes a workspace only through package commit.
package review

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Ledger is what a Reviewer needs of grantd's database.
type Ledger interface {
	Standing(ctx context.Context, run string) (ledger.Standing, error)
	Append(ctx context.Context, run string, events []receipt.Event) error
	HoldsNothing(ctx context.Context, w grant.Workspace, run string) error
	Events(ctx context.Context, run string, each func(receipt.Event) error) error
	EffectsSince(ctx context.Context, w grant.Workspace, fork string, since time.Time) ([]ledger.Effect, error)

	Makers(ctx context.Context, w grant.Workspace, fork string) ([]ledger.Maker, error)
	RunningIn(ctx context.Context, fork string) ([]ledger.Run, error)
	RemoveFork(ctx context.Context, f *ledger.Fork, now time.Time) error
	ForgetMerges(ctx context.Context, run string) error
}

// Reviewer serves all runs of one store. It is safe for concurrent use.
type Reviewer struct {
	Objects *objects.Client
	History *history.History
	Log     *held.Log
	Forks   *fork.Forks
	Access  *access.Checker
	View    *view.Viewer
	Commits *commit.Committer
	Ledger  Ledger
	Locks   *lock.Tables
}

func checkSelection(run *access.Run, req api.Selection) error {
	if !access.ValidID.MatchString(req.Run) {
		return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("%.70q is not the id of a run", req.Run)}
	}
	return checkPaths(run, req.Paths)
}

func checkPaths(run *access.Run, named []string) error {
	if err := access.CheckCount(len(named), api.MaxChanges, "paths"); err != nil {
		return err
	}
	for _, p := range named {
		if err := run.CheckPath(p); err != nil {
			return err
		}
	}
	return nil
}

// selected returns the changes that run may see at or below any of named, or for no names all of them. It also returns the
// names that had none.
func selected[C interface{ Slot() ledger.Slot }](run *access.Run, changes []C, named []string) (chosen []C, unmatched []string) {
	matched := map[string]bool{}
	for _, p := range named {
		matched[p] = false
	}
	for _, c := range changes {
		if !run.Sees(c.Slot()) {
			continue
		}
		wanted := len(named) == 0
		for p := range paths.Ancestors(c.Slot().Path + "/") {
			if _, asked := matched[p]; asked {
				matched[p] = true
				wanted = true
			}
		}
		if wanted {
			chosen = append(chosen, c)
		}
	}
	return chosen, slices.DeleteFunc(slices.Clone(named), func(p string) bool { return matched[p] })
}
