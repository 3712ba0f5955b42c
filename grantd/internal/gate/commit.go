package gate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// standingEvery is how often a cut that is under way asks whether its grant was revoked.
const standingEvery = 200 * time.Millisecond

// Why changes are held. No reason names a path, because whoever may read one held change may not know of another.
const (
	reasonReview  = "the grant is in review mode"
	reasonRevoked = "the grant was revoked"
	reasonExpired = "the grant ran out more than 10 minutes before the change reached grantd"
	reasonFollows = "another change of this run is in conflict"
	reasonRefused = "the store refused another change of this run"
	reasonOnHeld  = "an earlier change to this file is held"
	reasonChanged = "conflict: someone else changed this file after the run saw it"
	reasonRemoved = "conflict: someone else deleted this file after the run saw it"
	reasonTaken   = "conflict: something that the run did not see is in the way"
	reasonDepends = "another change of this run is held, and this one may depend on it"
	reasonLost    = "incomplete: stored bytes that the change rests on are gone"
)

// commit is one attempt at a cut.
type commit struct {
	g     *Gate
	run   *Run
	ws    grant.Workspace
	cut   string
	steps []*step
	// holder is the run whose held content the cut may take bytes from.
	holder string
	// authors made the changes that the cut takes over. If those are held again, they still may not apply them.
	authors []holderID
	// files has the puts and deletions by path.
	files  map[string]*step
	sender *inflow
	// strict makes a conflict an error. applying also makes it one if the run may no longer publish.
	strict, applying bool
	// hint is the way out of such a conflict.
	hint string
	// prompt lets the cut end before the index has its records. Its intent sends readers to the objects meanwhile.
	prompt bool
	// resent means that an earlier attempt is known to have got somewhere.
	resent bool
	// reverting marks a rollback, which needs no authority and keeps no history.
	reverting bool
	// open is set once the ledger has the cut's priors.
	open *openCut
	// spares are the copies in history that were made only in case of a rollback.
	spares   []storage.Object
	standing Standing

	transfer *transfer
	batch    *index.Cut
	// snapshot opens the index the first time that it is called.
	snapshot func() (*index.Snapshot, error)
	// accounted means that batch has all that any attempt published. If not, the index's intent has to stay.
	accounted atomic.Bool

	mu sync.Mutex
	// holding, once set, is why the rest of the cut is held.
	holding string
	asked   time.Time
}

// Commit publishes or holds a cut, whose inline bytes body supplies. After any failure the same cut can be sent again.
// Unlike the gate's other methods it also serves a run whose grant is no longer in force, and then holds.
func (g *Gate) Commit(ctx context.Context, run *Run, cut *api.Cut, body io.Reader) (*api.CutResult, error) {
	c, err := g.newCommit(run, cut, body)
	if err != nil {
		return nil, err
	}
	if err := c.authorize(ctx, cut.Capture); err != nil {
		return nil, err
	}
	ctx, unlock, err := g.writes.runs.lock(ctx, lockSet{run.ID: true})
	if err != nil {
		return nil, err
	}
	defer unlock()

	finished, err := c.recall(ctx)
	if err == nil && !finished {
		err = g.limitRetries("cut "+run.ID, c.carryOut(ctx))
	}
	if err != nil {
		return nil, err
	}
	return &api.CutResult{Results: c.results()}, nil
}

// recall gives the steps the results that earlier attempts have recorded.
func (c *commit) recall(ctx context.Context) (finished bool, _ error) {
	progress, err := c.g.ledger.Progress(ctx, c.run.ID, c.cut)
	if err != nil {
		return false, err
	}
	if c.resent = progress.Results != nil; !c.resent {
		progress.Results = make([]api.Result, len(c.steps))
	}
	if len(progress.Results) != len(c.steps) {
		return false, &api.Error{
			Code:    api.CodeInvalid,
			Message: fmt.Sprintf("cut %s was first sent with %d changes, and now has %d", c.cut, len(progress.Results), len(c.steps)),
			Hint:    "give each cut an id of its own",
		}
	}
	for i, result := range progress.Results {
		s := c.steps[i]
		s.result, s.recorded, s.refusal = result, result.Outcome != "", progress.Refusals[i]
	}
	return progress.Finished, nil
}

// carryOut takes an authorised cut as far as it can, and records how far that was. A cut that can go no further is
// rolled back. The caller has locked the run.
func (c *commit) carryOut(ctx context.Context) error {
	if c.run.Replay {
		return c.rehearse(ctx)
	}
	if _, err := c.askStanding(ctx); err != nil {
		return err
	}
	ctx, unlock, open, err := c.g.lockKeys(ctx, c.run, c.cut, c.locks())
	if err != nil {
		return err
	}
	defer unlock()
	if c.resent { // it may have been rolled back meanwhile
		if _, err := c.recall(ctx); err != nil {
			return err
		}
	}
	c.open, c.resent = open, c.resent || open != nil
	if c.standing, err = c.askStanding(ctx); err != nil {
		return err
	}
	c.holdDependents()
	err = c.writeAndIndex(ctx)
	fault.Point("commit-indexed")
	err = cmp.Or(c.record(context.WithoutCancel(ctx), err == nil), err)
	fault.Point("commit-recorded")
	switch {
	case c.open == nil:
		c.followUp()
	case err == nil:
		logLeftover(c.dropSpares(ctx))
	case c.torn() || c.strict && api.CodeOf(err) != api.CodeUnavailable:
		return cmp.Or(c.g.rollBack(ctx, c.open), err)
	}
	return err
}

func (c *commit) writeAndIndex(ctx context.Context) error {
	enforced, err := c.g.conditions(ctx, c.ws)
	if err != nil {
		return err
	}
	if !enforced.Write && !c.g.opts.SoleWriter && c.held() == "" {
		return errUnconditional(c.ws)
	}
	logLeftover(c.g.sweepUploads(ctx, c.ws.Bucket, time.Now()))
	c.transfer = c.g.newTransfer(ctx, c.ws.Bucket, enforced, c.sender)
	defer c.transfer.close()
	err = c.write(ctx)
	if c.accounted.Load() {
		err = cmp.Or(c.finishIndex(ctx, err != nil), err)
	}
	return err
}

// holdDependents holds the whole cut where holding a part of it would leave the bucket in a state that no disk could
// be in: a held change has been fsynced, or an earlier attempt has published some of what is now to be held.
func (c *commit) holdDependents() {
	rest := slices.ContainsFunc(c.steps, func(s *step) bool { return s.Hold == "" })
	synced := slices.ContainsFunc(c.steps, func(s *step) bool { return s.Synced && (s.Hold == reasonOnHeld || s.Hold != "" && rest) })
	if synced || c.open != nil && !rest {
		c.hold(reasonDepends)
	}
}

// locks names the keys that the cut writes, and those that must stay as they are meanwhile. A cut that is held from the
// start keeps no other waiting.
func (c *commit) locks() lockSet {
	names, held := lockSet{}, c.held() != ""
	add := func(key string, alone bool) {
		if !held {
			names.addKey(c.ws, key, alone)
		}
	}
	for _, s := range c.steps {
		add(s.key, s.Op != api.OpMkdir)
		if s.capture != "" {
			add(c.ignoreFile(s), false)
		}
		if s.Base != "" {
			names.add(historyLock(c.ws, s.Path, s.Base), false)
		}
		for _, src := range s.sources() {
			add(c.ws.Key(src.Path), false)
			names.add(historyLock(c.ws, src.Path, src.Version), false)
		}
	}
	return names
}

// askStanding holds the rest of the cut if the run may not publish.
func (c *commit) askStanding(ctx context.Context) (Standing, error) {
	standing, err := c.g.ledger.Standing(ctx, c.run.ID)
	if err != nil {
		return standing, err
	}
	var reason string
	code := api.CodeDenied
	switch {
	case standing.Revoked:
		reason, code = reasonRevoked, api.CodeRevoked
	case time.Since(c.run.Claims.Expiry()) > receipt.PublishGrace:
		reason, code = reasonExpired, api.CodeExpired
	case c.run.Claims.Mode != grant.Direct:
		reason = reasonReview
	case !c.applying:
		reason = standing.Holding
	}
	if c.applying && reason != "" {
		return standing, &api.Error{Code: code, Message: "cannot publish: " + reason}
	}
	c.hold(reason)
	return standing, nil
}

// mayPublish reports whether the cut is still being published. It is cheap enough to ask before every write.
func (c *commit) mayPublish() bool {
	c.mu.Lock()
	due := c.holding == "" && !c.reverting && time.Since(c.asked) > standingEvery
	if due {
		c.asked = time.Now()
	}
	c.mu.Unlock()
	if due {
		_, err := c.askStanding(c.transfer.requests)
		c.transfer.check(err)
	}
	return c.held() == "" && c.transfer.alive.Err() == nil
}

func (c *commit) held() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.holding
}

// hold holds the rest of the cut, unless reason is empty, and returns the first reason that was given.
func (c *commit) hold(reason string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = cmp.Or(c.holding, reason)
	return c.holding
}

// insist makes the cut one that is published or fails, and is never held.
func (c *commit) insist(hint string) { c.strict, c.applying, c.hint = true, true, hint }

// conflict deals with a step whose condition has failed.
func (c *commit) conflict(s *step, reason string) error {
	if c.strict && c.held() == "" {
		hint := cmp.Or(c.hint, "look at what is there now, and base the change on that")
		return &api.Error{Code: api.CodeConflict, Message: fmt.Sprintf("cannot %s %q: %s", s.verb(), s.Path, reason), Hint: hint}
	}
	if byChange(c.hold(reasonFollows)) {
		s.reason = reason
	}
	return nil
}

// byChange reports whether a cut is held for what became of one of the run's changes, and not for its grant.
func byChange(holding string) bool { return holding == reasonFollows || holding == reasonRefused }

func (c *commit) results() []api.Result {
	results := make([]api.Result, len(c.steps))
	for i, s := range c.steps {
		results[i] = s.result
	}
	return results
}

// stepsWhere returns the steps for which f is true, in order.
func (c *commit) stepsWhere(f func(*step) bool) []*step {
	var steps []*step
	for _, s := range c.steps {
		if f(s) {
			steps = append(steps, s)
		}
	}
	return steps
}
