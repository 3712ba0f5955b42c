package gate

import (
	"context"
	"sync"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// keptAhead is the most replacements for which a cut fills history before it knows that their conditions hold. Beyond
// that the round trip that it saves no longer counts.
const keptAhead = 32

// needsHistory reports whether the version that a step replaces or deletes must be kept. The run's own need not be,
// unless another run may have read it or another step takes bytes from it. Where the run sees only its own versions all
// are kept, or finding one in history would tell it that an unseen file had the same bytes.
func (c *commit) needsHistory(s *step) bool {
	return !c.reverting && (!s.wrote || s.lent || c.standing.Overlapped || !c.run.Rules.Check(grant.Read, s.Path, false).Allowed)
}

// keepAhead copies the bases of a small cut's small files to history while their conditions are being checked. A copy
// that fails is left to keepHistory. The caller calls inspected once the steps' found are set.
func (c *commit) keepAhead(ctx context.Context) (inspected func(), err error) {
	steps := c.stepsWhere(func(s *step) bool { return s.inherits() && s.bound() && s.Size() <= partSize })
	if len(steps) > keptAhead || c.held() != "" {
		steps = nil
	}
	for _, s := range steps {
		s.found.ETag = s.Base // until the bucket says otherwise
	}
	if err := c.markWritten(ctx, steps); err != nil {
		return nil, err
	}
	var copies sync.WaitGroup
	reversible, enforced := c.needsPriors(), c.transfer.enforced
	copied := make([]bool, len(steps))
	ctx, cancel := context.WithCancel(ctx)
	for i, s := range steps {
		wanted := c.needsHistory(s) || reversible && s.Size() <= maxBundled
		base := storage.Object{Key: s.key, ETag: s.Base}
		// A copy must not be less well encrypted than its original, even for a moment.
		if wanted && enforced.CanCopy(base) && c.g.store.HasDefaultEncryption(c.ws.Bucket, base, enforced.Features) {
			copies.Go(func() {
				untagged := storage.Header{ReplaceTags: enforced.Tags}
				_, err := c.g.store.Copy(ctx, c.ws.Bucket, historyKey(c.ws, s.Path, s.Base), base, untagged, storage.Condition{})
				copied[i] = err == nil
			})
		}
	}
	return func() {
		defer cancel()
		for _, s := range steps {
			if s.found.Size > storage.MaxCopy {
				cancel()
			}
		}
		copies.Wait()
		for i, s := range steps {
			if copied[i] && s.found.ETag == s.Base && isPlain(s.found) {
				s.kept = new(spanOf(storage.Object{Key: historyKey(c.ws, s.Path, s.Base), Size: s.found.Size}))
			}
		}
	}, nil
}

// keepHistory copies to history the versions that the cut is about to replace or delete.
func (c *commit) keepHistory(ctx context.Context) error {
	if c.held() != "" {
		return nil
	}
	reversible := c.needsPriors()
	steps := c.stepsWhere(func(s *step) bool {
		return !s.isDir() && s.bound() && s.found.ETag != "" && s.kept == nil && (reversible || c.needsHistory(s))
	})
	versions := make([]*keepsake, len(steps))
	for i, s := range steps {
		versions[i] = &keepsake{path: s.Path, live: s.found, lent: s.lent, spare: !c.needsHistory(s) && s.found.Size > maxBundled}
	}
	if err := c.transfer.keep(ctx, c.ws, versions); err != nil {
		return err
	}
	for i, s := range steps {
		if err := c.noteKept(s, versions[i]); err != nil {
			return err
		}
	}
	// A bundle is looked in first, and may have the same bytes with the header that they had earlier.
	var copied []string
	for _, s := range c.steps {
		if s.kept != nil && s.kept.from != nil && s.kept.from.Key == historyKey(c.ws, s.Path, s.found.ETag) {
			copied = append(copied, versionName(s.Path, s.found.ETag))
		}
	}
	return c.g.ledger.Unbundle(ctx, c.ws, copied)
}

// noteKept tells a step how keeping the version that it found has ended.
func (c *commit) noteKept(s *step, k *keepsake) error {
	if live := c.g.withPinnedProperties(c.ws, k); live.Inspected {
		s.inspected = &live
	}
	switch {
	case k.refusal != nil:
		return c.refuse(s, toKeep, k.refusal)
	case k.gone:
		return c.unlessRefused(s, toKeep, errMoved)
	case k.spare:
		c.spares = append(c.spares, storage.Object{Key: historyKey(c.ws, s.Path, s.found.ETag)})
	}
	s.kept, s.keptType = &k.kept, k.live.ContentType
	return nil
}

// dropSpares deletes the copies that only a rollback needed, so that a database does not leave one at every cut. A run
// that has started meanwhile may have been shown them.
func (c *commit) dropSpares(ctx context.Context) error {
	if len(c.spares) == 0 {
		return nil
	}
	standing, err := c.g.ledger.Standing(ctx, c.run.ID)
	if err == nil && !standing.Overlapped {
		_, err = c.g.store.DeleteMany(ctx, c.ws.Bucket, c.spares)
	}
	return err
}
