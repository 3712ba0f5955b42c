package server

import (
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// followAfter is how long a call runs before it starts to follow the ledger for the end of its grant. Most calls are over
// by then and cost no goroutine, and the delay is well within the second in which a revocation must take effect.
const followAfter = 250 * time.Millisecond

// confirmed runs confirm on the run's grant before a call.
func (s *grantStore) confirmed(next runHandler) runHandler {
	return func(c *call, r *run) error {
		if err := s.confirm(c, r.currentGrant); err != nil {
			return err
		}
		return next(c, r)
	}
}

// inForce refuses a call whose grant has ended, and breaks off one whose grant ends while it is under way.
func (s *grantStore) inForce(next runHandler) runHandler {
	return s.confirmed(func(c *call, r *run) error {
		if err := r.ended(time.Now()); err != nil {
			return err
		}
		ctx, stop := context.WithCancelCause(c.ctx)
		follow := time.AfterFunc(followAfter, func() { stop(s.awaitEnd(ctx, r.claims)) })
		// ctx is not cancelled here, because the reply still needs its cause. It ends with the request.
		defer follow.Stop()
		defer c.client.Drain(ctx) // a spool's bytes must not go out after the grant's end either
		c.ctx = ctx
		return next(c, r)
	})
}

// awaitEnd returns why a grant has ended, once it has, or nil once ctx ends.
func (s *grantStore) awaitEnd(ctx context.Context, claims *grant.Claims) error {
	changed, stop := s.ledger.Follow(claims)
	defer stop()
	for {
		g, err := s.live(ctx, claims.ID)
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(time.Until(g.claims.Expiry())):
		}
	}
}
