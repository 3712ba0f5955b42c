package commit

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// uncertainFor is how long the store has to come back and say what became of a request.
const uncertainFor = time.Hour

// resolveUncertain finds out, in the background, which failed requests were carried out all the same, and records those.
// It is for a cut that will not be sent again, and takes its steps over.
func (a *attempt) resolveUncertain(steps []*step) {
	steps = where(steps, func(s *step) bool { return s.uncertain != nil && s.undecided() })
	if len(steps) == 0 {
		return
	}
	late := &attempt{Committer: a.Committer, standing: a.standing, cut: &cut{Request: Request{Run: a.Run, ID: api.NewID(), Holder: a.Holder}, ws: a.ws}}
	for _, s := range steps {
		late.changes = append(late.changes, s.change)
	}
	a.background.Go(func() {
		ctx, cancel := context.WithTimeout(a.lifetime, uncertainFor)
		defer cancel()
		// A request that stalled can land after the first look.
		for _, pause := range []time.Duration{0, lock.Linger} {
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return
			}
			if err := api.Retry(ctx, func() error { return late.recordLanded(ctx, steps) }); err != nil {
				slog.Warn("cannot tell whether a change that failed reached the bucket", "run", a.Run.ID, "error", err)
				return
			}
		}
	})
}

// recordLanded records the undecided steps that the bucket shows to be done.
func (a *attempt) recordLanded(ctx context.Context, steps []*step) error {
	err := objects.Parallel(ctx, where(steps, (*step).undecided), func(ctx context.Context, s *step) error {
		now, err := a.Objects.Head(ctx, a.ws.Bucket, s.key)
		if objects.Ignore(err, storage.ErrNotFound) != nil {
			return err
		}
		if version := s.versionWrittenBy(now); version != "" {
			s.result = api.Result{Outcome: api.Published, Version: version, SHA256: cmp.Or(s.sentSHA256, s.origin.SHA256)}
		} else if s.Op == api.OpDelete && now.ETag == "" {
			s.result = api.Result{Outcome: api.Published}
		}
		return nil
	})
	return cmp.Or(a.record(ctx, steps, false), err)
}
