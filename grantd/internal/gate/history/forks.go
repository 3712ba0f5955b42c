package history

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// shownAt returns the versions that cuts have replaced, and that were current at one of the notices in seqs, which are in
// order.
func shownAt(batches []ledger.EffectBatch, seqs []int64) (versions []api.Source) {
	written := map[ledger.Slot]int64{}
	for _, b := range batches {
		for _, e := range b.Effects {
			next, _ := slices.BinarySearch(seqs, written[e.Slot()])
			if e.Before != nil && !e.IsDir() && next < len(seqs) && seqs[next] < b.Seq {
				versions = append(versions, api.Source{Path: e.Path, Version: e.Before.Version})
			}
			written[e.Slot()] = b.Seq
		}
	}
	return versions
}

// shownByForks returns the versions in the workspace's history that one of forks shows.
func (h *History) shownByForks(ctx context.Context, ws grant.Workspace, forks []ledger.Fork) ([]api.Source, error) {
	var seqs []int64
	for _, f := range forks {
		if len(f.Parent()) == 0 {
			seqs = append(seqs, f.Seq)
		}
	}
	if len(seqs) == 0 {
		return nil, nil
	}
	batches, err := h.Ledger.EffectsBetween(ctx, ws, "", seqs[0], ledger.Unended)
	return shownAt(slices.DeleteFunc(batches, func(b ledger.EffectBatch) bool { return b.Workspace != ws }), seqs), err
}

// expireVersions deletes the history from before that time, except what one of forks shows and what a later delta rests on.
func (h *History) expireVersions(ctx context.Context, ws grant.Workspace, forks []ledger.Fork, before time.Time) error {
	shown, err := h.shownByForks(ctx, ws, forks)
	if err != nil {
		return err
	}
	needed, names := map[string]bool{}, make([]string, len(shown))
	for i, src := range shown {
		needed[Key(ws, src.Path, src.Version)] = true
		names[i] = objects.VersionName(src.Path, src.Version)
	}
	places, err := h.Ledger.Bundled(ctx, ws, names)
	if err != nil {
		return err
	}
	for _, p := range places {
		needed[bundleKey(ws, p.Bundle)] = true
	}
	if err := h.Ledger.ForgetVersions(ctx, ws, before, names); err != nil {
		return err
	}
	// A delta that is kept from now on rests on no object that is old enough to be deleted.
	bases, err := h.Ledger.DeltaObjects(ctx, ws, "")
	if err != nil {
		return err
	}
	for name := range bases {
		needed[ws.Key(Dir+name)] = true
	}
	return h.deleteOlder(ctx, ws, Dir, before, needed)
}

// expireForks deletes what is left of removed forks, and what the others replaced before that time and no longer need. It
// leaves alone a fork that the ledger does not know, as after a restore.
func (h *History) expireForks(ctx context.Context, ws grant.Workspace, forks []ledger.Fork, before time.Time) error {
	return h.Objects.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(ledger.ForksDir), Delimited: true}, func(page storage.Page) error {
		var failures error
		for _, dir := range page.Prefixes {
			f, err := h.Ledger.Fork(ctx, path.Base(dir))
			switch {
			case err != nil || f.Workspace != ws:
			case f.Removed:
				err = h.DeleteFork(ctx, f)
			default:
				err = h.expireFork(ctx, f, forks, before)
			}
			failures = errors.Join(failures, objects.Ignore(err, ledger.ErrNotFound))
		}
		return failures
	})
}

// expireFork keeps the fork's present files, those that its own forks show, and the bases of its next merges.
func (h *History) expireFork(ctx context.Context, f *ledger.Fork, others []ledger.Fork, before time.Time) error {
	merges, err := h.Ledger.MergesOf(ctx, f.ID())
	if err != nil {
		return err
	}
	batches, err := h.Ledger.EffectsBetween(ctx, f.Workspace, f.ID(), 0, ledger.Unended)
	if err != nil {
		return err
	}
	var seqs []int64
	for _, m := range merges {
		seqs = append(seqs, m.Seq)
	}
	for _, other := range others {
		if other.Parent().ID() == f.ID() {
			seqs = append(seqs, other.Seq)
		}
	}
	slices.Sort(seqs)
	needed := map[string]bool{}
	key := func(path, version string) string { return held.Key(f.Workspace, "", path, version) }
	for _, b := range batches {
		for _, e := range b.Effects {
			if e.Before != nil && b.Created.Before(before) {
				delete(needed, key(e.Path, e.Before.Version))
			}
			if e.After != nil {
				needed[key(e.Path, e.After.Version)] = true
			}
		}
	}
	for _, src := range shownAt(batches, seqs) {
		needed[key(src.Path, src.Version)] = true
	}
	// Content that no effect names may belong to a cut that is still being written.
	return h.deleteOlder(ctx, f.Workspace, ledger.ForkDir(f.ID()), before.Add(-longestCut), needed)
}

// longestCut is far more than a cut takes from its first object to its record.
const longestCut = 24 * time.Hour

// DeleteFork deletes the content of a fork that has been removed.
func (h *History) DeleteFork(ctx context.Context, f *ledger.Fork) error {
	ws := f.Workspace
	return h.Objects.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(ledger.ForkDir(f.ID()))}, func(page storage.Page) error {
		keys := make([]storage.Object, len(page.Objects))
		for i, o := range page.Objects {
			keys[i].Key = o.Key
		}
		_, err := h.Objects.DeleteMany(ctx, ws.Bucket, keys)
		return err
	})
}
