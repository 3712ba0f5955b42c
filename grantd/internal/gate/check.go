package gate

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	maxRefusalEvents = 100 // for one call; the last counts the rest
	rememberedReads  = 1 << 14
)

// access is an action that a run asks for.
type access struct {
	Action grant.Action
	Path   string
	// Version is the one that is read or changed, if the action concerns one.
	Version string
	// Capture marks a write into the run's own capture directory.
	Capture bool
}

// readID is a read that has its event, so that the ranges of a large file make only one.
type readID struct{ run, path, version string }

// check decides each access, and returns for each its refusal or nil. It logs refusals, and reads of versions, before
// it returns, and fails if it cannot: nothing is read off the record.
func (g *Gate) check(ctx context.Context, run *Run, accesses []access) ([]*api.Error, error) {
	refusals := make([]*api.Error, len(accesses))
	eyes := eyesOf(run)
	var read, refused []receipt.Event
	fresh := map[readID]bool{}
	for i, a := range accesses {
		if refusals[i] = checkPath(run, a.Path); refusals[i] != nil {
			continue
		}
		judge, d, err := g.decide(ctx, eyes, a)
		if err != nil {
			return nil, err
		}
		event := receipt.Event{Action: a.Action, Path: a.Path, Version: a.Version}
		id := readID{run.ID, a.Path, a.Version}
		switch {
		case !d.Allowed && len(refused) == maxRefusalEvents:
			refusals[i] = refusal(judge, a, d)
			refused[len(refused)-1].Repeats++
		case !d.Allowed:
			refusals[i] = refusal(judge, a, d)
			event.Kind, event.Reason, event.Hint = receipt.Refused, d.Rule.String(), d.Hint(a.Action, a.Path)
			refused = append(refused, event)
		case a.Action == grant.Read && a.Version != "" && !fresh[id] && !g.reads.Contains(id):
			fresh[id], event.Kind = true, receipt.Served
			read = append(read, event)
		}
	}
	if events := slices.Concat(read, refused); len(events) > 0 {
		if _, err := g.logging.Do(ctx, run.ID, events); err != nil {
			return nil, err
		}
	}
	for id := range fresh {
		g.reads.Add(id, struct{}{})
	}
	return refusals, nil
}

// decide returns the decision, and the run whose grant made it. A read needs every eye; a write only the run's own.
func (g *Gate) decide(ctx context.Context, eyes []*eye, a access) (judge *Run, d grant.Decision, err error) {
	if a.Capture {
		return eyes[0].Run, eyes[0].Rules.CheckCapture(eyes[0].ID, a.Path), nil
	}
	if a.Action != grant.Read {
		eyes = eyes[:1]
	}
	for _, e := range eyes {
		judge, d = e.Run, e.Rules.Check(a.Action, a.Path, false)
		if !d.Allowed && e.Rules.Check(a.Action, a.Path, true).Allowed {
			if err := e.open(ctx, g.ledger); err != nil {
				return nil, d, err
			}
			d = e.Rules.Check(a.Action, a.Path, e.owns(a.Path, a.Version))
		}
		if !d.Allowed {
			break
		}
	}
	if !d.Allowed && judge != eyes[0].Run && a.Version != "" && !eyes[0].Replay {
		// A reviewer compares both sides of a change, even where the run that made it could read neither.
		if changed, err := g.changed(ctx, eyes[1], a.Path); changed || err != nil {
			return eyes[0].Run, grant.Decision{Allowed: changed}, err
		}
	}
	return judge, d, nil
}

// changed reports whether the eye's run holds or has published a change at path. It loads those changes once.
func (g *Gate) changed(ctx context.Context, e *eye, path string) (bool, error) {
	if e.changedPaths == nil {
		state, err := g.loadHeld(ctx, e.Claims.Workspace, e.ID)
		if err != nil {
			return false, err
		}
		effects, err := g.ledger.Effects(ctx, e.ID)
		if err != nil {
			return false, err
		}
		e.changedPaths = map[string]bool{}
		for _, held := range state.entries {
			e.changedPaths[held.Path] = true
		}
		for _, published := range effects {
			e.changedPaths[published.Path] = true
		}
	}
	return e.changedPaths[path], nil
}

// refusal words a decision. A refused read looks like that of an absent file, whether or not the file exists.
func refusal(judge *Run, a access, d grant.Decision) *api.Error {
	e := &api.Error{Code: api.CodeDenied}
	if a.Action == grant.Read {
		e.Code = api.CodeNotFound
	}
	e.Message, e.Hint = judge.Claims.Refusal(a.Action, a.Path, d)
	return e
}

// checkPath refuses a path that a store might take for another, as some do with ".." and "//".
func checkPath(run *Run, path string) *api.Error {
	if err := run.Claims.Workspace.CheckPath(path); err != nil {
		return &api.Error{Code: api.CodeInvalid, Message: err.Error(), Hint: "give a clean path, relative to the workspace"}
	}
	return nil
}

// checkCount refuses a request that is past one of the API's limits.
func checkCount(n, limit int, things string) error {
	if n <= limit {
		return nil
	}
	return &api.Error{
		Code:    api.CodeInvalid,
		Message: fmt.Sprintf("the request has %d %s, and the limit is %d", n, things, limit),
		Hint:    "ask for less at a time",
	}
}
