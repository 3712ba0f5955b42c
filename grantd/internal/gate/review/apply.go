package review

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/merge"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Apply publishes held changes as one cut of run, merged with what others have changed since. If they conflict it changes
// nothing. After any other failure it can be repeated, from any run.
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
		if !req.Force && slices.ContainsFunc(c.chosen, func(e *held.Entry) bool { return held.IsRunVersion(e.Expect) }) {
			return d.mergeChosen(ctx, c, cut)
		}
		resolved, err := d.commit(ctx, c, cut)
		if api.CodeOf(err) == api.CodeConflict && !req.Force {
			return d.mergeChosen(ctx, c, cut)
		}
		return resolved, err
	})
}

// Discard drops held changes.
func (r *Reviewer) Discard(ctx context.Context, run *access.Run, req api.HeldRequest) ([]api.HeldChange, error) {
	d := decision{r, run, req.Run, req.Paths, receipt.Discarded, "discard"}
	return d.carryOut(ctx, d.chooseAsReviewer, func(_ context.Context, c choice) ([]held.Resolution, error) {
		return discarding(c.chosen), nil
	})
}

func discarding(entries []*held.Entry) (resolved []held.Resolution) {
	for _, e := range entries {
		resolved = append(resolved, held.Resolution{Slot: e.Slot(), Expect: e.Base})
	}
	return resolved
}

func (d decision) chooseAsReviewer(state *held.State) ([]*held.Entry, error) {
	if cause, hint := whyNoReviewer(d.run.Claims, state.Authors); cause != "" {
		return nil, d.refuse(cause, hint)
	}
	return d.choose(state.Entries)
}

// whyNoReviewer keeps an agent from being its own reviewer, under any name or through a grant that it handed on. It returns
// no cause if c may decide about what authors have made.
func whyNoReviewer(c *grant.Claims, authors []held.Author) (cause, hint string) {
	hint = "have someone else do it, under a grant of their own"
	for _, author := range authors {
		if author.Gave(c) {
			return "the caller's grant is the one that made the changes, or was delegated from it", hint
		}
		if author.IsAgent(c.Agent, c.User) {
			return fmt.Sprintf("%q made them", author.Agent), hint
		}
	}
	if c.Mode != grant.Direct {
		return fmt.Sprintf("grant %s is not in direct mode", c.ShortID()), "mint with --mode direct"
	}
	return "", ""
}

// mergeChosen publishes the chosen changes by merging them with what others have changed since. plain is the cut that would
// publish them as they are.
func (d decision) mergeChosen(ctx context.Context, c choice, plain commit.Request) ([]held.Resolution, error) {
	side := merge.Side{Name: "run " + d.holder[:min(len(d.holder), 8)]}
	cut := plain
	cut.Changes = nil
	resolved := make([]held.Resolution, len(c.chosen))
	bases, err := d.bases(ctx, d.run, d.holder, c.chosen)
	if err != nil {
		return nil, err
	}
	for i, e := range c.chosen {
		// What the run goes on to write lacks the others' lines, so it has to be merged again.
		resolved[i] = held.Resolution{Slot: e.Slot(), Expect: e.Expect}
		change := fork.Change{Slot: e.Slot(), Before: bases[e]}
		if e.Op == api.OpPut || e.Op == api.OpMkdir {
			change.After = fork.RecordOf(new(e.Stored()), e.SHA256)
		}
		if held.IsRunVersion(e.Expect) { // the workspace never had it
			plain.Changes[i].Base = ""
		}
		if e.CaptureDir != "" || e.Expect != "" && bases[e] == nil { // with no base, only the condition can decide
			cut.Changes = append(cut.Changes, plain.Changes[i])
		} else {
			side.Changes = append(side.Changes, change)
		}
	}
	merged, err := target{d.Reviewer, d.run, d.holder, d.gainedSince}.merge(ctx, []merge.Side{side}, merge.Options{}, cut)
	if err != nil || merged.Done {
		return resolved, err
	}
	first := merged.Conflicts[0]
	message := fmt.Sprintf("cannot apply %q: conflict: someone else changed this file after the run saw it, and %s", first.Path, first.Detail())
	if slices.ContainsFunc(c.chosen, func(e *held.Entry) bool { return e.Path == first.Path && e.OnSibling }) {
		message = fmt.Sprintf("cannot apply %q: it builds on what an earlier run under the same grant holds, and %s", first.Path, first.Detail())
		plain.Hint = "apply that run first, or " + plain.Hint
	}
	if n := len(merged.Conflicts); n > 1 {
		message += fmt.Sprintf(" (%d files are in conflict)", n)
	}
	return nil, &api.Error{Code: api.CodeConflict, Message: message, Hint: plain.Hint}
}

// gainedSince returns the files that have been made since the holder began, if the deciding run views it.
func (d decision) gainedSince(ctx context.Context) ([]string, error) {
	if d.run.View == nil {
		return nil, nil
	}
	ws := d.run.Claims.Workspace
	effects, err := d.Ledger.EffectsSince(ctx, ws, d.run.Fork.ID(), d.run.View.Started)
	return fork.Created(ws, []ledger.EffectBatch{{Workspace: ws, Effects: effects}}), err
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
