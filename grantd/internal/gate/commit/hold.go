package commit

import (
	"cmp"
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// ErrResend asks for a cut again that turned out to be held after its bytes had gone elsewhere: into objects that were
// rolled back or refused, or into an upload that lost its race. The next attempt holds from the start.
var ErrResend = &api.Error{
	Code:    api.CodeUnavailable,
	Message: "the cut is to be held, and grantd needs its bytes once more",
	Hint:    "send the cut again",
}

// heldVersion returns the version that the step's content gets in the run's fork, or if the run holds it.
func (w writer) heldVersion(s *step) string {
	version := held.Version(s.WriteID)
	if w.toFork(s.change) {
		version = held.ForkVersion(w.Run.Fork.ID(), s.WriteID)
	}
	if s.carried || s.hasOwnEncryption() {
		return version + propertiesSuffix
	}
	return version
}

// heldHeader returns the header of a step's held content. It notes only properties that came from another object: those of
// the one that it replaces are read when it is applied.
func (s *step) heldHeader() storage.Header {
	h := storage.Header{Metadata: index.Metadata(s.Attr), Own: storage.Properties{Encryption: s.own.Encryption}}
	if s.carried {
		return objects.WithNote(h, s.own)
	}
	return h
}

// holdContent starts to store a put's whole content as held.
func (w writer) holdContent(s *step) {
	version := w.heldVersion(s)
	o := s.target(held.Key(w.ws, w.Run.ID, s.Path, version))
	o.Header = s.heldHeader()
	o.Hash = o.Hash || s.refusal != "" // a store that refuses to copy may still be read
	o.Done = func(written objects.Written, err error) error {
		switch {
		case err == nil:
			s.heldContent = objects.Written{Version: version, SHA256: cmp.Or(written.SHA256, s.origin.SHA256)}
			return nil
		case !w.transfer.Refuses(s.key, err):
			return err
		case s.refusal != "" || !w.mayHoldIncomplete():
			reason, hint := s.explainRefusal(toHold, err)
			return s.failure(api.CodeInternal, reason, hint)
		}
		return w.refuseAndResend(s.change, toHold, err) // the next attempt leaves out the bytes that cannot be held
	}
	w.transfer.Write(o)
}

// lostRace holds the rest of the cut after someone else has written to a put's key. The put's inline bytes have been used
// up, so it saves them if they are still in memory.
func (w writer) lostRace(s *step, written objects.Written) error {
	reason := reasonChanged
	if s.Base == "" {
		reason = reasonTaken
	}
	switch err := w.conflict(s.change, reason); {
	case err != nil:
		return err
	case w.begun != nil:
		return ErrResend
	case s.inlineSize() == 0: // holdRemaining stores it
		return nil
	case written.Data == nil:
		return ErrResend
	}
	version := w.heldVersion(s)
	key := held.Key(w.ws, w.Run.ID, s.Path, version)
	if _, err := w.Objects.Put(w.transfer.Requests, w.ws.Bucket, key, written.Data, s.heldHeader(), storage.Condition{}); err != nil {
		return err
	}
	s.heldContent = objects.Written{Version: version, SHA256: written.SHA256}
	return nil
}

// holdRemaining stores the content of the puts that lost a race and need nothing from the body.
func (w writer) holdRemaining() {
	for _, s := range w.steps {
		if s.needsContent() && s.heldContent.Version == "" {
			w.holdContent(s)
		}
	}
}

// logHeld holds steps. They are held from the moment that the held log has them.
func (w writer) logHeld(ctx context.Context, steps []*step) error {
	if len(steps) == 0 {
		return nil
	}
	claims := w.Run.Claims
	segment := held.Segment{Authors: append([]held.Author{{Agent: claims.Agent, User: claims.User, Grant: claims.ID}}, w.Authors...)}
	onSibling, err := w.restOnSiblings(ctx, steps)
	if err != nil {
		return err
	}
	for _, s := range steps {
		e := &held.Entry{
			Op: s.Op, Path: s.Path, WriteID: s.WriteID, Base: s.Base, Expect: s.expect,
			Version: s.heldContent.Version, Size: s.content.Size(), SHA256: s.heldContent.SHA256,
			Attr: s.Attr, Target: s.Target, Empty: s.Empty, ContentType: s.ContentType, CaptureDir: s.CaptureDir,
			Reason:     cmp.Or(s.conflict, s.refusal, s.Hold, w.holdReason()),
			Incomplete: s.incomplete, Unready: s.Hold != "" && s.Hold != reasonOnHeld, Synced: s.Synced,
			Time: time.Now().UnixNano(), OnSibling: onSibling[s],
		}
		switch {
		case !s.incomplete || s.Incomplete: // the node has given the reason
		case s.refusal != "":
			e.Reason = "incomplete: " + s.refusal
		default:
			e.Reason = reasonIncomplete
		}
		segment.Changes = append(segment.Changes, e)
	}
	if _, err := w.Held.Append(ctx, w.ws, w.Run.ID, segment); err != nil {
		return err
	}
	fault.Point("commit-held")
	for i, e := range segment.Changes {
		steps[i].result = api.Result{Outcome: api.Held, Version: e.Version, SHA256: e.SHA256, Reason: e.Reason}
		if e.Incomplete {
			steps[i].result.Outcome = api.Lost
		}
	}
	return nil
}

// restOnSiblings returns the steps whose bases another run under the same grant holds.
func (w writer) restOnSiblings(ctx context.Context, steps []*step) (map[*step]bool, error) {
	steps = where(steps, func(s *step) bool { return w.Run.Shares && held.IsRunVersion(s.Base) })
	if len(steps) == 0 {
		return nil, nil
	}
	bases := make([]api.Source, len(steps))
	for i, s := range steps {
		bases[i] = api.Source{Path: s.Path, Version: s.Base}
	}
	own, err := w.Ledger.Wrote(ctx, w.Run.ID, bases)
	onSibling := map[*step]bool{}
	for i := range own {
		onSibling[steps[i]] = !own[i]
	}
	return onSibling, err
}

// LogMissedHolds adds to a run's events the held changes that only the bucket knows of. A cut is held first and recorded
// afterwards. If grantd dies in between, the node sends the cut again, unless the same power cut has made it forget.
func (c *Committer) LogMissedHolds(ctx context.Context, run *access.Run) error {
	ctx, unlock, err := c.Locks.Runs.Lock(ctx, lock.Set{run.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	state, err := c.Held.Load(ctx, run.Claims.Workspace, run.ID)
	if err != nil || len(state.Entries) == 0 {
		return err
	}
	last := map[ledger.Slot]receipt.Event{}
	err = c.Ledger.Events(ctx, run.ID, func(e receipt.Event) error {
		if e.Kind == receipt.Held || e.Kind == receipt.Applied || e.Kind == receipt.Discarded {
			last[ledger.Slot{Path: e.Path, Dir: e.Dir}] = e
		}
		return nil
	})
	if err != nil {
		return err
	}
	var missed []receipt.Event
	for _, e := range state.Entries {
		if known := last[e.Slot()]; e.Implicit() || known.Kind == receipt.Held && known.Version == e.Version {
			continue
		}
		ch := change{
			Change:       Change{Change: FromHeld(e), CaptureDir: e.CaptureDir},
			outsideGrant: e.CaptureDir != "" && !run.Rules.CheckCapture(run.ID, e.Path).Allowed,
			outcome:      outcome{result: api.Result{Outcome: api.Held, Version: e.Version, SHA256: e.SHA256, Reason: e.Reason}},
		}
		ch.Base = e.Base
		missed = append(missed, ch.event())
	}
	if len(missed) == 0 {
		return nil
	}
	return c.Ledger.Append(ctx, run.ID, missed)
}
