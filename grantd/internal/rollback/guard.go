// Package rollback notices that the ledger has gone back in time, as after a restore, before a revoked grant is served again.
//
// It keeps two kinds of evidence outside the ledger. Each revocation leaves a marker in the grant's workspace, which
// outlasts anything that happens to grantd's machine or database. A stamp beside an SQLite ledger shows any older copy of
// it, and a copy of the state directory. Both are written only once the ledger has the same on disk, so neither a crash
// nor a power cut puts them ahead of it.
package rollback

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// revoker is the name under which the revocations after a rollback are recorded.
	revoker = "grantd, after its ledger went back in time"
	// requestsAtOnce leaves most of the store's connections to calls.
	requestsAtOnce = 16
)

// Guard watches over one ledger. It is safe for concurrent use.
type Guard struct {
	ledger *ledger.Ledger
	store  *storage.Store
	stamp  *Stamp
	log    *slog.Logger

	mu sync.Mutex
	// audits has the workspaces that had usable grants when the ledger's connection got its present number.
	audits     map[grant.Workspace]*audit
	connection int64
	// swept means that each of them has had an answer from the store.
	swept bool
}

// audit is the comparison of one workspace's markers with the ledger.
type audit struct {
	running *semaphore.Weighted
	// ended is zero until the comparison is done. The guard's lock protects it.
	ended time.Time
}

// New returns a guard. stamp is nil for a ledger that is not in the state directory.
func New(l *ledger.Ledger, store *storage.Store, stamp *Stamp, log *slog.Logger) *Guard {
	return &Guard{ledger: l, store: store, stamp: stamp, log: log}
}

// Await returns once the ledger is known to have the revocations of a workspace. That takes a request to the store only
// the first time after grantd has started, or its database has. stale means that a grant that was read from the
// ledger at the time read may have been revoked since, and has to be read again.
func (g *Guard) Await(ctx context.Context, ws grant.Workspace, read time.Time) (stale bool, err error) {
	g.mu.Lock()
	err = g.resetAudits(ctx)
	a := g.audits[ws]
	g.mu.Unlock()
	if err != nil || a == nil {
		return false, err
	}
	if ended := g.endOf(a); !ended.IsZero() {
		return !ended.Before(read), nil
	}
	return true, g.runAudit(ctx, ws, a)
}

// Sweep audits every workspace that Await would, so that a rollback shows before any grant is used.
func (g *Guard) Sweep(ctx context.Context) error {
	g.mu.Lock()
	err := g.resetAudits(ctx)
	audits, connection, swept := g.audits, g.connection, g.swept
	g.mu.Unlock()
	if err != nil || swept {
		return err
	}
	var group errgroup.Group
	group.SetLimit(requestsAtOnce)
	for ws, a := range audits {
		group.Go(func() error { return g.runAudit(ctx, ws, a) })
	}
	err = group.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	if connection == g.connection {
		g.swept = err == nil
	}
	return err
}

// resetAudits starts the audits anew if the database may have been replaced. The caller holds the lock.
func (g *Guard) resetAudits(ctx context.Context) error {
	connection := g.ledger.Connection()
	if g.audits != nil && connection == g.connection {
		return nil
	}
	roots, err := g.ledger.UsableRoots(ctx, time.Now())
	if err != nil {
		return err
	}
	audits := map[grant.Workspace]*audit{}
	for _, root := range roots {
		claims, err := grant.Parse(root.Token)
		if err != nil {
			return err
		}
		audits[claims.Workspace] = &audit{running: semaphore.NewWeighted(1)}
	}
	g.audits, g.connection, g.swept = audits, connection, false
	return nil
}

func (g *Guard) endOf(a *audit) time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return a.ended
}

func (g *Guard) runAudit(ctx context.Context, ws grant.Workspace, a *audit) error {
	if err := a.running.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.running.Release(1)
	if !g.endOf(a).IsZero() {
		return nil
	}
	err := g.compare(ctx, ws)
	if storage.Barred(err) { // the call gets the store's own refusal, and the next one asks again
		return nil
	}
	if err == nil {
		g.mu.Lock()
		a.ended = time.Now()
		g.mu.Unlock()
	}
	return err
}

// restored does what `grantd restored` would have, unless another caller has since revoked the grant with that id.
func (g *Guard) restored(ctx context.Context, id, evidence string) error {
	revoked, err := g.ledger.RestoredIfUnrevoked(ctx, id, revoker, time.Now())
	switch {
	case errors.Is(err, ledger.ErrCondition), errors.Is(err, ledger.ErrEmpty):
		return nil
	case err == nil:
		g.log.Error("the ledger has gone back in time, so every grant is revoked and the signing key rotated", "evidence", evidence, "grants", revoked)
	}
	return err
}
