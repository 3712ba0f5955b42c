package review

import (
	"context"
	"fmt"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// decision is what run decides about some of holder's held changes.
type decision struct {
	*Reviewer
	run    *access.Run
	holder string
	paths  []string
	// kind is that of the events, and verb names the decision in messages.
	kind receipt.Kind
	verb string
}

// choice is the held changes that a decision concerns.
type choice struct {
	*held.State
	chosen []*held.Entry
	// shown is chosen as clients see them, before the decision.
	shown []api.HeldChange
}

// carryOut chooses the changes, checks the run's authority over each, acts, and strikes from the log what act has resolved.
func (d decision) carryOut(ctx context.Context, choose func(*held.State) ([]*held.Entry, error),
	act func(context.Context, choice) ([]held.Resolution, error),
) ([]api.HeldChange, error) {
	if err := checkSelection(d.run, api.Selection{Run: d.holder, Paths: d.paths}); err != nil {
		return nil, err
	}
	ws := d.run.Claims.Workspace
	ctx, unlock, err := d.Locks.Runs.Lock(ctx, lock.Set{d.holder: true, d.run.ID: true})
	if err != nil {
		return nil, err
	}
	defer unlock()
	state, err := d.Log.Load(ctx, ws, d.holder)
	if err == nil && len(state.Entries) == 0 {
		err = d.Ledger.HoldsNothing(ctx, ws, d.holder)
	}
	if err != nil {
		return nil, err
	}
	chosen, err := choose(state)
	if api.CodeOf(err) == api.CodeNotFound || err == nil && len(chosen) == 0 {
		if done, failure := d.madeBefore(ctx); len(done) > 0 || failure != nil {
			return done, failure
		}
	}
	if err != nil || len(chosen) == 0 {
		return nil, err
	}
	if err := d.authorize(ctx, chosen); err != nil {
		return nil, err
	}
	shown, err := d.describe(ctx, d.run, chosen)
	if err != nil {
		return nil, err
	}
	resolved, err := act(ctx, choice{state, chosen, shown})
	if err != nil {
		return nil, err
	}
	fault.Point("held-decided")
	if _, err := d.Log.Append(ctx, ws, d.holder, held.Segment{Resolved: resolved}); err != nil {
		return nil, err
	}
	fault.Point("held-settled")
	return shown, d.record(context.WithoutCancel(ctx), chosen)
}

func (d decision) refuse(cause, hint string) error {
	return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot %s the held changes of run %s: %s", d.verb, d.holder, cause), Hint: hint}
}

func (d decision) refuseUncovered() error {
	return d.refuse("the caller's grant does not cover all of them",
		"use a grant that reads and writes more (the output area takes a --read of its own), or apply or discard by path")
}

// choose returns those of entries that the decision names. Asking for all means all, so that a caller who sees only some
// does not publish half a change unawares.
func (d decision) choose(entries []*held.Entry) ([]*held.Entry, error) {
	asked, unmatched := selected(d.run, entries, d.paths)
	if len(unmatched) > 0 {
		return nil, &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf("run %s has no held change at %q", d.holder, unmatched[0])}
	}
	isAsked := map[*held.Entry]bool{}
	for _, e := range asked {
		isAsked[e] = true
	}
	// A directory's attributes go with the last held change below it.
	hasAsked, hasOther := map[string]bool{}, map[string]bool{}
	for _, e := range entries {
		if e.Implicit() {
			continue
		}
		if !isAsked[e] && len(d.paths) == 0 {
			return nil, d.refuseUncovered()
		}
		for dir := range paths.Ancestors(e.Path) {
			hasAsked[dir] = hasAsked[dir] || isAsked[e]
			hasOther[dir] = hasOther[dir] || !isAsked[e]
		}
	}
	var chosen []*held.Entry
	for _, e := range entries {
		along := e.Implicit() && (isAsked[e] || hasAsked[e.Path] && !hasOther[e.Path]) && d.mayWrite(e)
		if along || isAsked[e] && !e.Implicit() {
			chosen = append(chosen, e)
		}
	}
	return chosen, nil
}

// isCapture reports whether the entry lies in the holder's capture directory, and the run has the same output area.
func (d decision) isCapture(e *held.Entry) bool {
	return strings.HasPrefix(e.Path+"/", e.CaptureDir+"/"+d.holder+"/") && d.run.Rules.CheckCapture(d.holder, e.Path).Allowed
}

func (d decision) mayWrite(e *held.Entry) bool { return d.isCapture(e) || d.run.Publishes(e.Path) }

func (d decision) authorize(ctx context.Context, entries []*held.Entry) error {
	var needs []access.Request
	for _, e := range entries {
		if !d.isCapture(e) {
			needs = append(needs, commit.Needs(commit.FromHeld(e))...)
		}
	}
	return d.Access.Allow(ctx, d.run, needs)
}

// record notes the decision in the holder's events, if the ledger still has that run, and frees the space.
func (d decision) record(ctx context.Context, entries []*held.Entry) error {
	standing, err := d.Ledger.Standing(ctx, d.holder)
	if err != nil {
		return err
	}
	if !standing.Open {
		objects.LogCleanup(d.History.PruneHeld(ctx, d.run.Claims.Workspace, d.holder))
	}
	var events []receipt.Event
	for _, e := range entries {
		if e.Logged {
			events = append(events, receipt.Event{
				Kind: d.kind, Path: e.Path, Dir: e.Slot().Dir, Version: e.Version, SHA256: e.SHA256, Size: e.Size, Reason: d.madeBy(),
			})
		}
	}
	if !standing.Known || len(events) == 0 {
		return nil
	}
	return d.Ledger.Append(ctx, d.holder, events)
}

func (d decision) madeBy() string { return fmt.Sprintf("by %s in run %s", d.run.Claims.User, d.run.ID) }

// madeBefore returns the files about which this very run has already decided so, for a request whose first reply was lost.
func (d decision) madeBefore(ctx context.Context) (done []api.HeldChange, _ error) {
	var entries []*held.Entry
	madeBy := d.madeBy()
	err := d.Ledger.Events(ctx, d.holder, func(e receipt.Event) error {
		if e.Kind == d.kind && e.Reason == madeBy && !e.Dir {
			op := api.OpPut
			if e.Version == "" {
				op = api.OpDelete
			}
			entries = append(entries, &held.Entry{Op: op, Path: e.Path, Version: e.Version, Size: e.Size, SHA256: e.SHA256})
		}
		return nil
	})
	entries, unmatched := selected(d.run, entries, d.paths)
	if err != nil || len(unmatched) > 0 {
		return nil, err
	}
	for _, e := range entries {
		done = append(done, e.Shown())
	}
	return done, nil
}

// request returns the cut that carries the chosen changes over to the run. Their write ids follow from those that they were
// held under, with suffix, so that a repeat knows its own work.
func (d decision) request(c choice, mode commit.Mode, id, suffix string) commit.Request {
	req := commit.Request{Run: d.run, Mode: mode, ID: id, Holder: d.holder, Authors: c.Authors}
	for _, e := range c.chosen {
		change := commit.Change{
			Change: commit.FromHeld(e), WriteID: strings.TrimSuffix(e.WriteID, held.ResumedSuffix) + suffix, StoredSHA256: e.SHA256,
		}
		change.Synced = e.Synced
		if d.isCapture(e) {
			change.CaptureDir = e.CaptureDir
		}
		req.Changes = append(req.Changes, change)
	}
	return req
}

// commit carries out a request for the chosen changes, and so resolves them.
func (d decision) commit(ctx context.Context, c choice, req commit.Request) ([]held.Resolution, error) {
	results, err := d.Commits.Do(ctx, req)
	if err != nil {
		return nil, err
	}
	resolved := make([]held.Resolution, len(c.chosen))
	for i, e := range c.chosen {
		resolved[i] = held.Resolution{Slot: e.Slot(), Expect: results[i].Version}
	}
	return resolved, nil
}
