package gate

import (
	"cmp"
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// errResend asks again for bytes that went into objects which were rolled back or refused, or into an upload that lost its race.
var errResend = &api.Error{
	Code:    api.CodeUnavailable,
	Message: "the cut is to be held, and grantd needs its bytes once more",
	Hint:    "send the cut again",
}

func (c *commit) stowKey(s *step) string { return heldKey(c.ws, c.run.ID, s.Path, s.heldVersion()) }

// stow stores a put's whole content in the held area.
func (c *commit) stow(s *step) {
	o := s.target(c.stowKey(s))
	o.header = s.heldHeader()
	o.hash = o.hash || s.refusal != "" // a store that refuses to copy may still be read
	o.done = func(w written, err error) error {
		if err != nil {
			return c.stowFailed(s, err)
		}
		s.stowed = written{version: s.heldVersion(), sha256: cmp.Or(w.sha256, s.origin.SHA256)}
		return nil
	}
	c.transfer.write(o)
}

// outrun holds the rest of the cut after a put has lost a race, and saves the bytes that the sender will not repeat.
func (c *commit) outrun(s *step, w written) error {
	reason := reasonChanged
	if s.Base == "" {
		reason = reasonTaken
	}
	switch err := c.conflict(s, reason); {
	case err == nil && c.open != nil:
		return errResend
	case err != nil || s.inlineSize() == 0:
		return err // what remains is for stowOutrun
	case w.data == nil:
		return errResend
	}
	t := c.transfer
	if _, err := c.g.store.Put(t.requests, t.bucket, c.stowKey(s), w.data, s.heldHeader(), storage.Condition{}); err != nil {
		return err
	}
	s.stowed = written{version: s.heldVersion(), sha256: w.sha256}
	return nil
}

// stowOutrun stores the content of the puts that lost a race and need nothing from the sender.
func (c *commit) stowOutrun() {
	for _, s := range c.steps {
		if s.Op == api.OpPut && s.open() && s.stowed.version == "" {
			c.stow(s)
		}
	}
}

// logHeld holds every step that is still open. They are held from the moment that the log has them.
func (c *commit) logHeld(ctx context.Context) error {
	steps := c.stepsWhere((*step).open)
	if len(steps) == 0 {
		return nil
	}
	claims := c.run.Claims
	segment := heldSegment{Holders: append([]holderID{{Agent: claims.Agent, User: claims.User, Grant: claims.ID}}, c.authors...)}
	for _, s := range steps {
		e := &heldEntry{
			Op: s.Op, Path: s.Path, ID: s.id, Base: s.Base, Expect: s.expect, Reason: cmp.Or(s.reason, s.refusal, s.Hold, c.held()),
			Version: s.stowed.version, Size: s.content.size(), SHA256: s.stowed.sha256, Attr: s.Attr, Target: s.Target,
			Empty: s.Empty, ContentType: s.ContentType, Capture: s.capture, Lost: s.lost,
			Unready: s.Hold != "" && s.Hold != reasonOnHeld, Synced: s.Synced,
		}
		switch {
		case !s.lost || s.Incomplete:
		case s.refusal != "":
			e.Reason = "incomplete: " + s.refusal
		default:
			e.Reason = reasonLost
		}
		segment.Changes = append(segment.Changes, e)
	}
	if _, err := c.g.appendHeld(ctx, c.ws, c.run.ID, segment); err != nil {
		return err
	}
	fault.Point("commit-held")
	for i, e := range segment.Changes {
		steps[i].result = api.Result{Outcome: api.Held, Version: e.Version, SHA256: e.SHA256, Reason: e.Reason}
		if e.Lost {
			steps[i].result.Outcome = api.Lost
		}
	}
	return nil
}
