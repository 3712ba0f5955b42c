package server

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// expireEvery is small beside the days for which history is kept.
	expireEvery = time.Hour
	// moveOutputEvery is also how long an ended run's output stays in the ledger at least, since most is read soon after.
	moveOutputEvery = 10 * time.Minute
	// guardEvery is short, because a revocation survives a restore of the ledger only once its marker is in the bucket.
	guardEvery = time.Second
	// stampEvery bounds how recent a backup can be and still be recognised as one after a restore.
	stampEvery = time.Minute
	// noticeLifetime is far longer than it takes a run to notice changes by listing again.
	noticeLifetime = time.Hour
)

// Upkeep runs grantd's periodic jobs until ctx ends.
func (s *Server) Upkeep(ctx context.Context) {
	var wg sync.WaitGroup
	// Nodes cannot report while grantd is down or cannot reach its ledger, so their silence counts only from the end of
	// that.
	started := time.Now()
	wg.Go(func() {
		s.every(ctx, s.LostAfter/4, "check on runs", func(now time.Time) error {
			err := errors.Join(s.Ledger.Seen(ctx, s.presence.collect(), now), s.Ledger.FinishImplicit(ctx, now))
			if err != nil || time.Since(now) > s.LostAfter/4 {
				started = time.Now()
			} else if since := now.Add(-s.LostAfter); since.After(started) {
				err = s.Ledger.MarkLost(ctx, since)
			}
			return err
		})
	})
	wg.Go(func() {
		s.every(ctx, min(expireEvery, s.History), "expire history", func(now time.Time) error {
			return errors.Join(s.Gate.History.Expire(ctx, now), s.Ledger.DropPacks(ctx, now.Add(-s.History)), s.Ledger.Prune(ctx, now.Add(-noticeLifetime)))
		})
	})
	wg.Go(func() {
		s.every(ctx, s.LostAfter/4, "drop interim versions", func(now time.Time) error { return s.Gate.History.DropInterim(ctx, now, s.LostAfter/2) })
	})
	wg.Go(func() {
		s.every(ctx, s.LostAfter/4, "roll back abandoned cuts", func(time.Time) error { return s.Gate.Commits.RollBackAbandoned(ctx) })
	})
	wg.Go(func() {
		s.every(ctx, s.LostAfter/4, "tidy sessions", func(now time.Time) error { return s.sessions.tidy(ctx, now, s.History) })
	})
	wg.Go(func() {
		s.every(ctx, sealEvery, "seal receipts", func(now time.Time) error { return s.sealer.sealDue(ctx, now) })
	})
	wg.Go(func() {
		s.every(ctx, guardEvery, "compare the ledger's revocations with the bucket's", func(now time.Time) error {
			return errors.Join(s.Guard.Tend(ctx, now), s.Guard.Sweep(ctx))
		})
	})
	wg.Go(func() {
		s.every(ctx, stampEvery, "stamp the ledger", func(time.Time) error { return s.Guard.Stamp(ctx) })
	})
	wg.Go(func() {
		s.every(ctx, heartbeatEvery, "close unanswered requests", func(now time.Time) error { return s.Ledger.Requests.Expire(ctx, now) })
	})
	wg.Go(func() {
		pause := min(moveOutputEvery, s.History)
		s.every(ctx, pause, "move output to the bucket", func(now time.Time) error { return s.output.moveIdle(ctx, now.Add(-pause)) })
	})
	wg.Go(func() {
		m := &mover{ledger: s.Ledger, locks: s.Gate.Locks, sealer: s.sealer}
		s.every(ctx, min(expireEvery, s.History), "move old runs' rows to the bucket", func(now time.Time) error {
			return m.moveOld(ctx, now.Add(-s.History))
		})
	})
	if s.Retention > 0 {
		wg.Go(func() {
			s.every(ctx, min(expireEvery, s.Retention), "remove old runs", func(now time.Time) error {
				return s.remover.removeOld(ctx, now.Add(-s.Retention))
			})
		})
	}
	wg.Wait()
}

// every runs a job now, and again after each pause.
func (s *Server) every(ctx context.Context, pause time.Duration, what string, job func(now time.Time) error) {
	for {
		if err := job(time.Now()); err != nil && ctx.Err() == nil {
			s.Log.Error("cannot "+what, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}
