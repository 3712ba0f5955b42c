package review

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func (r *Reviewer) takeover(run, old *access.Run) decision {
	return decision{Reviewer: r, run: run, holder: old.ID, kind: receipt.Resumed, verb: "take over"}
}

// chooseResumable leaves with the holder what it captured, and what is incomplete.
func (d decision) chooseResumable(state *held.State) ([]*held.Entry, error) {
	return d.choose(slices.DeleteFunc(slices.Clone(state.Entries), func(e *held.Entry) bool { return e.CaptureDir != "" || e.Incomplete }))
}

// AdmitResume refuses a run, which has yet to start, that could not take over what old holds, or by which an agent would
// publish its own held changes. caller is who starts it.
func (r *Reviewer) AdmitResume(ctx context.Context, run, old *access.Run, caller string) error {
	state, err := r.Log.Load(ctx, run.Claims.Workspace, old.ID)
	if err != nil {
		return err
	}
	d := r.takeover(run, old)
	chosen, err := d.chooseResumable(state)
	switch {
	case err != nil || len(chosen) == 0:
		return err
	case slices.ContainsFunc(chosen, func(e *held.Entry) bool { return !d.mayWrite(e) }):
		return d.refuseUncovered()
	case run.Claims.Mode != grant.Direct:
		return nil
	case old.Claims.Mode == grant.Review:
		return d.refuse("they are held for review, and a grant in direct mode would publish them", "resume in review mode, or apply them first")
	}
	// The same agent goes on only if someone else has given it a fresh grant, and starts it.
	for _, author := range state.Authors {
		if author.Gave(run.Claims) {
			return d.refuse("the grant is that run's, or was delegated from it", "resume under a fresh grant")
		}
		if author.IsAgent(run.Claims.User, caller) {
			return d.refuse(fmt.Sprintf("%q made them", author.Agent), "have someone else resume the run, or resume in review mode")
		}
	}
	return nil
}

// Resume makes what old holds in the workspace the first cut of run, which publishes it or holds it as any other. It can be
// repeated.
func (r *Reviewer) Resume(ctx context.Context, run, old *access.Run) error {
	d, id := r.takeover(run, old), api.NewID()
	act := func(ctx context.Context, c choice) ([]held.Resolution, error) {
		cut := d.request(c, commit.ModeCut, id, held.ResumedSuffix)
		cut.Partial = slices.ContainsFunc(c.Entries, func(e *held.Entry) bool { return e.Incomplete && e.CaptureDir == "" })
		for i, e := range c.chosen {
			if e.Unready { // only a person can say that it is whole
				cut.Changes[i].Hold = e.Reason
			}
		}
		return d.commit(ctx, c, cut)
	}
	for {
		if _, err := d.carryOut(ctx, d.chooseResumable, act); !errors.Is(err, commit.ErrResend) {
			return err
		}
	}
}
