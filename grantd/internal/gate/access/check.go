// Package access decides what a run may do to its workspace, and logs the decision. It trusts no check made on a node.
package access

import (
	"context"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/pool"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxRefusalEvents bounds the events of one call. The last of them counts the rest.
	maxRefusalEvents = 100
	cachedReads      = 1 << 14
)

// Ledger is what a Checker needs of grantd's database.
type Ledger interface {
	Append(ctx context.Context, run string, events []receipt.Event) error
	Owned(ctx context.Context, run string) ([]api.Source, error)
	Effects(ctx context.Context, run string) ([]ledger.Effect, error)
}

// Request is an action that a run asks for.
type Request struct {
	Action grant.Action
	Path   string
	// Version is the one that is read or changed, if the action concerns one.
	Version string
	// Capture marks a write into the run's own capture directory.
	Capture bool
}

// Read returns the request to read a version.
func Read(src api.Source) Request {
	return Request{Action: grant.Read, Path: src.Path, Version: src.Version}
}

// Checker checks and logs. It is safe for concurrent use.
type Checker struct {
	ledger Ledger
	held   *held.Log
	// appends lets a run's concurrent calls share a transaction of the ledger.
	appends *pool.Pool[string, []receipt.Event, struct{}]
	// logged has the reads that have their event, so that the ranges of a large file make only one.
	logged *lru.Cache[readID, struct{}]
}

type readID struct{ run, path, version string }

// NewChecker returns a checker that works until lifetime ends.
func NewChecker(lifetime context.Context, l Ledger, log *held.Log) *Checker {
	appends := pool.New(lifetime, 1, func(ctx context.Context, run string, calls [][]receipt.Event) (struct{}, error) {
		return struct{}{}, l.Append(ctx, run, slices.Concat(calls...))
	})
	return &Checker{l, log, appends, objects.NewCache[readID, struct{}](cachedReads)}
}

// Check returns for each request its refusal, or nil. It logs refusals, and reads of versions, before it returns, and
// fails if it cannot: nothing is read without a record.
func (c *Checker) Check(ctx context.Context, run *Run, requests []Request) ([]*api.Error, error) {
	refusals := make([]*api.Error, len(requests))
	d := decider{Checker: c, rights: rightsOf(run)}
	var read, refused []receipt.Event
	newReads := map[readID]bool{}
	for i, r := range requests {
		refusals[i] = run.CheckPath(r.Path)
		if refusals[i] == nil && r.Action == grant.Read {
			refusals[i] = run.checkVersion(r.Path, r.Version)
		}
		if refusals[i] != nil {
			continue
		}
		by, decision, err := d.decide(ctx, r)
		if err != nil {
			return nil, err
		}
		event := receipt.Event{Action: r.Action, Path: r.Path, Version: r.Version}
		id := readID{run.ID, r.Path, r.Version}
		switch {
		case !decision.Allowed && len(refused) == maxRefusalEvents:
			refusals[i] = refusal(by, r, decision)
			refused[len(refused)-1].Repeats++
		case !decision.Allowed:
			refusals[i] = refusal(by, r, decision)
			event.Kind, event.Reason, event.Hint = receipt.Refused, decision.Rule.String(), decision.Hint(r.Action, r.Path)
			refused = append(refused, event)
		case r.Action == grant.Read && r.Version != "" && !newReads[id] && !c.logged.Contains(id):
			newReads[id] = true
			event.Kind = receipt.Served
			read = append(read, event)
		}
	}
	if events := slices.Concat(read, refused); len(events) > 0 {
		if _, err := c.appends.Do(ctx, run.ID, events); err != nil {
			return nil, err
		}
	}
	for id := range newReads {
		c.logged.Add(id, struct{}{})
	}
	return refusals, nil
}

// Allow is Check for a call that is refused whole. It returns the first refusal, as api.CodeDenied even for a read.
func (c *Checker) Allow(ctx context.Context, run *Run, requests []Request) error {
	refusals, err := c.Check(ctx, run, requests)
	for _, refused := range refusals {
		if refused == nil {
			continue
		}
		if refused.Code == api.CodeNotFound {
			refused.Code = api.CodeDenied
		}
		return refused
	}
	return err
}

// refusal words a decision. A refused read looks like that of an absent file, whether or not the file exists.
func refusal(by *Run, r Request, d grant.Decision) *api.Error {
	e := &api.Error{Code: api.CodeDenied}
	if r.Action == grant.Read {
		e.Code = api.CodeNotFound
	}
	e.Message, e.Hint = by.Claims.Refusal(r.Action, r.Path, d)
	return e
}

// decider is one call of Check. It asks the ledger and the bucket only if a decision depends on them, and then once.
type decider struct {
	*Checker
	rights []*Rights
	// viewedChanges has the paths that the viewed run holds or has published.
	viewedChanges map[string]bool
}

// decide returns the decision, and the run whose grant made it. A read must be allowed by the viewed run's grant too.
func (d *decider) decide(ctx context.Context, r Request) (by *Run, decision grant.Decision, _ error) {
	run, rights := d.rights[0].Run, d.rights
	if r.Capture {
		return run, run.Rules.CheckCapture(run.ID, r.Path), nil
	}
	if r.Action != grant.Read {
		rights = rights[:1]
	}
	for _, each := range rights {
		by = each.Run
		decision = each.Rules.Check(r.Action, r.Path, false)
		if !decision.Allowed && each.Rules.Check(r.Action, r.Path, true).Allowed {
			if err := each.load(ctx, d.ledger); err != nil {
				return nil, decision, err
			}
			decision = each.Rules.Check(r.Action, r.Path, each.owns(r.Path, r.Version))
		}
		if !decision.Allowed {
			break
		}
	}
	if !decision.Allowed && by != run && r.Version != "" && !run.Replay {
		// A reviewer compares both sides of a change, even where the run that made it could read neither.
		if changed, err := d.changedBy(ctx, by, r.Path); changed || err != nil {
			return run, grant.Decision{Allowed: changed}, err
		}
	}
	return by, decision, nil
}

// changedBy reports whether the viewed run holds or has published a change at path.
func (d *decider) changedBy(ctx context.Context, viewed *Run, path string) (bool, error) {
	if d.viewedChanges == nil {
		state, err := d.held.Load(ctx, viewed.Claims.Workspace, viewed.ID)
		if err != nil {
			return false, err
		}
		effects, err := d.ledger.Effects(ctx, viewed.ID)
		if err != nil {
			return false, err
		}
		d.viewedChanges = map[string]bool{}
		for _, e := range state.Entries {
			d.viewedChanges[e.Path] = true
		}
		for _, e := range effects {
			d.viewedChanges[e.Path] = true
		}
	}
	return d.viewedChanges[path], nil
}
