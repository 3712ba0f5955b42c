package review

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Apply publishes held changes as one cut of run. If a condition fails it changes nothing. After any other failure it can be
// repeated, from any run.
func (r *Reviewer) Apply(ctx context.Context, run *access.Run, req api.HeldRequest) ([]api.HeldChange, error) {
	d := decision{r, run, req.Run, req.Paths, receipt.Applied, "apply"}
	return d.carryOut(ctx, d.chooseAsReviewer, func(ctx context.Context, c choice) ([]held.Resolution, error) {
		if err := refuseIncomplete(req.Run, c.chosen); err != nil {
			return nil, err
		}
		cut := d.request(c, commit.ModePublish, api.NewID(), ".applied")
		cut.Hint = "use --force to apply over a newer version, or discard the change"
		if req.Force {
			current := map[string]string{}
			for _, shown := range c.shown {
				if shown.Current != nil {
					current[shown.Path] = shown.Current.Version
				}
			}
			for i, change := range cut.Changes {
				cut.Changes[i].Base = current[change.Path]
			}
		}
		return d.commit(ctx, c, cut)
	})
}

// Discard drops held changes.
func (r *Reviewer) Discard(ctx context.Context, run *access.Run, req api.HeldRequest) ([]api.HeldChange, error) {
	d := decision{r, run, req.Run, req.Paths, receipt.Discarded, "discard"}
	return d.carryOut(ctx, d.chooseAsReviewer, func(_ context.Context, c choice) (resolved []held.Resolution, _ error) {
		for _, e := range c.chosen {
			resolved = append(resolved, held.Resolution{Slot: e.Slot(), Expect: e.Base})
		}
		return resolved, nil
	})
}

// chooseAsReviewer keeps an agent from being its own reviewer, under any name or through a grant that it handed on.
func (d decision) chooseAsReviewer(state *held.State) ([]*held.Entry, error) {
	const hint = "have someone else do it, under a grant of their own"
	c := d.run.Claims
	for _, author := range state.Authors {
		if author.Gave(c) {
			return nil, d.refuse("the caller's grant is that run's, or was delegated from it", hint)
		}
		if author.IsAgent(c.Agent, c.User) {
			return nil, d.refuse(fmt.Sprintf("%q made them", author.Agent), hint)
		}
	}
	if c.Mode != grant.Direct {
		return nil, d.refuse(fmt.Sprintf("grant %s is not in direct mode", c.ShortID()), "mint with --mode direct")
	}
	return d.choose(state.Entries)
}

// refuseIncomplete keeps zeros from standing in for lost bytes, even under force.
func refuseIncomplete(holder string, entries []*held.Entry) error {
	incomplete := slices.DeleteFunc(slices.Clone(entries), func(e *held.Entry) bool { return !e.Incomplete })
	if len(incomplete) == 0 {
		return nil
	}
	message := fmt.Sprintf("cannot apply %q: %s", incomplete[0].Path, incomplete[0].Reason)
	if len(incomplete) > 1 {
		message += fmt.Sprintf(" (%d held files are incomplete)", len(incomplete))
	}
	return &api.Error{
		Code: api.CodeConflict, Message: message,
		Hint: fmt.Sprintf("`grantfs ws export --run %s DIR` saves what is left; then discard the incomplete files, or apply the others by path", holder),
	}
}
