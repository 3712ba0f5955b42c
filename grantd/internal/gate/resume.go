package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// resumedMark ends the write ids of the changes that a run took over.
const resumedMark = ".resumed"

// AdmitResume refuses a run, which has yet to start, that could not take over what old holds, or by which an agent would
// publish its own held changes. caller is who starts it.
func (g *Gate) AdmitResume(ctx context.Context, run, old *Run, caller string) error {
	state, err := g.loadHeld(ctx, run.Claims.Workspace, old.ID)
	if err != nil {
		return err
	}
	r := g.takeover(run, old)
	if err := r.chooseWorkspace(state); err != nil || len(r.entries) == 0 {
		return err
	}
	switch c := run.Claims; {
	case slices.ContainsFunc(r.entries, func(e *heldEntry) bool { return !r.mayWrite(e) }):
		return r.refuseUncovered()
	case c.Mode != grant.Direct:
	case old.Claims.Mode == grant.Review:
		return r.refuse("they are held for review, and a grant in direct mode would publish them", "resume in review mode, or apply them first")
	default:
		return r.refuseAuthors(state.holders, caller)
	}
	return nil
}

// refuseAuthors lets the same agent go on only if someone else has given it a fresh grant, and starts it.
func (r *review) refuseAuthors(holders []holderID, caller string) error {
	for _, h := range holders {
		if h.gave(r.run.Claims) {
			return r.refuse("the grant is that run's, or was delegated from it", "resume under a fresh grant")
		}
		if h.isAgent(r.run.Claims.User, caller) {
			return r.refuse(fmt.Sprintf("%q made them", h.Agent), "have someone else resume the run, or resume in review mode")
		}
	}
	return nil
}

// Resume makes what old holds in the workspace the first cut of run, which publishes it or holds it as any other. It can
// be repeated.
func (g *Gate) Resume(ctx context.Context, run, old *Run) error {
	cut := api.NewID()
	for {
		r := g.takeover(run, old)
		r.cut = cut
		_, err := r.decide(ctx, receipt.Resumed, r.chooseWorkspace, r.publish)
		if !errors.Is(err, errResend) { // after which the run holds
			return err
		}
	}
}

func (g *Gate) takeover(run, old *Run) *review {
	return &review{g: g, run: run, HeldRequest: api.HeldRequest{Run: old.ID}, verb: "take over", resuming: true}
}

// chooseWorkspace leaves with the holder what it captured, and what is incomplete.
func (r *review) chooseWorkspace(state *heldState) error {
	stays := func(e *heldEntry) bool { return e.Capture != "" || e.Lost }
	r.partial = slices.ContainsFunc(state.entries, func(e *heldEntry) bool { return e.Lost && e.Capture == "" })
	return r.choose(&heldState{entries: slices.DeleteFunc(slices.Clone(state.entries), stays)})
}
