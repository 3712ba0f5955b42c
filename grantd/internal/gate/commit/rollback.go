package commit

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
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// RollBackAbandoned rolls back the half-written cuts of runs that have ended or are lost. Their nodes can still send them
// again.
func (c *Committer) RollBackAbandoned(ctx context.Context) error {
	abandoned, failures := c.Ledger.AbandonedCuts(ctx)
	for _, recent := range abandoned {
		cut, err := c.History.LoadCut(ctx, recent)
		if err == nil && !c.Locks.Keys.Contended(locksOf(cut)) {
			err = c.rollBackIdle(ctx, cut)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// rollBackIdle rolls a cut back unless it has ended by the time that its keys are free.
func (c *Committer) rollBackIdle(ctx context.Context, cut *history.Cut) error {
	ctx, unlock, err := c.Locks.Keys.Lock(ctx, locksOf(cut))
	if err != nil {
		return err
	}
	defer unlock()
	unended, err := c.History.UnendedCuts(ctx, cut.Workspace)
	if !slices.ContainsFunc(unended, func(other *history.Cut) bool { return other.ID == cut.ID }) {
		return err
	}
	return c.rollBack(ctx, cut)
}

// rollBack puts back what a cut has changed, except where someone else has written since, and ends it. It can be repeated,
// and the cut can be sent again at any point. The caller has locked the keys.
func (c *Committer) rollBack(ctx context.Context, cut *history.Cut) error {
	// A write that an earlier grantd sent just before it died may still land, and would then stay.
	select {
	case <-time.After(time.Until(c.Started.Add(lock.Linger))):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	progress, err := c.Ledger.Progress(ctx, cut.Run, cut.Cut)
	if err != nil {
		return err
	}
	// The results are forgotten first, so that the cut's next attempt goes by the bucket alone.
	record := &ledger.CutRecord{Cut: cut.Cut, Progress: ledger.Progress{Refusals: progress.Refusals}}
	if err := c.Ledger.Record(ctx, cut.Run, record); err != nil {
		return err
	}
	reversals, err := c.planRollback(ctx, cut)
	if err != nil {
		return err
	}
	done, err := c.revert(ctx, cut, reversals)
	for _, r := range done {
		if !r.IsDir() {
			record.Events = append(record.Events, receipt.Event{
				Kind: receipt.Discarded, Path: r.Path, Version: history.VersionOf(r.After), Reason: receipt.RolledBack,
			})
		}
	}
	fault.Point("commit-rolled-back")
	if err == nil {
		record.Ends = cut.ID
		for _, p := range cut.Priors {
			record.Changed = append(record.Changed, p.Path)
		}
	}
	return errors.Join(err, c.Ledger.Record(ctx, cut.Run, record))
}

// planRollback returns a reversal for each change of the cut that the bucket shows.
func (c *Committer) planRollback(ctx context.Context, cut *history.Cut) ([]*Reversal, error) {
	ws := cut.Workspace
	keys, positions := make([]string, len(cut.Priors)), map[string]int{}
	for i, p := range cut.Priors {
		keys[i] = p.Slot().Key(ws)
		positions[keys[i]] = i
	}
	found, err := c.Objects.Find(ctx, ws.Bucket, keys)
	if err != nil {
		return nil, err
	}
	reversals := make([]*Reversal, len(keys))
	err = objects.Parallel(ctx, keys, func(ctx context.Context, key string) (err error) {
		i, o := positions[key], found[key]
		if o.Key == key && cut.Priors[i].Op == api.OpPut && o.Metadata == nil {
			o, err = c.Objects.Head(ctx, ws.Bucket, key)
		}
		reversals[i] = reversalOf(cut, cut.Priors[i], o, o.Key == key)
		return objects.Ignore(err, storage.ErrNotFound)
	})
	if err != nil {
		return nil, err
	}
	reversals = where(reversals, func(r *Reversal) bool { return r != nil })
	if err := c.FindSources(ctx, ws, reversals); err != nil {
		return nil, err
	}
	return Due(reversals), nil
}

// reversalOf returns nil unless o, which is the object at the prior's key if one exists, shows the change as made.
func reversalOf(cut *history.Cut, p ledger.Prior, o storage.Object, exists bool) *Reversal {
	r := &Reversal{Effect: &p.Effect, Outcome: api.UndoRestored}
	if p.Before == nil {
		r.Outcome = api.UndoRemoved
	}
	id := o.Metadata[objects.MetaWriteID]
	ours := strings.HasPrefix(id, writeIDPrefix(cut.Run, cut.Cut)) || id != "" && id == p.WriteID
	switch {
	case p.Op == api.OpPut && exists && ours:
		r.Now = objects.RecordOf(p.Path, o.ETag, o)
	case p.Op == api.OpMkdir && exists:
		r.Now = &index.Record{Path: p.Path, Version: o.ETag, Attr: api.Attr{Mode: api.TypeDir}}
	case (p.Op == api.OpDelete || p.Op == api.OpRmdir) && !exists:
		return r
	default:
		return nil
	}
	r.After = new(r.Now.Entry())
	return r
}

// revert carries out reversals, and returns those that it did. After a lasting failure it tries each half of the rest by
// itself, so that one reversal that can never succeed does not stop the others.
func (c *Committer) revert(ctx context.Context, unfinished *history.Cut, reversals []*Reversal) (done []*Reversal, _ error) {
	if len(reversals) == 0 {
		return nil, nil
	}
	// The rollback acts on grantd's own authority, because the run's may be what has ended.
	run, err := access.InternalRun(unfinished.Workspace, grant.Scope{Read: []string{"**"}, Write: []string{"/"}})
	if err != nil {
		return nil, fmt.Errorf("cannot roll back a cut of run %s: %w", unfinished.Run, err)
	}
	run.ID = unfinished.Run
	cut, err := admit(Request{Run: run, Mode: modeRollback, ID: api.NewID(), Changes: Reversing(reversals)})
	if err != nil {
		return nil, err
	}
	_, err = (&attempt{cut: cut, Committer: c}).writeAndIndex(ctx)
	var left []*Reversal
	for i, r := range reversals {
		if cut.changes[i].undecided() {
			left = append(left, r)
		} else {
			done = append(done, r)
		}
	}
	switch {
	case err == nil || api.CodeOf(err) == api.CodeUnavailable || ctx.Err() != nil:
		return done, err
	case len(reversals) == 1:
		slog.Error("a cut that could not be finished has left a change behind", "run", unfinished.Run, "error", err)
		return done, nil
	}
	for half := range slices.Chunk(left, len(reversals)/2) {
		more, err := c.revert(ctx, unfinished, half)
		done = append(done, more...)
		if err != nil {
			return done, err
		}
	}
	return done, nil
}
