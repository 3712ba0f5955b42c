package server

import (
	"errors"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/review"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// maxMerged is how many forks one merge can take.
const maxMerged = 1000

// forkAPI lets a run list, compare, merge and remove the forks of its workspace.
type forkAPI struct {
	ledger *ledger.Ledger
	review *review.Reviewer
}

// seesFork reports whether a run may know of a fork: its own, and those made under its grant. The user of a root grant
// sees all the workspace's, since that user could mint a grant for any of them.
func (r *run) seesFork(f *ledger.Fork) bool {
	c := r.claims
	return f.Workspace == c.Workspace && (f.ID() == c.ForkIDs.ID() || madeUnder(f, c) || len(c.Chain) == 0 && r.record.Caller == c.User)
}

func (a *forkAPI) find(c *call, r *run, name string) (*ledger.Fork, error) {
	f, err := a.ledger.ForkNamed(c.ctx, r.claims.Workspace, name)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && !r.seesFork(f) {
		return nil, noSuchFork(r.claims.Workspace, name)
	}
	return f, err
}

func (a *forkAPI) list(c *call, r *run) error {
	forks, err := a.ledger.ForksAround(c.ctx, r.claims.Workspace)
	if err != nil {
		return err
	}
	shown, names := []api.Fork{}, map[string]string{}
	for _, f := range slices.DeleteFunc(forks, func(f ledger.Fork) bool { return !r.seesFork(&f) }) {
		described, err := a.review.Describe(c.ctx, r.gate, &f)
		if err != nil {
			return err
		}
		names[f.ID()], described.Parent = f.Name, names[f.Parent().ID()]
		shown = append(shown, described)
	}
	return c.reply(shown)
}

func (a *forkAPI) changes(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.ForkSelection) ([]api.Effect, error) {
		f, err := a.find(c, r, req.Fork)
		if err != nil {
			return nil, err
		}
		return orEmpty(a.review.ForkChanges(c.ctx, r.gate, f, req.Paths))
	})
}

func (a *forkAPI) merge(c *call, r *run) error {
	return exchange(c, maxRequest, func(req api.MergeRequest) (api.Merged, error) {
		if err := access.CheckCount(len(req.Forks), maxMerged, "forks"); err != nil {
			return api.Merged{}, err
		}
		var forks []*ledger.Fork
		for _, name := range req.Forks {
			f, err := a.find(c, r, name)
			if err != nil {
				return api.Merged{}, err
			}
			forks = append(forks, f)
		}
		return a.review.Merge(c.ctx, r.gate, forks, req)
	})
}

func (a *forkAPI) remove(c *call, r *run) error {
	return exchange(c, maxRequest, func(req api.RemoveForkRequest) (struct{}, error) {
		f, err := a.find(c, r, req.Fork)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, a.review.RemoveFork(c.ctx, r.gate, f, req.Force)
	})
}
