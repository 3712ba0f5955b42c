package commit

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// What the store can refuse to do for a change.
const (
	toDescribe = "describe this file"
	toKeep     = "copy this file to history"
	toWrite    = "write this file"
	toDelete   = "delete this file"
	toHold     = "take this file's held content"
	toRead     = "read stored bytes that the change rests on"
	toEncrypt  = "encrypt with the key of stored bytes that the change rests on"
)

// refuse fails or holds the cut for a change that the store refuses.
func (c *cut) refuse(ch *change, action string, err error) error {
	code, message := storage.Cause(err)
	slog.Warn("the store refuses a change", "run", c.Run.ID, "bucket", c.ws.Bucket, "key", ch.key, "code", code, "message", message)
	reason, hint := ch.explainRefusal(action, err)
	if c.Mode.failsOnConflict() {
		return ch.failure(api.CodeInternal, reason, hint)
	}
	c.hold(reasonRefused)
	ch.refusal = reason + "; " + hint
	return nil
}

// refuseAndResend is refuse for a put whose inline bytes have been used up.
func (c *cut) refuseAndResend(ch *change, action string, err error) error {
	if err := c.refuse(ch, action, err); err != nil {
		return err
	}
	return ErrResend
}

func (c *change) explainRefusal(action string, err error) (reason, hint string) {
	// Whoever reads this change may not know of the paths that it takes bytes from, and the store may name those.
	onePath := !slices.ContainsFunc(c.sources(), func(src api.Source) bool { return src.Path != c.Path })
	cause, hint := objects.ExplainRefusal(err, onePath)
	return fmt.Sprintf("the store refuses to %s (%s)", action, cause), hint
}

// unlessRefused returns err, unless it is a lasting refusal of the change, which it deals with.
func (a *attempt) unlessRefused(ch *change, action string, err error) error {
	if a.transfer.Refuses(ch.key, err) {
		return a.refuse(ch, action, err)
	}
	return err
}

// refusals returns each refusal by the index of its change.
func (c *cut) refusals() map[int]string {
	refusals := map[int]string{}
	for i, ch := range c.changes {
		if ch.refusal != "" {
			refusals[i] = ch.refusal
		}
	}
	return refusals
}

// mayHoldIncomplete reports whether holding what can be held is better than failing. It is not if the caller is there to
// hear of the failure, or if the content is safe with another run.
func (c *cut) mayHoldIncomplete() bool { return !c.Mode.failsOnConflict() && c.Holder == c.Run.ID }

// dropRefused prepares a cut that has met a refusal to be held. It takes out the stored bytes that cannot be copied, before
// the body is used up on a write that has to fail.
func (p planner) dropRefused(ctx context.Context, steps []*step) error {
	if len(p.refusals()) == 0 || !p.mayHoldIncomplete() {
		return nil
	}
	return objects.Parallel(ctx, where(steps, (*step).needsContent), func(ctx context.Context, s *step) error {
		if err := p.dropUnreadable(ctx, s); err != nil {
			return err
		}
		return p.dropUnusableKey(s)
	})
}

// dropUnreadable tries each object that a step takes bytes from, and does without those that the store refuses.
func (p planner) dropUnreadable(ctx context.Context, s *step) error {
	refused := map[string]bool{}
	var refusal error
	for _, span := range s.content {
		if span.From == nil {
			continue
		}
		if _, tried := refused[span.From.Key]; tried {
			continue
		}
		err := p.Objects.Get(ctx, p.ws.Bucket, span.From.Key, span.From.ETag, span.Offset, make([]byte, min(span.Size, 1)))
		switch {
		case err == nil, storage.Gone(err): // the write will find that it is gone
			refused[span.From.Key] = false
		case p.transfer.Refuses(s.key, err):
			refused[span.From.Key] = true
			refusal = err
		default:
			return err
		}
	}
	if refusal == nil {
		return nil
	}
	s.data = s.without(func(key string) bool { return refused[key] })
	return p.refuse(s.change, toRead, refusal)
}

// dropUnusableKey has the run's own bytes held under the default encryption if grantd may not use the step's. The stored
// bytes that the key protects stay where they are.
func (p planner) dropUnusableKey(s *step) error {
	if !s.hasOwnEncryption() {
		return nil
	}
	err := p.transfer.TryWrite(s.own.Encryption)
	if !p.transfer.Refuses(s.key, err) {
		return err
	}
	s.own.Encryption = storage.Encryption{}
	if s.content.StoredSpans() == 0 {
		return nil
	}
	s.data = s.without(func(string) bool { return true })
	return p.refuse(s.change, toEncrypt, err)
}

// without returns incomplete data, in which zeros stand in for the bytes of the objects whose keys dropped selects.
func (d data) without(dropped func(key string) bool) data {
	content, kept := slices.Clone(d.content), 0
	for i, span := range content {
		if span.From != nil && dropped(span.From.Key) {
			content[i] = objects.Span{Size: span.Size}
		} else {
			kept = i + 1
		}
	}
	return data{content: content[:kept], incomplete: true}
}
