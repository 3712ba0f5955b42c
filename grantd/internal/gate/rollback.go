package gate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// metaRestores is the version that a rollback has put back. The store may give the same bytes another ETag.
const metaRestores = "grantfs-restores"

// made reports whether a write id is one that the cut gives its changes by default.
func (o *openCut) made(writeID string) bool { return strings.HasPrefix(writeID, o.Run+"."+o.Cut+".") }

// locks are those under which the cut was written.
func (o *openCut) locks() lockSet {
	names := lockSet{}
	for _, p := range o.priors {
		names.addKey(o.Workspace, o.Workspace.Key(p.Path), p.Op != api.OpMkdir)
		if p.Before != nil && !p.Slot().Dir {
			names.add(historyLock(o.Workspace, p.Path, p.Before.Version), false)
		}
	}
	return names
}

// lockKeys locks names once no other cut is half written there. If it gets the locks all the same, nobody is at work on
// that cut, and it is rolled back. own is the caller's cut as an earlier attempt left it, whose keys it locks too.
func (g *Gate) lockKeys(ctx context.Context, run *Run, cut string, names lockSet) (_ context.Context, unlock func(), own *openCut, _ error) {
	for {
		held, unlock, err := g.writes.keys.lock(ctx, names)
		if err != nil {
			return nil, nil, nil, err
		}
		own, rival, err := g.findOpen(held, run, cut, names)
		if err == nil && rival == nil && (own == nil || names.covers(own.locks())) {
			return held, unlock, own, nil
		}
		unlock()
		if err == nil && rival != nil {
			err = g.rollBackIdle(ctx, rival)
		} else if err == nil {
			names = names.with(own.locks())
		}
		if err != nil {
			return nil, nil, nil, err
		}
	}
}

func (g *Gate) findOpen(ctx context.Context, run *Run, cut string, names lockSet) (own, rival *openCut, _ error) {
	cuts, err := g.ledger.CutsAfter(ctx, run.Claims.Workspace, Unended-1)
	for _, c := range cuts {
		open := &openCut{RecentCut: c}
		if open.priors, err = g.priorsOf(ctx, c); err != nil {
			break
		}
		if c.Run == run.ID && c.Cut == cut {
			own = open
		} else if open.writesAny(names) {
			rival = open
		}
	}
	return own, rival, err
}

// writesAny reports whether the cut changes a file that names has, or one in a directory that it has alone.
func (o *openCut) writesAny(names lockSet) bool {
	bucket := o.Workspace.Bucket + "/"
	return len(names) > 0 && slices.ContainsFunc(o.priors, func(p Prior) bool {
		name := bucket + o.Workspace.Key(p.Path)
		if alone, named := names[name]; alone || named && p.Op != api.OpMkdir {
			return true
		}
		for dir := range dirsAbove(name) {
			if names[dir] {
				return true
			}
		}
		return false
	})
}

// RollBackAbandoned rolls back the half-written cuts of runs that have ended or are lost. Their nodes can still send
// them again.
func (g *Gate) RollBackAbandoned(ctx context.Context) error {
	cuts, failures := g.ledger.AbandonedCuts(ctx)
	for _, c := range cuts {
		priors, err := g.priorsOf(ctx, c)
		if open := (&openCut{c, priors}); err == nil && !g.writes.keys.contested(open.locks()) {
			err = g.rollBackIdle(ctx, open)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// rollBackIdle rolls a cut back unless it has ended by the time that its keys are free.
func (g *Gate) rollBackIdle(ctx context.Context, open *openCut) error {
	ctx, unlock, err := g.writes.keys.lock(ctx, open.locks())
	if err != nil {
		return err
	}
	defer unlock()
	cuts, err := g.ledger.CutsAfter(ctx, open.Workspace, Unended-1)
	if err != nil || !slices.Contains(cuts, open.RecentCut) {
		return err
	}
	return g.rollBack(ctx, open)
}

// rollBack puts back what a cut has changed, except where someone else has written since, and ends it. It can be
// repeated, and the cut can be sent again at any point. The caller has locked the keys.
func (g *Gate) rollBack(ctx context.Context, open *openCut) error {
	// A write that an earlier grantd sent just before it died may still land, and would then stay.
	select {
	case <-time.After(time.Until(g.opts.Started.Add(lingering))):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	progress, err := g.ledger.Progress(ctx, open.Run, open.Cut)
	if err != nil {
		return err
	}
	record := &CutRecord{Cut: open.Cut, Progress: Progress{Refusals: progress.Refusals}}
	if err := g.ledger.Record(ctx, open.Run, record); err != nil { // the next attempt must go by the bucket alone
		return err
	}
	reversals, err := g.planRollback(ctx, open)
	if err != nil {
		return err
	}
	done, err := g.revert(ctx, open, reversals)
	for _, r := range done {
		if !r.IsDir() {
			record.Events = append(record.Events, receipt.Event{Kind: receipt.Discarded, Path: r.Path, Version: versionOf(r.After), Reason: receipt.RolledBack})
		}
	}
	fault.Point("commit-rolled-back")
	if err == nil {
		record.Ends = open.ID
		for _, p := range open.priors {
			record.Changed = append(record.Changed, p.Path)
		}
	}
	return errors.Join(err, g.ledger.Record(ctx, open.Run, record))
}

// planRollback returns a reversal for each change of the cut that the bucket shows.
func (g *Gate) planRollback(ctx context.Context, open *openCut) ([]*reversal, error) {
	ws := open.Workspace
	reversals, keys := make([]*reversal, len(open.priors)), make([]string, len(open.priors))
	byKey := map[string]int{}
	for i, p := range open.priors {
		if keys[i] = ws.Key(p.Path); p.Slot().Dir {
			keys[i] += "/"
		}
		byKey[keys[i]] = i
	}
	found, err := g.survey(ctx, ws.Bucket, keys)
	if err != nil {
		return nil, err
	}
	err = inParallel(ctx, keys, func(ctx context.Context, key string) (err error) {
		i, o := byKey[key], found[key]
		if o.Key == key && open.priors[i].Op == api.OpPut && o.Metadata == nil {
			o, err = g.store.Head(ctx, ws.Bucket, key)
		}
		reversals[i] = open.reversalOf(open.priors[i], o, o.Key == key)
		return ignore(err, storage.ErrNotFound)
	})
	if err != nil {
		return nil, err
	}
	reversals = slices.DeleteFunc(reversals, func(r *reversal) bool { return r == nil })
	if err := g.findRestored(ctx, ws, reversals); err != nil {
		return nil, err
	}
	return dueAmong(reversals), nil
}

// reversalOf returns nil unless o, which is the object at the prior's key if there is one, shows the change as made.
func (o *openCut) reversalOf(p Prior, object storage.Object, exists bool) *reversal {
	r := &reversal{Effect: &p.Effect, outcome: api.UndoRestored}
	if p.Before == nil {
		r.outcome = api.UndoRemoved
	}
	switch id := object.Metadata[metaWriteID]; {
	case p.Op == api.OpPut && exists && (o.made(id) || id != "" && id == p.WriteID):
		r.now = recordOf(p.Path, object.ETag, object)
	case p.Op == api.OpMkdir && exists:
		r.now = &index.Record{Path: p.Path, Version: object.ETag, Attr: api.Attr{Mode: api.TypeDir}}
	case (p.Op == api.OpDelete || p.Op == api.OpRmdir) && !exists:
		return r
	default:
		return nil
	}
	r.After = new(r.now.Entry())
	return r
}

// revert carries out reversals, and returns those that it did. One that can never succeed does not stop the others.
func (g *Gate) revert(ctx context.Context, open *openCut, reversals []*reversal) (done []*reversal, _ error) {
	if len(reversals) == 0 {
		return nil, nil
	}
	c, err := g.revertingCommit(open, reversals)
	if err != nil {
		return nil, err
	}
	err = c.writeAndIndex(ctx)
	var left []*reversal
	for i, r := range reversals {
		if c.steps[i].open() {
			left = append(left, r)
		} else {
			done = append(done, r)
		}
	}
	switch {
	case err == nil || api.CodeOf(err) == api.CodeUnavailable || ctx.Err() != nil:
		return done, err
	case len(reversals) == 1:
		slog.Error("a cut that could not be finished has left a change behind", "run", open.Run, "error", err)
		return done, nil
	}
	for half := range slices.Chunk(left, len(reversals)/2) {
		more, err := g.revert(ctx, open, half)
		if done = append(done, more...); err != nil {
			return done, err
		}
	}
	return done, nil
}

// revertingCommit acts on grantd's own authority, because the run's may be what has ended.
func (g *Gate) revertingCommit(open *openCut, reversals []*reversal) (*commit, error) {
	run, err := ownRun(open.Workspace, grant.Scope{Read: []string{"**"}, Write: []string{"/"}})
	if err != nil {
		return nil, fmt.Errorf("cannot roll back a cut of run %s: %w", open.Run, err)
	}
	run.ID = open.Run
	c, err := g.commitOf(run, reversals)
	if err != nil {
		return nil, err
	}
	c.strict, c.reverting = true, true
	return c, nil
}

// ownRun returns a run under a grant that exists only within the gate.
func ownRun(ws grant.Workspace, scope grant.Scope) (*Run, error) {
	now := time.Now()
	claims, _, err := scope.Root(ws, "grantd", "grantd", now)
	if err != nil {
		return nil, err
	}
	rules, err := claims.Rules()
	return &Run{Claims: claims, Rules: rules, Started: now}, err
}
