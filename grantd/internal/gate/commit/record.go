package commit

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// begin tells the ledger what the cut is about to replace, if it needs to and no earlier attempt has.
func (a *attempt) begin(ctx context.Context, steps []*step) error {
	// Independent writes are never rolled back together, but a fork must not see one before the ledger has its effect.
	onlyAnnounces := a.Mode == modeWrite && a.standing.Forked && a.toBucket()
	if a.begun != nil || !a.needsPriors() && !onlyAnnounces {
		return nil
	}
	begun := &history.Cut{RecentCut: ledger.RecentCut{ID: api.NewID(), Run: a.Run.ID, Cut: a.ID, Workspace: a.ws}}
	for _, s := range steps {
		if !s.toPublish() || s.Op == api.OpMkdir && s.dirExists || s.isRemoval() && s.before.Record == nil {
			continue
		}
		p := ledger.Prior{Op: s.Op, Effect: ledger.Effect{Effect: api.Effect{Path: s.Path}}}
		if s.Op != api.OpMkdir {
			p.Effect = s.effect()
			p.After = nil
		}
		if s.Op == api.OpPut && !strings.HasPrefix(s.WriteID, writeIDPrefix(a.Run.ID, a.ID)) {
			p.WriteID = s.WriteID
		}
		begun.Priors = append(begun.Priors, p)
	}
	if len(begun.Priors) == 0 {
		return nil
	}
	if err := a.Ledger.BeginCut(ctx, begun.RecentCut, begun.Priors); err != nil {
		return err
	}
	if onlyAnnounces {
		a.announced = begun.ID
	} else {
		a.begun = begun
	}
	return nil
}

// record tells the ledger what this attempt has done.
func (a *attempt) record(ctx context.Context, steps []*step, finished bool) error {
	r := &ledger.CutRecord{Cut: a.ID, Holder: a.Holder, Progress: ledger.Progress{Results: resultsOf(a.outcomes()), Finished: finished}}
	r.Fork, r.Ends = a.Run.Fork.ID(), a.announced
	r.BeforeForks = !a.standing.Forked && a.begun == nil && !a.Run.InFork()
	r.OnHeld = slices.ContainsFunc(a.changes, func(ch *change) bool { return held.IsRunVersion(ch.Base) })
	if finished {
		r.Merges = a.Merges
	}
	if a.holdReason() != reasonReview {
		r.Holding = a.holdReason()
	}
	if !finished {
		r.Progress.Refusals = a.refusals()
	}
	decided := where(steps, func(s *step) bool { return !s.undecided() && !s.recorded })
	if len(decided) == 0 && r.Holding == "" && r.Ends == "" && !finished {
		if len(r.Progress.Refusals) == 0 {
			return nil
		}
		r.Progress.Results = nil // a cut in review mode has got nowhere until it is finished
	}
	for _, s := range decided {
		if !s.isRemoval() && !s.outsideGrant && s.result.Outcome != api.Dropped {
			w := ledger.Write{Path: s.Path, Unlisted: !a.Run.Reads(s.Path)}
			if !s.isDir() {
				w.Version = s.result.Version
			}
			r.Writes = append(r.Writes, w)
		}
		if !s.isDir() || s.result.Outcome == api.Held && (s.Empty || s.isRemoval()) {
			r.Events = append(r.Events, s.event())
		}
	}
	// A cut that could be rolled back has its effects all at once, when it is finished.
	var effective []*step
	switch {
	case a.begun == nil:
		effective = decided
	case finished:
		effective = steps
		r.Ends = a.begun.ID
	}
	effective = where(effective, func(s *step) bool { return s.result.Outcome == api.Published && !s.withdraws() })
	for _, s := range effective {
		r.Changed = append(r.Changed, s.Path)
	}
	r.Effects = append(a.effects(effective), a.ownEffects...)
	err := a.Ledger.Record(ctx, a.Run.ID, r)
	for _, s := range decided {
		s.recorded = err == nil
	}
	return err
}

// effects returns those of published steps. Where an earlier attempt has been at work, only the priors know what it found.
func (a *attempt) effects(steps []*step) (effects []ledger.Effect) {
	priors := map[ledger.Slot]ledger.Effect{}
	if a.begun != nil && a.resent {
		for _, p := range a.begun.Priors {
			priors[p.Slot()] = p.Effect
		}
	}
	for _, s := range steps {
		e := s.effect()
		if prior, ok := priors[s.slot()]; ok {
			prior.After, prior.SHA256 = e.After, e.SHA256
			e = prior
		}
		if e.Before != nil || e.After != nil {
			effects = append(effects, e)
		}
	}
	return effects
}

// effect returns what a published step found and left.
func (s *step) effect() ledger.Effect {
	e := ledger.Effect{Effect: api.Effect{Path: s.Path, SHA256: s.result.SHA256, Capture: s.isCapture(), InFork: s.forked}}
	if s.before.Record != nil {
		e.Before = new(s.before.Entry())
		e.BeforeSHA256 = s.before.SHA256
		e.BeforeType = cmp.Or(s.before.contentType, s.found.ContentType)
		if s.isKept() { // found may be from a listing, which has no header
			e.BeforeType = cmp.Or(s.kept.Object.ContentType, e.BeforeType)
		}
	}
	if !s.isRemoval() {
		e.After = &api.Entry{Path: s.Path, Version: s.result.Version, Size: s.Size(), Attr: s.Attr, Target: s.Target}
	}
	return e
}

// event describes a change's outcome. Its Base is the one that the run named, so the log reveals no unseen version.
func (c *change) event() receipt.Event {
	e := receipt.Event{
		Kind: receipt.Published, Action: grant.Write, Path: c.Path, Version: c.result.Version, Base: c.Base,
		SHA256: c.result.SHA256, Size: c.Size(), Reason: c.result.Reason,
	}
	switch {
	case c.isDir():
		e.Action, e.Dir = "", true
	case c.Op == api.OpDelete && c.isCapture():
		e.Kind, e.Action = receipt.Deleted, receipt.Capture
	case c.Op == api.OpDelete:
		e.Kind, e.Action = receipt.Deleted, grant.Change
	case c.outsideGrant: // the grant allows no action there
		e.Action = ""
	case c.isCapture():
		e.Kind, e.Action = receipt.Captured, receipt.Capture
	case c.Target != "":
		e.Action = grant.Symlink
	}
	switch {
	case c.result.Outcome == api.Replayed:
		e.Kind = receipt.Replayed
	case c.result.Outcome == api.Dropped:
		e.Kind, e.Action = receipt.Discarded, ""
	case c.withdraws():
		e.Kind, e.Reason = receipt.Discarded, "the run deleted it again"
	case c.forked:
		e.Kind, e.Reason = receipt.Held, receipt.InFork
	case c.result.Outcome != api.Published:
		e.Kind = receipt.Held
	case c.publishedAt.IsZero():
		e.Reason = receipt.FoundDone
	default:
		e.Time = c.publishedAt // a long cut is recorded well after its first changes
	}
	return e
}
