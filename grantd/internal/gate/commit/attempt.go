package commit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// attempt is one try at a cut.
type attempt struct {
	*cut
	*Committer
	transfer *objects.Transfer
	index    *indexUpdate
	// standing is the run's, when the attempt got its locks.
	standing ledger.Standing
	// resent means that an earlier attempt is known to have got somewhere.
	resent bool
	// bareMarkers are the inspection's.
	bareMarkers map[string]storage.Object
	// begun is set once the ledger has the cut's priors, so that the cut can be rolled back.
	begun *history.Cut
	// ownEffects are those of what grantd has put in a fork beside the cut's changes.
	ownEffects []ledger.Effect
	// announced is the id of a recent cut that only hides the writes from forks until they are recorded.
	announced string

	// news receives when the run's standing may have changed. asking keeps other writes waiting until that is known.
	news   <-chan struct{}
	asking sync.Mutex
}

// carryOut takes an authorised cut as far as it can, and records how far that was. The caller has locked the run.
func (c *Committer) carryOut(ctx context.Context, cut *cut) ([]outcome, error) {
	a := &attempt{cut: cut, Committer: c}
	if cut.Mode == ModeCut || cut.Mode == modeReplay {
		if finished, err := a.loadProgress(ctx); finished || err != nil {
			return cut.outcomes(), err
		}
	}
	if cut.Mode == modeReplay {
		err := a.replay(ctx)
		return cut.outcomes(), err
	}
	defer cut.body.Close()
	steps, err := a.try(ctx)
	outcomes := cut.outcomes()
	if a.begun == nil && cut.Mode.failsOnConflict() {
		a.resolveUncertain(steps)
	}
	return outcomes, err
}

// loadProgress gives the changes the outcomes that earlier attempts have recorded.
func (a *attempt) loadProgress(ctx context.Context) (finished bool, _ error) {
	progress, err := a.Ledger.Progress(ctx, a.Run.ID, a.ID)
	if err != nil {
		return false, err
	}
	a.resent = progress.Results != nil
	if !a.resent {
		progress.Results = make([]api.Result, len(a.changes))
	}
	if len(progress.Results) != len(a.changes) {
		return false, &api.Error{
			Code:    api.CodeInvalid,
			Message: fmt.Sprintf("cut %s was first sent with %d changes, and now has %d", a.ID, len(progress.Results), len(a.changes)),
			Hint:    "give each cut an id of its own",
		}
	}
	for i, result := range progress.Results {
		a.changes[i].outcome = outcome{result: result, recorded: result.Outcome != "", refusal: progress.Refusals[i]}
	}
	return progress.Finished, nil
}

// try locks the cut's keys, writes it and records it. If the cut can go no further, it is rolled back.
func (a *attempt) try(ctx context.Context) ([]*step, error) {
	news, stop := a.Ledger.Follow(a.Run.Claims)
	defer stop()
	a.news = news
	if _, err := a.checkStanding(ctx); err != nil { // a cut that is held takes fewer locks
		return nil, err
	}
	ctx, unlock, begun, err := a.lockKeys(ctx, a.Run, a.ID, a.locks())
	if err != nil {
		return nil, err
	}
	defer unlock()
	if a.resent { // it may have been rolled back meanwhile
		if _, err := a.loadProgress(ctx); err != nil {
			return nil, err
		}
	}
	a.begun = begun
	a.resent = a.resent || begun != nil
	a.standing, err = a.checkStanding(ctx)
	if err != nil {
		return nil, err
	}
	a.holdDependents(begun != nil)

	steps, err := a.writeAndIndex(ctx)
	fault.Point("commit-indexed")
	err = cmp.Or(a.record(context.WithoutCancel(ctx), steps, err == nil), err)
	fault.Point("commit-recorded")
	switch {
	case a.begun == nil:
	case err == nil:
		objects.LogCleanup(a.deleteTemporary(ctx, steps))
	case a.mustRollBack() || a.Mode.failsOnConflict() && api.CodeOf(err) != api.CodeUnavailable:
		err = cmp.Or(a.rollBack(ctx, a.begun), err)
	}
	if err == nil {
		objects.LogCleanup(a.derive(ctx, steps))
	}
	return steps, err
}

// writeAndIndex returns no steps if it fails before its first write.
func (a *attempt) writeAndIndex(ctx context.Context) ([]*step, error) {
	enforced, err := a.Objects.Conditions(ctx, a.ws)
	if err != nil {
		return nil, err
	}
	if !enforced.Write && !a.Objects.SoleWriter && a.toBucket() {
		return nil, &api.Error{
			Code:    api.CodeDenied,
			Message: fmt.Sprintf("cannot publish to %s: the store ignores If-Match and If-None-Match on writes, or gets them wrong, so an update could be lost", a.ws),
			Hint:    "use a store with conditional writes or, if nothing but this grantd writes to the bucket, set sole_writer in its config",
		}
	}
	objects.LogCleanup(a.Objects.AbortAbandoned(ctx, a.ws.Bucket, time.Now()))
	a.transfer = a.Objects.NewTransfer(ctx, a.ws, enforced, a.body)
	defer a.transfer.Close()
	a.index = newIndexUpdate(ctx, a.Index, a.cut)

	steps, err := planner{a}.plan(ctx)
	if err == nil {
		err = writer{a, steps}.write(ctx)
	} else {
		// What an earlier attempt was found to have published cannot be recorded without its plan. The next finds it again.
		for _, ch := range where(a.changes, func(ch *change) bool { return !ch.recorded }) {
			ch.result = api.Result{}
		}
	}
	return steps, cmp.Or(a.index.finish(ctx, err != nil, &a.background), err)
}

func (a *attempt) expired() bool { return time.Since(a.Run.Claims.Expiry()) > receipt.PublishGrace }

// checkStanding holds the rest of the cut, or in ModePublish fails, if the run may not publish.
func (a *attempt) checkStanding(ctx context.Context) (ledger.Standing, error) {
	standing, err := a.Ledger.Standing(ctx, a.Run.ID)
	if err != nil {
		return standing, err
	}
	var noFork error
	if a.Run.InFork() {
		noFork = a.Forks.Check(ctx, a.Run.Fork.ID())
	}
	if noFork != nil && api.CodeOf(noFork) != api.CodeDenied {
		return standing, noFork
	}
	var reason string
	code := api.CodeDenied
	switch {
	case standing.Revoked:
		reason, code = reasonRevoked, api.CodeRevoked
	case a.expired():
		reason, code = reasonExpired, api.CodeExpired
	case noFork != nil:
		reason = reasonNoFork
	case a.Run.Claims.Mode != grant.Direct:
		reason = reasonReview
	case a.Mode != ModePublish:
		reason = standing.Holding
	}
	if a.Mode == ModePublish && reason != "" {
		return standing, &api.Error{Code: code, Message: "cannot publish: " + reason}
	}
	a.hold(reason)
	return standing, nil
}

// mayPublish reports whether the cut is still being published. It asks the ledger only after news, so it is cheap enough to
// call before every write.
func (a *attempt) mayPublish() bool {
	a.asking.Lock()
	defer a.asking.Unlock()
	changed := a.expired()
	select {
	case <-a.news:
		changed = true
	default:
	}
	if changed && a.Mode != modeRollback && !a.isHeld() {
		_, err := a.checkStanding(a.transfer.Requests)
		a.transfer.Check(err)
	}
	return !a.isHeld() && a.transfer.Active.Err() == nil
}

// needsPriors reports whether other runs must see the cut all at once, or only in its turn among the run's others. Captured
// files, and the writes in a batch, do not depend on each other.
func (a *attempt) needsPriors() bool {
	if a.Mode == modeWrite || a.Mode == modeRollback || !a.toBucket() {
		return false
	}
	n := len(where(a.changes, func(ch *change) bool { return ch.Hold == "" && ch.altersObject() && !ch.isCapture() }))
	return n > 1 || n == 1 && a.standing.Overlapped
}

// mustRollBack reports whether the cut has begun to publish, and may not go on.
func (a *attempt) mustRollBack() bool {
	return a.begun != nil && a.isHeld() && slices.ContainsFunc(a.changes, func(ch *change) bool { return ch.undecided() && ch.altersObject() })
}
