package history

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// A version that one run both wrote and replaced is interim: neither undo nor diff needs it. It is kept because the run has
// pinned it, or because another run may have it open, which cannot be known at the time. Once the writer has finished and the
// others have reported, it is deleted unless one of them, or a fork, has it. Small ones are left to expire.

// markInterim records which of the versions that have been kept are interim. existed has those that history had before.
// Any other reason to keep a version ends its being interim.
func (h *History) markInterim(ctx context.Context, ws grant.Workspace, kept []*Kept, existed map[api.Source]Copy) error {
	writers := map[string]string{}
	for _, k := range kept {
		if k.Object.Size >= Large && !k.failed() {
			writers[nameOf(k.source())] = k.Writer
		}
	}
	marked, err := h.Ledger.Interims(ctx, ws, slices.Collect(maps.Keys(writers)))
	if err != nil {
		return err
	}
	marked = slices.DeleteFunc(marked, func(v ledger.Interim) bool { return v.Run == writers[v.Name] })
	if err := h.Ledger.DropInterims(ctx, ws, interimNames(marked)); err != nil {
		return err
	}
	for _, k := range kept {
		name := nameOf(k.source())
		if _, had := existed[k.source()]; writers[name] != "" && !had {
			if err := h.Ledger.AddInterim(ctx, ws, ledger.Interim{Name: name, Path: k.Path, Version: k.Object.ETag, Run: k.Writer}); err != nil {
				return err
			}
		}
	}
	return nil
}

func interimNames(versions []ledger.Interim) []string {
	names := make([]string, len(versions))
	for i, v := range versions {
		names[i] = v.Name
	}
	return names
}

// pinLock names the lock that pins of a path's versions share. With the path's own, it keeps them all from being kept.
func pinLock(ws grant.Workspace, path string) string { return LockName(ws, path, "") }

// DropInterim deletes the interim versions that nobody needs, of the runs that finished at least delay ago. That is the time
// that nodes have to hear of the last cut, and to report what they have opened.
func (h *History) DropInterim(ctx context.Context, now time.Time, delay time.Duration) error {
	writers, failures := h.Ledger.InterimWriters(ctx, now.Add(-delay))
	for i, w := range writers {
		if err := h.dropInterimOf(ctx, &writers[i], now, delay); err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot drop the interim versions of run %s: %w", w.ID, err))
		}
	}
	return failures
}

func (h *History) dropInterimOf(ctx context.Context, writer *ledger.Run, now time.Time, delay time.Duration) error {
	ws := writer.Workspace
	versions, err := h.Ledger.InterimsOf(ctx, writer.ID)
	if err != nil {
		return err
	}
	// Its node may yet publish changes that rest on them, and a merge of what it holds needs their bases.
	if writer.Exit.Unpublished || writer.Review == api.ReviewHeld || now.Sub(writer.Ended) > h.Lifetime {
		return h.Ledger.DropInterims(ctx, ws, interimNames(versions))
	}
	others, err := h.Ledger.Overlapping(ctx, writer, writer.Ended.Add(delay))
	if err != nil || slices.ContainsFunc(others, func(o ledger.Overlapping) bool { return !o.Reported }) {
		return err
	}
	unneeded, err := h.unneeded(ctx, ws, versions, others)
	if err != nil {
		return err
	}
	for path, names := range unneeded {
		if err := h.deleteInterim(ctx, writer, path, slices.Collect(maps.Keys(names))); err != nil {
			return err
		}
	}
	return h.Ledger.DropInterims(ctx, ws, interimNames(versions))
}

// unneeded returns, by path, the names of those of versions that no fork shows and none of the other runs has used.
func (h *History) unneeded(ctx context.Context, ws grant.Workspace, versions []ledger.Interim, others []ledger.Overlapping,
) (map[string]map[string]bool, error) {
	names := map[string]map[string]bool{}
	for _, v := range versions {
		if names[v.Path] == nil {
			names[v.Path] = map[string]bool{}
		}
		names[v.Path][v.Name] = true
	}
	for _, other := range others {
		err := h.Ledger.Events(ctx, other.ID, func(e receipt.Event) error {
			switch {
			case e.IsFolded() && (e.Kind == receipt.Read || e.Kind == receipt.Served || e.Kind == receipt.Staged):
				clear(names)
			case names[e.Path] == nil:
			case e.Kind == receipt.Staged: // the event does not say on which version the change rests
				delete(names, e.Path)
			default:
				delete(names[e.Path], objects.VersionName(e.Path, e.Version))
				delete(names[e.Path], objects.VersionName(e.Path, e.Base))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	forks, err := h.Ledger.ForksAround(ctx, ws)
	if err != nil {
		return nil, err
	}
	shown, err := h.shownByForks(ctx, ws, forks)
	for _, src := range shown {
		delete(names[src.Path], nameOf(src))
	}
	return names, err
}

// deleteInterim deletes those versions of a path that are still interim, apart from the objects that a delta rests on.
func (h *History) deleteInterim(ctx context.Context, writer *ledger.Run, path string, names []string) error {
	ws := writer.Workspace
	ctx, unlock, err := h.Locks.Keys.Lock(ctx, lock.Set{lock.Name(ws, ws.Key(path)): true, pinLock(ws, path): true})
	if err != nil {
		return err
	}
	defer unlock()
	versions, err := h.Ledger.Interims(ctx, ws, names)
	if err != nil {
		return err
	}
	names = interimNames(slices.DeleteFunc(versions, func(v ledger.Interim) bool { return v.Run != writer.ID }))
	usedBefore, err := h.Ledger.DeltaObjects(ctx, ws, path)
	if err != nil {
		return err
	}
	if err := h.Ledger.DropDeltas(ctx, ws, names); err != nil {
		return err
	}
	used, err := h.Ledger.DeltaObjects(ctx, ws, path)
	if err != nil {
		return err
	}
	// A plain copy that a deleted delta rested on is a version in its own right.
	maps.DeleteFunc(usedBefore, func(name string, _ bool) bool { return !HasNoProperties(ws, ws.Key(Dir+name)) })
	var unused []storage.Object
	for _, name := range slices.AppendSeq(names, maps.Keys(usedBefore)) {
		if !used[name] {
			unused = append(unused, storage.Object{Key: ws.Key(Dir + name)})
		}
	}
	_, err = h.Objects.DeleteMany(ctx, ws.Bucket, unused)
	return err
}
