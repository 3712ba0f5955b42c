package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Expire deletes the history and packs that are past their time, and what crashes have left: unfinished uploads, a probe's
// objects, and content that no held change needs. Held changes, and what forks show,
// never expire. A failure in one workspace does not
// stop the others, and a workspace that grantd cannot even list is no failure.
func (h *History) Expire(ctx context.Context, now time.Time) error {
	failures := h.Objects.AbortAbandoned(ctx, "", now)
	workspaces, err := h.Ledger.Workspaces(ctx)
	for _, ws := range workspaces {
		if err := h.expireIn(ctx, ws, now); err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot expire the history of %s: %w", ws, err))
		}
	}
	return errors.Join(failures, err)
}

func (h *History) expireIn(ctx context.Context, ws grant.Workspace, now time.Time) error {
	if _, err := h.Objects.Ping(ctx, ws); storage.Barred(err) {
		slog.Warn("leaving a workspace's history as it is", "workspace", ws, "error", err)
		return nil
	} else if err != nil {
		return err
	}
	before := now.Add(-h.Lifetime)
	forks, err := h.Ledger.ForksAround(ctx, ws)
	if err != nil {
		return err
	}
	if err := h.expireVersions(ctx, ws, forks, before); err != nil {
		return err
	}
	if err := h.expireForks(ctx, ws, forks, before); err != nil {
		return err
	}
	if err := h.deleteOlder(ctx, ws, objects.ProbeDir, now.Add(-time.Hour), nil); err != nil {
		return err
	}
	if err := h.Index.Expire(ctx, ws, before); err != nil {
		return err
	}
	var failures error
	err = h.Objects.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(held.Dir), Delimited: true}, func(page storage.Page) error {
		for _, dir := range page.Prefixes {
			failures = errors.Join(failures, h.pruneIfFinished(ctx, ws, path.Base(dir)))
		}
		return nil
	})
	return errors.Join(failures, err)
}

func (h *History) pruneIfFinished(ctx context.Context, ws grant.Workspace, holder string) error {
	if standing, err := h.Ledger.Standing(ctx, holder); err != nil || standing.Open {
		return err
	}
	ctx, unlock, err := h.Locks.Runs.Lock(ctx, lock.Set{holder: true})
	if err != nil {
		return err
	}
	defer unlock()
	return h.PruneHeld(ctx, ws, holder)
}

// PruneHeld deletes the content that a finished run no longer holds, unless another run under its grant may rest on it.
// The caller has locked the run.
func (h *History) PruneHeld(ctx context.Context, ws grant.Workspace, holder string) error {
	siblings, err := h.Ledger.Siblings(ctx, holder)
	if err != nil || slices.ContainsFunc(siblings, func(s ledger.Sibling) bool { return s.Ended.IsZero() }) {
		return err
	}
	siblings = slices.DeleteFunc(siblings, func(s ledger.Sibling) bool { return !s.OnHeld })
	err = objects.Parallel(ctx, siblings, func(ctx context.Context, s ledger.Sibling) error {
		state, err := h.Held.Load(ctx, ws, s.ID)
		if err == nil && slices.ContainsFunc(state.Entries, func(e *held.Entry) bool { return e.OnSibling }) {
			return objects.ErrStop
		}
		return err
	})
	if err != nil {
		return objects.Ignore(err, objects.ErrStop)
	}
	return h.Held.Prune(ctx, ws, holder)
}

// deleteOlder deletes the objects in dir that were written before that time, except those whose keys are needed.
func (h *History) deleteOlder(ctx context.Context, ws grant.Workspace, dir string, before time.Time, needed map[string]bool) error {
	// The store gives times in whole seconds.
	old := func(o storage.Object) bool { return o.Modified.Add(time.Second).Before(before) && !needed[o.Key] }
	return h.Objects.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(dir)}, func(page storage.Page) error {
		names := lock.Set{}
		var keys []string
		for _, o := range page.Objects {
			if old(o) {
				names.Add(lock.Name(ws, o.Key), true)
				keys = append(keys, o.Key)
			}
		}
		ctx, unlock, err := h.Locks.Keys.Lock(ctx, names)
		if err != nil {
			return err
		}
		defer unlock()
		current, err := h.Objects.Find(ctx, ws.Bucket, keys) // a cut may have just kept the same version again
		if err != nil {
			return err
		}
		var expired []storage.Object
		for key, o := range current {
			if old(o) {
				expired = append(expired, storage.Object{Key: key})
			}
		}
		_, err = h.Objects.DeleteMany(ctx, ws.Bucket, expired)
		return err
	})
}
