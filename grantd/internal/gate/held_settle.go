package gate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// review is a decision on some of a run's held changes.
type review struct {
	g   *Gate
	run *Run
	api.HeldRequest
	// verb names the decision in messages.
	verb string
	// resuming makes publish an ordinary cut of run, which may be held again.
	resuming bool
	// cut is that cut's id, which is the same in each attempt.
	cut string
	// partial means that the run cannot take over all of the workspace's changes, and so must not publish the others.
	partial bool
	holders []holderID
	entries []*heldEntry
	// shown is entries as clients see them, before the decision.
	shown []api.HeldChange
}

// Apply publishes held changes as one cut of run. If a condition fails it changes nothing. After any other failure it can
// be repeated, from any run.
func (g *Gate) Apply(ctx context.Context, run *Run, req api.HeldRequest) ([]api.HeldChange, error) {
	r := &review{g: g, run: run, HeldRequest: req, verb: "apply"}
	return r.decide(ctx, receipt.Applied, r.chooseAsReviewer, r.publish)
}

// Discard drops held changes.
func (g *Gate) Discard(ctx context.Context, run *Run, req api.HeldRequest) ([]api.HeldChange, error) {
	r := &review{g: g, run: run, HeldRequest: req, verb: "discard"}
	return r.decide(ctx, receipt.Discarded, r.chooseAsReviewer, func(context.Context) (settled []settlement, _ error) {
		for _, e := range r.entries {
			settled = append(settled, settlement{e.Slot(), e.Base})
		}
		return settled, nil
	})
}

// decide selects the changes, checks the caller's authority over each, and strikes from the log those that act settles.
func (r *review) decide(ctx context.Context, kind receipt.Kind, choose func(*heldState) error,
	act func(context.Context) ([]settlement, error),
) ([]api.HeldChange, error) {
	if err := checkSelection(r.run, api.Selection{Run: r.Run, Paths: r.Paths}); err != nil {
		return nil, err
	}
	g, ws := r.g, r.run.Claims.Workspace
	ctx, unlock, err := g.writes.runs.lock(ctx, lockSet{r.Run: true, r.run.ID: true})
	if err != nil {
		return nil, err
	}
	defer unlock()
	state, err := g.loadHeld(ctx, ws, r.Run)
	if err != nil {
		return nil, err
	}
	r.holders = state.holders
	if err := choose(state); api.CodeOf(err) == api.CodeNotFound || err == nil && len(r.entries) == 0 {
		if done, failure := r.recall(ctx, kind); len(done) > 0 || failure != nil {
			return done, failure
		}
		return nil, err
	} else if err != nil {
		return nil, err
	}
	if err := r.authorize(ctx); err != nil {
		return nil, err
	}
	if r.shown, err = g.describeHeld(ctx, ws, r.entries); err != nil {
		return nil, err
	}
	settled, err := act(ctx)
	if err != nil {
		return nil, err
	}
	fault.Point("held-decided")
	if _, err := g.appendHeld(ctx, ws, r.Run, heldSegment{Settled: settled}); err != nil {
		return nil, err
	}
	fault.Point("held-settled")
	return r.shown, r.conclude(context.WithoutCancel(ctx), kind)
}

func (r *review) refuse(cause, hint string) error {
	return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot %s the held changes of run %s: %s", r.verb, r.Run, cause), Hint: hint}
}

func (r *review) refuseUncovered() error {
	return r.refuse("the caller's grant does not cover all of them",
		"use a grant that reads and writes more (the output area takes a --read of its own), or apply or discard by path")
}

// chooseAsReviewer keeps an agent from being its own reviewer, under any name or through a grant that it handed on.
func (r *review) chooseAsReviewer(state *heldState) error {
	const hint = "have someone else do it, under a grant of their own"
	c := r.run.Claims
	for _, h := range state.holders {
		if h.gave(c) {
			return r.refuse("the caller's grant is that run's, or was delegated from it", hint)
		}
		if h.isAgent(c.Agent, c.User) {
			return r.refuse(fmt.Sprintf("%q made them", h.Agent), hint)
		}
	}
	if c.Mode != grant.Direct {
		return r.refuse(fmt.Sprintf("grant %s is not in direct mode", c.ShortID()), "mint with --mode direct")
	}
	return r.choose(state)
}

// choose sets the entries. Asking for all means all, so that a caller who sees only some does not publish half a change
// unawares.
func (r *review) choose(state *heldState) error {
	asked, unmatched := named(r.run, state.entries, r.Paths)
	if len(unmatched) > 0 {
		return &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf("run %s has no held change at %q", r.Run, unmatched[0])}
	}
	chosen := map[*heldEntry]bool{}
	for _, e := range asked {
		chosen[e] = true
	}
	// A directory's attributes go with the last held change below it.
	hasChosen, hasOther := map[string]bool{}, map[string]bool{}
	for _, e := range state.entries {
		if e.Implicit() {
			continue
		}
		above := hasChosen
		if !chosen[e] {
			if above = hasOther; len(r.Paths) == 0 {
				return r.refuseUncovered()
			}
		}
		for dir := range dirsAbove(e.Path) {
			above[dir] = true
		}
	}
	for _, e := range state.entries {
		along := e.Implicit() && (chosen[e] || hasChosen[e.Path] && !hasOther[e.Path]) && r.mayWrite(e)
		if along || chosen[e] && !e.Implicit() {
			r.entries = append(r.entries, e)
		}
	}
	return nil
}

// asCapture reports whether the entry lies in the holder's capture directory, and the caller has the same output area.
func (r *review) asCapture(e *heldEntry) bool {
	return strings.HasPrefix(e.Path+"/", e.Capture+"/"+r.Run+"/") && r.run.Rules.CheckCapture(r.Run, e.Path).Allowed
}

func (r *review) mayWrite(e *heldEntry) bool {
	return r.asCapture(e) || r.run.Rules.Check(grant.Write, e.Path, false).Allowed && !r.run.Rules.Scratch(e.Path)
}

func (r *review) authorize(ctx context.Context) error {
	var accesses []access
	for _, e := range r.entries {
		if s := (step{Change: e.asChange()}); !r.asCapture(e) {
			accesses = append(accesses, s.accesses()...)
		}
	}
	return r.g.allow(ctx, r.run, accesses)
}

// asChange returns the change that publishes the entry.
func (e *heldEntry) asChange() api.Change {
	if e.Op != api.OpPut {
		return api.Change{Op: e.Op, Path: e.Path, Base: e.Expect, Attr: e.Attr, Empty: e.Empty}
	}
	c := putFrom(e.change().Entry, e.Expect)
	c.ContentType = e.ContentType
	return c
}

// refuseIncomplete keeps zeros from standing in for lost bytes, even under force.
func (r *review) refuseIncomplete() error {
	lost := slices.DeleteFunc(slices.Clone(r.entries), func(e *heldEntry) bool { return !e.Lost })
	if len(lost) == 0 {
		return nil
	}
	message := fmt.Sprintf("cannot apply %q: %s", lost[0].Path, lost[0].Reason)
	if len(lost) > 1 {
		message += fmt.Sprintf(" (%d held files are incomplete)", len(lost))
	}
	return &api.Error{
		Code: api.CodeConflict, Message: message,
		Hint: fmt.Sprintf("`grantfs ws export --run %s DIR` saves what is left; then discard the incomplete files, or apply the others by path", r.Run),
	}
}

// publish commits the entries. Their write ids come from the held changes, so that a repeat knows its own work.
func (r *review) publish(ctx context.Context) ([]settlement, error) {
	if err := r.refuseIncomplete(); err != nil {
		return nil, err
	}
	current := map[string]string{}
	for _, shown := range r.shown {
		if shown.Current != nil {
			current[shown.Path] = shown.Current.Version
		}
	}
	cut := &api.Cut{ID: cmp.Or(r.cut, api.NewID())}
	for _, e := range r.entries {
		change := e.asChange()
		if change.Synced = e.Synced; r.resuming && e.Unready { // only a person can say that it is whole
			change.Hold = e.Reason
		}
		if r.Force {
			change.Base = current[e.Path]
		}
		cut.Changes = append(cut.Changes, change)
	}
	c, err := r.g.newCommit(r.run, cut, strings.NewReader(""))
	if err != nil {
		return nil, err
	}
	mark := resumedMark
	if c.holder, c.authors = r.Run, r.holders; !r.resuming {
		mark = ".applied"
		c.insist("use --force to apply over a newer version, or discard the change")
	}
	if r.partial {
		c.hold(reasonDepends)
	}
	for i, e := range r.entries {
		s := c.steps[i]
		if s.id, s.origin.SHA256 = strings.TrimSuffix(e.ID, resumedMark)+mark, e.SHA256; r.asCapture(e) {
			s.capture = e.Capture
		}
	}
	if err := c.refuseScratch(); err != nil {
		return nil, err
	}
	if _, err := c.recall(ctx); err != nil {
		return nil, err
	}
	if err := c.carryOut(ctx); err != nil {
		return nil, err
	}
	settled := make([]settlement, len(r.entries))
	for i, e := range r.entries {
		settled[i] = settlement{e.Slot(), c.steps[i].result.Version}
	}
	return settled, nil
}

// conclude notes the decision in the holder's log, if the ledger still has that run, and frees the space.
func (r *review) conclude(ctx context.Context, kind receipt.Kind) error {
	g := r.g
	standing, err := g.ledger.Standing(ctx, r.Run)
	if err != nil {
		return err
	}
	if !standing.Open {
		logLeftover(g.tidyHeld(ctx, r.run.Claims.Workspace, r.Run))
	}
	var events []receipt.Event
	for _, e := range r.entries {
		if e.logged {
			events = append(events, receipt.Event{
				Kind: kind, Path: e.Path, Dir: e.Slot().Dir, Version: e.Version, SHA256: e.SHA256, Size: e.Size,
				Reason: r.signature(),
			})
		}
	}
	if !standing.Known || len(events) == 0 {
		return nil
	}
	return g.ledger.Append(ctx, r.Run, events)
}

func (r *review) signature() string {
	return fmt.Sprintf("by %s in run %s", r.run.Claims.User, r.run.ID)
}

// recall returns the files that this very run has already settled so, for a request whose first reply was lost.
func (r *review) recall(ctx context.Context, kind receipt.Kind) (done []api.HeldChange, _ error) {
	var entries []*heldEntry
	signature := r.signature()
	err := r.g.ledger.Events(ctx, r.Run, func(e receipt.Event) error {
		if e.Kind == kind && e.Reason == signature && !e.Dir {
			entry := &heldEntry{Op: api.OpPut, Path: e.Path, Version: e.Version, Size: e.Size, SHA256: e.SHA256}
			if entries = append(entries, entry); e.Version == "" {
				entry.Op = api.OpDelete
			}
		}
		return nil
	})
	entries, unmatched := named(r.run, entries, r.Paths)
	if err != nil || len(unmatched) > 0 {
		return nil, err
	}
	for _, e := range entries {
		done = append(done, e.change())
	}
	return done, nil
}
