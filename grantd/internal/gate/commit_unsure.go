package gate

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// followUpFor is how long the store has to come back and say what became of a request.
const followUpFor = time.Hour

// followUp finds out, in the background, which of a strict cut's failed requests were carried out all the same, and
// records those. Any other cut is sent again, and finds out then.
func (c *commit) followUp() {
	if !c.strict {
		return
	}
	// The caller goes on reading the cut's own steps.
	late := &commit{g: c.g, run: c.run, ws: c.ws, cut: api.NewID(), holder: c.holder}
	for _, s := range c.stepsWhere(func(s *step) bool { return s.unsure != nil && s.open() }) {
		late.steps = append(late.steps, new(*s))
	}
	if len(late.steps) == 0 {
		return
	}
	c.g.writes.background.Go(func() {
		ctx, cancel := context.WithTimeout(c.g.writes.lifetime, followUpFor)
		defer cancel()
		// A request that stalled can land after the first look.
		for _, pause := range []time.Duration{0, lingering} {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
			if err := api.Retry(ctx, func() error { return late.recordLanded(ctx) }); err != nil {
				slog.Warn("cannot tell whether a change that failed reached the bucket", "run", c.run.ID, "error", err)
				return
			}
		}
	})
}

// recordLanded records the open steps that the bucket shows to be done.
func (c *commit) recordLanded(ctx context.Context) error {
	err := inParallel(ctx, c.stepsWhere((*step).open), func(ctx context.Context, s *step) error {
		now := *s // the step keeps what it found, which it replaced
		if err := c.head(ctx, &now); err != nil {
			return err
		}
		if version := now.earlierVersion(); version != "" {
			s.result = api.Result{Outcome: api.Published, Version: version, SHA256: cmp.Or(s.sent, s.origin.SHA256)}
		} else if s.Op == api.OpDelete && now.found.ETag == "" {
			s.result = api.Result{Outcome: api.Published}
		}
		return nil
	})
	return cmp.Or(c.record(ctx, false), err)
}
