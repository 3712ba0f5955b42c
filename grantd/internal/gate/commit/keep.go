package commit

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// maxKeptAhead is the most replacements for which a cut fills history before it knows that their conditions hold. That saves
// one round trip, which no longer counts in a larger cut.
const maxKeptAhead = 32

// isKept reports whether history has the version that the step found.
func (s *step) isKept() bool { return s.kept != nil && !s.kept.Gone && s.kept.Refusal == nil }

// needsHistory reports whether the version at path must outlast the cut. One that the run wrote itself need not, unless
// another run may have read it. Where the run sees only its own versions all are kept, or finding one in history would tell
// it that an unseen file had the same bytes.
func (a *attempt) needsHistory(path string, wrote bool) bool {
	return a.Mode != modeRollback && (!wrote || a.standing.Overlapped || !a.Run.Reads(path))
}

// keepAhead starts to copy the bases of a small cut's small files to history, while their conditions are being checked.
// await returns the copies that turn out to be right for steps. The others are left to keepReplaced.
func (p planner) keepAhead(ctx context.Context) (await func(steps []*step) map[*change]*history.Kept, err error) {
	changes := where(p.changes, func(ch *change) bool {
		_, derived := history.Derivable(ch.Change.Change) // its base may need no copy
		return ch.inheritsHeader() && ch.toPublish() && ch.Size() <= objects.PartSize && !derived
	})
	if len(changes) == 0 || len(changes) > maxKeptAhead || !p.toBucket() {
		return func([]*step) map[*change]*history.Kept { return nil }, nil
	}
	bases := make([]api.Source, len(changes))
	for i, ch := range changes {
		bases[i] = api.Source{Path: ch.Path, Version: ch.Base}
	}
	wrote, err := p.Ledger.Wrote(ctx, p.Run.ID, bases)
	if err != nil {
		return nil, err
	}
	var copies sync.WaitGroup
	copied := make([]bool, len(changes))
	reversible, enforced := p.needsPriors(), p.transfer.Enforced
	ctx, cancel := context.WithCancel(ctx)
	for i, ch := range changes {
		wanted := p.needsHistory(ch.Path, wrote[i]) || reversible && ch.Size() <= history.MaxBundled
		wanted = wanted && (!wrote[i] || ch.Size() < history.Large) // only Keep can tell whether a version is interim
		base := storage.Object{Key: ch.key, ETag: ch.Base}
		// A copy must not be less well encrypted than its original, even for a moment.
		if wanted && enforced.CanCopy(base) && p.Objects.HasDefaultEncryption(p.ws.Bucket, base, enforced.Features) {
			copies.Go(func() {
				untagged := storage.Header{ReplaceTags: enforced.Tags}
				_, err := p.Objects.Copy(ctx, p.ws.Bucket, history.Key(p.ws, ch.Path, ch.Base), base, untagged, storage.Condition{})
				copied[i] = err == nil
			})
		}
	}
	return func(steps []*step) map[*change]*history.Kept {
		defer cancel()
		steps = where(steps, func(s *step) bool { return slices.Contains(changes, s.change) })
		// Without steps the cut has failed, and a large base is copied sooner in parts.
		if len(steps) == 0 || slices.ContainsFunc(steps, func(s *step) bool { return s.found.Size > storage.MaxCopy }) {
			cancel()
		}
		copies.Wait()
		kept := map[*change]*history.Kept{}
		for _, s := range steps {
			if copied[slices.Index(changes, s.change)] && s.found.ETag == s.Base && objects.IsPlain(s.found) {
				bytes := objects.Content{objects.SpanOf(storage.Object{Key: history.Key(p.ws, s.Path, s.Base), Size: s.found.Size})}
				kept[s.change] = &history.Kept{Version: history.Version{Path: s.Path, Object: s.found}, Bytes: bytes}
			}
		}
		return kept
	}, nil
}

// keepReplaced copies to history the versions that the cut is about to replace or delete. It returns them with those that
// were kept ahead.
func (p planner) keepReplaced(ctx context.Context, steps []*step, ahead map[*change]*history.Kept) (map[*change]*history.Kept, error) {
	if !p.toBucket() {
		return ahead, nil
	}
	reversible, sources := p.needsPriors(), sourcesAmong(steps)
	var due []*step
	var versions []history.Version
	for _, s := range steps {
		if !s.replacesFile() || ahead[s.change] != nil {
			continue
		}
		needed := p.needsHistory(s.Path, s.wrote && !sources[s])
		if needed || reversible {
			due = append(due, s)
			v := history.Version{Path: s.Path, Object: s.found, Needed: sources[s], Temporary: !needed && s.found.Size > history.MaxBundled}
			if s.wrote && p.Run.Reads(s.Path) {
				v.Writer = p.Run.ID
			}
			versions = append(versions, v)
		}
	}
	outcomes, err := p.History.Keep(ctx, p.transfer, versions)
	if err != nil {
		return nil, err
	}
	kept := map[*change]*history.Kept{}
	maps.Copy(kept, ahead)
	for i, s := range due {
		kept[s.change] = outcomes[i]
		switch {
		case outcomes[i].Refusal != nil:
			err = p.refuse(s.change, toKeep, outcomes[i].Refusal)
		case outcomes[i].Gone:
			err = p.unlessRefused(s.change, toKeep, objects.ErrMoved)
		}
		if err != nil {
			return nil, err
		}
	}
	return kept, p.History.Copied(ctx, p.ws, slices.Collect(maps.Values(ahead)))
}

// deleteTemporary deletes the copies that only a rollback needed, so that a database does not leave one at every cut. They
// stay if another run has started meanwhile, because it may have been shown them.
func (a *attempt) deleteTemporary(ctx context.Context, steps []*step) error {
	var copies []storage.Object
	for _, s := range steps {
		if s.isKept() && s.kept.Temporary {
			copies = append(copies, storage.Object{Key: history.Key(a.ws, s.Path, s.kept.Object.ETag)})
		}
	}
	if len(copies) == 0 {
		return nil
	}
	standing, err := a.Ledger.Standing(ctx, a.Run.ID)
	if err == nil && !standing.Overlapped {
		_, err = a.Objects.DeleteMany(ctx, a.ws.Bucket, copies)
	}
	return err
}

// derive tells history what the versions that this attempt has published share with those before them.
func (a *attempt) derive(ctx context.Context, steps []*step) error {
	for _, s := range where(steps, func(s *step) bool { return s.Op == api.OpPut && !s.publishedAt.IsZero() }) {
		if err := a.History.Derive(ctx, a.ws, s.Change.Change, s.result.Version); err != nil {
			return err
		}
	}
	return nil
}
