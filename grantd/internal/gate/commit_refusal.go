package gate

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// What the store can refuse to do for a step.
const (
	toDescribe = "describe this file"
	toKeep     = "copy this file to history"
	toWrite    = "write this file"
	toDelete   = "delete this file"
	toHold     = "take this file's held content"
	toRead     = "read stored bytes that the change rests on"
	toEncrypt  = "encrypt with the key of stored bytes that the change rests on"
)

// refuses reports whether err is the store's lasting refusal of the step.
func (c *commit) refuses(s *step, err error) bool { return c.transfer.refuses(c.ws, s.key, err) }

// refuse deals with a step that the store refuses, as conflict does with one whose condition has failed.
func (c *commit) refuse(s *step, action string, err error) error {
	code, message := storage.Cause(err)
	slog.Warn("the store refuses a change", "run", c.run.ID, "bucket", c.ws.Bucket, "key", s.key, "code", code, "message", message)
	if c.strict {
		return s.refusalError(action, err)
	}
	c.hold(reasonRefused)
	reason, hint := s.explain(action, err)
	s.refusal = reason + "; " + hint
	return nil
}

func (s *step) explain(action string, err error) (reason, hint string) {
	// Whoever reads this change may not know of the paths that it takes bytes from.
	alone := !slices.ContainsFunc(s.sources(), func(src api.Source) bool { return src.Path != s.Path })
	cause, hint := explainRefusal(err, alone)
	return fmt.Sprintf("the store refuses to %s (%s)", action, cause), hint
}

func (s *step) refusalError(action string, err error) error {
	reason, hint := s.explain(action, err)
	return &api.Error{Code: api.CodeInternal, Message: fmt.Sprintf("cannot %s %q: %s", s.verb(), s.Path, reason), Hint: hint}
}

// unlessRefused returns err, unless it is a refusal of the step, which it deals with.
func (c *commit) unlessRefused(s *step, action string, err error) error {
	if c.refuses(s, err) {
		return c.refuse(s, action, err)
	}
	return err
}

// refusals returns each refusal by the index of its step.
func (c *commit) refusals() map[int]string {
	refusals := map[int]string{}
	for i, s := range c.steps {
		if s.refusal != "" {
			refusals[i] = s.refusal
		}
	}
	return refusals
}

// deleteSingly finds out which of steps the store refuses to delete, after a request for all their objects has failed.
func (c *commit) deleteSingly(ctx context.Context, steps []*step, objects []storage.Object) error {
	enforced := c.transfer.enforced
	object := map[*step]storage.Object{}
	for i, s := range steps {
		object[s] = objects[i]
	}
	// One failure cuts off no other request, whose outcome would then be unknown.
	return inParallel(ctx, steps, func(_ context.Context, s *step) error {
		changed, err := c.deleteObjects(ctx, []storage.Object{object[s]}, enforced.Delete || !enforced.DeleteMany)
		switch {
		case err != nil:
			return c.unlessRefused(s, toDelete, err)
		case len(changed) > 0:
			return c.conflict(s, reasonChanged)
		}
		c.published(s, written{})
		return nil
	})
}

// mayHoldIncomplete reports whether holding what can be held beats failing. It does not if the caller is there to hear of
// the failure, or if the content is safe with another run.
func (c *commit) mayHoldIncomplete() bool { return !c.strict && c.holder == c.run.ID }

// dropRefused prepares a cut that has met a refusal to be held: it takes out the stored bytes that cannot be, before the
// sender's own are used up on a write that has to fail.
func (c *commit) dropRefused(ctx context.Context) error {
	if len(c.refusals()) == 0 || !c.mayHoldIncomplete() {
		return nil
	}
	puts := c.stepsWhere(func(s *step) bool { return s.Op == api.OpPut && s.open() })
	return inParallel(ctx, puts, func(ctx context.Context, s *step) error {
		if err := c.dropUnreadable(ctx, s); err != nil {
			return err
		}
		return c.dropUnusableKey(s)
	})
}

// dropUnreadable tries each object that a step takes bytes from, and does without those that the store refuses.
func (c *commit) dropUnreadable(ctx context.Context, s *step) error {
	refused := map[string]bool{}
	var refusal error
	for _, sp := range s.content {
		if sp.from == nil {
			continue
		}
		if _, tried := refused[sp.from.Key]; tried {
			continue
		}
		err := c.g.store.Get(ctx, c.ws.Bucket, sp.from.Key, sp.from.ETag, sp.offset, make([]byte, min(sp.size, 1)))
		switch {
		case err == nil, storage.Gone(err): // which the write will find
			refused[sp.from.Key] = false
		case c.refuses(s, err):
			refused[sp.from.Key], refusal = true, err
		default:
			return err
		}
	}
	if refusal == nil {
		return nil
	}
	s.drop(func(key string) bool { return refused[key] })
	return c.refuse(s, toRead, refusal)
}

// dropUnusableKey has the run's own bytes held under the default encryption if grantd may not use the step's. The stored
// bytes that the key protects stay where they are.
func (c *commit) dropUnusableKey(s *step) error {
	if !s.hasOwnEncryption() {
		return nil
	}
	err := c.transfer.tryWrite(c.ws, s.own.Encryption)
	if !c.refuses(s, err) {
		return err
	}
	s.own.Encryption = storage.Encryption{}
	if s.content.storedSpans() == 0 {
		return nil
	}
	s.drop(func(string) bool { return true })
	return c.refuse(s, toEncrypt, err)
}

// drop makes a step one whose content is lost in part: the bytes of the objects whose keys gone selects.
func (s *step) drop(gone func(key string) bool) {
	remaining := 0
	for i, sp := range s.content {
		if sp.from != nil && gone(sp.from.Key) {
			s.content[i] = span{size: sp.size}
		} else {
			remaining = i + 1
		}
	}
	s.content, s.SHA256, s.origin, s.lost = s.content[:remaining], "", index.Record{}, true
}

// stowFailed returns what the failure to store a step's held content means for the cut. After a first refusal it is sent
// again, and then goes through dropRefused.
func (c *commit) stowFailed(s *step, err error) error {
	switch {
	case !c.refuses(s, err):
		return err
	case s.refusal != "" || !c.mayHoldIncomplete():
		return s.refusalError(toHold, err)
	}
	return c.refuseAndResend(s, toHold, err)
}

// refuseAndResend is refuse for a put whose bytes the sender has to repeat.
func (c *commit) refuseAndResend(s *step, action string, err error) error {
	if err := c.refuse(s, action, err); err != nil {
		return err
	}
	return errResend
}
