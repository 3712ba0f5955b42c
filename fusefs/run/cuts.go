package run

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// flushEvery is how far grantd's copy of a live run's log may lag.
	flushEvery  = time.Second
	shipTimeout = 5 * time.Second
)

func every(period time.Duration, f func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(period):
				f(ctx)
			}
		}
	}
}

func (r *Run) timedCut(ctx context.Context) {
	if r.stopReason() != "" {
		return
	}
	if err := r.publisher.Publish(ctx, staging.Timed); err != nil && ctx.Err() == nil {
		slog.Error("cannot publish", "run", r.ID, "error", err)
	}
	r.tree.ForgetRemoved()
}

// flush ships the log, and syncs the record so that a recovery after a power cut finds the run and its containers.
// Whatever fails is tried again the next time.
func (r *Run) flush(ctx context.Context) {
	r.shipLog(ctx)
	_ = r.record.sync()
}

func (r *Run) shipLog(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, shipTimeout)
	defer cancel()
	_ = r.publisher.LogStaged(r.log)
	_ = r.log.Ship(ctx, r.client)
}

// Refresh shows what others have changed.
func (r *Run) Refresh(ctx context.Context) error {
	r.watcher.catchUp(ctx)
	return api.Retry(ctx, func() error { return r.tree.RefreshAll(ctx) })
}

// Sync publishes everything as it stands, and meanwhile shows what others have changed.
func (r *Run) Sync(ctx context.Context) (api.Synced, error) {
	if err := r.stopError(); err != nil {
		return api.Synced{}, err
	}
	ctx, cancel := r.progress.withTimeout(ctx, r.record.Node.PublishDeadline)
	defer cancel()
	defer context.AfterFunc(r.workers.ctx, cancel)()

	// Refreshing now costs less than after the cut, because the run's new directories are not yet in the bucket.
	refreshed := make(chan error, 1)
	go func() { refreshed <- r.Refresh(ctx) }()

	r.mount.AwaitWriteBack(ctx)
	before := r.area.Totals()
	err := r.publish(ctx, r.publisher, r.area, staging.Whole)
	after := r.area.Totals()
	synced := api.Synced{Run: r.ID, Fork: r.Claims().Fork, Published: after.Published - before.Published, Held: after.Held - before.Held}
	if err != nil {
		synced.Unpublished = "changes are staged on this node, and not published: " + err.Error()
		return synced, r.stopError()
	}
	if r.hasHeld() {
		synced.Unpublished = "the run has changes that are held, not published"
	}
	r.shipLog(ctx)
	if err := <-refreshed; err != nil && r.stopError() == nil {
		return synced, fmt.Errorf("cannot look for others' changes: %w", err)
	}
	return synced, r.stopError()
}

func (r *Run) stopError() error {
	reason, id := r.stopReason(), r.Claims().ShortID()
	switch reason {
	case "":
		return nil
	case receipt.OutOfDisk:
		return &api.Error{Code: api.CodeDenied, Message: "the run overran the disk of grant " + id, Hint: "mint with a larger --disk"}
	case receipt.Shutdown:
		return &api.Error{Code: api.CodeDenied, Message: "the machine is shutting down", Hint: "the run publishes as it ends"}
	case receipt.Revoked:
		return &api.Error{Code: api.CodeRevoked, Message: "grant " + id + " was revoked", Hint: "its staged changes are held"}
	}
	return &api.Error{Code: api.CodeExpired, Message: "grant " + id + " ran out", Hint: "start a run under a new grant"}
}
