package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// byRetention is the user and the agent of the runs that remove the captures of old runs.
	byRetention = "retention"
	// cleanerTTL outlasts one pass of retention, which stops after half of it.
	cleanerTTL = 2 * time.Hour
)

// remover removes runs, with all that they have stored but their receipts.
type remover struct {
	gate   *gate.Gate
	keys   *signingKeys
	ledger *ledger.Ledger
	log    *slog.Logger
	runs   *runStore
	sealer *sealer
}

// removal removes some runs on someone's behalf. It must be closed.
type removal struct {
	*remover
	by string
	// cleaners are the runs that delete the captures, so that those deletions are logged, and reach other runs, as any others.
	cleaners map[outputArea]*run
}

// outputArea is where captures are.
type outputArea struct {
	workspace grant.Workspace
	dir       string
}

func (m *remover) begin(by string) *removal {
	return &removal{remover: m, by: by, cleaners: map[outputArea]*run{}}
}

// remove is for administrators, because auditors can no longer search for a removed run.
func (m *remover) remove(c *call, req api.RemoveRunRequest) (*api.Run, error) {
	old, err := m.runs.find(c, c.r.PathValue("run"))
	if err != nil {
		return nil, err
	}
	if !c.caller.Is(auth.Admin) {
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "%s cannot remove run %s", c.caller.Name, old.ID), "ask an administrator")
	}
	r := m.begin(c.caller.Name)
	return &old.Run, errors.Join(r.remove(c.ctx, old, req.Force), r.close(c.ctx))
}

// removeOld removes the runs that ended before a moment, and passes over those that cannot be removed yet.
func (m *remover) removeOld(ctx context.Context, before time.Time) (failure error) {
	// Replicas take turns. The work does not need the lock's context: two of them would only waste effort.
	_, unlock, err := m.gate.Locks.Runs.Lock(ctx, lock.Set{"old runs": true})
	if err != nil {
		return err
	}
	defer unlock()
	r := m.begin(byRetention)
	defer func() { failure = errors.Join(failure, r.close(ctx)) }()
	var last *ledger.Run
	for stop := time.Now().Add(cleanerTTL / 2); time.Now().Before(stop) && ctx.Err() == nil; {
		const page = 64
		runs, err := m.ledger.EndedBefore(ctx, before, last, page)
		if err != nil || len(runs) == 0 {
			return errors.Join(failure, err)
		}
		for i := range runs {
			last = &runs[i]
			if err := r.remove(ctx, last, false); err != nil && api.CodeOf(err) != api.CodeConflict {
				failure = fmt.Errorf("run %s: %w", last.ID, err)
			}
		}
	}
	return failure
}

// remove can be repeated after a failure, because the run stays listed until the last step.
func (r *removal) remove(ctx context.Context, old *ledger.Run, force bool) error {
	if err := r.check(ctx, old, force); err != nil {
		return err
	}
	if old.Kind == api.KindSandbox {
		if err := r.removeCapture(ctx, old); err != nil {
			return err
		}
	}
	// The receipt is all that will be left of the run's log.
	sealed, err := r.sealer.newestReceipt(ctx, old)
	if err == nil {
		sealed.Close()
	} else if !errors.Is(err, ledger.ErrLost) { // the receipt was all that was left of it already
		return err
	}
	// The lock keeps the run's output from moving to the bucket between the two steps.
	ctx, unlock, err := r.gate.Locks.Runs.Lock(ctx, lock.Set{old.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	if err := r.gate.Records.Remove(ctx, old.Workspace, old.ID); err != nil {
		return err
	}
	err = r.ledger.RemoveRun(ctx, old)
	if errors.Is(err, ledger.ErrCondition) {
		return refuseRemoval(old, "its log grew meanwhile", "try again")
	}
	if err == nil {
		r.log.Info("removed a run", "run", old.ID, "by", r.by)
	}
	return err
}

// mayStillPublish reports whether a finished run's node may have changes that have not reached grantd.
func mayStillPublish(r *ledger.Run) bool { return r.Exit.Unpublished && r.Review == "" }

func refuseRemoval(old *ledger.Run, cause, hint string) error {
	return api.WithHint(api.Errorf(api.CodeConflict, "cannot remove run %s: %s", old.ID, cause), hint)
}

func (r *removal) check(ctx context.Context, old *ledger.Run, force bool) error {
	switch {
	case old.State != api.StateFinished:
		return refuseRemoval(old, "it is "+string(old.State), "wait for its end; `grantfs recover` on its node ends a lost run")
	case old.Review == api.ReviewHeld:
		return refuseRemoval(old, "its changes wait for review", "apply or discard them first, or merge or remove its fork")
	case mayStillPublish(old) && !force:
		return refuseRemoval(old, "its node may still have changes to publish", "add --force to give those up")
	}
	dependent, err := r.ledger.Dependent(ctx, old)
	if dependent != "" {
		return refuseRemoval(old, dependent+" may still need it", "try again once that has ended, and its changes are reviewed")
	}
	return err
}

func (r *removal) removeCapture(ctx context.Context, old *ledger.Run) error {
	captured, err := r.runs.loadAlone(ctx, old)
	if err != nil {
		return err
	}
	area := outputArea{old.Workspace, captured.claims.Outputs}
	if r.cleaners[area] == nil {
		cleaner, err := r.startCleaner(ctx, area)
		if err != nil {
			return err
		}
		r.cleaners[area] = cleaner
	}
	return r.gate.Review.RemoveCapture(ctx, r.cleaners[area].gate, captured.gate)
}

// startCleaner starts a run under a grant that reads the whole workspace and has that output area. Its
// token never leaves grantd.
func (r *removal) startCleaner(ctx context.Context, area outputArea) (*run, error) {
	now := time.Now()
	scope := grant.Scope{Read: []string{"**"}, TTL: grant.Duration(cleanerTTL)}
	claims, _, err := scope.Root(area.workspace, r.by, r.by, now)
	if err != nil {
		return nil, err
	}
	claims.Outputs = cmp.Or(area.dir, claims.Outputs)
	token, err := r.keys.sign(ctx, claims)
	if err == nil {
		err = r.ledger.AddGrant(ctx, claims, token, now)
	}
	if err != nil {
		return nil, err
	}
	// As an implicit run it ends with its grant, even if grantd dies first. It has no caller, so nobody can act as it.
	id, info := api.NewID(), api.RunInfo{Kind: api.KindAPI, Command: []string{"grantfs", "runs", "rm"}}
	if err := r.ledger.StartRun(ctx, ledger.NewRun{ID: id, Claims: claims, Info: info, Implicit: true, Upkeep: true}, now); err != nil {
		return nil, err
	}
	record, err := r.ledger.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	return r.runs.load(ctx, record)
}

func (r *removal) close(ctx context.Context) (err error) {
	for _, cleaner := range r.cleaners {
		err = errors.Join(err, r.ledger.FinishRun(ctx, cleaner.record.ID, receipt.Exit{}, time.Now()),
			r.ledger.Release(ctx, cleaner.claims.ID, r.by, time.Now()))
	}
	return err
}
