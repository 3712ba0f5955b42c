package grantd

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/rollback"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// sweepTimeout is how long the start waits for the store to show whether the ledger has gone back in time.
const sweepTimeout = time.Second

// Restored readies a ledger that has come from a backup, and returns how many grants it revoked. No grantd may be
// serving that ledger.
func Restored(ctx context.Context, config Config) (revoked int64, err error) {
	config.Store = StoreAWS // it is not used, and `grantd serve` may get it from a flag
	config, err = config.withDefaults()
	if err != nil {
		return 0, err
	}
	d := &Daemon{config: config}
	defer func() { err = errors.Join(err, d.Close()) }()
	if err := d.lockState(); err != nil {
		return 0, err
	}
	db, err := d.openLedger(ctx)
	if err != nil {
		return 0, err
	}
	if n, err := db.Keys.Count(ctx); err != nil || n == 0 {
		return 0, cmp.Or(err, ledger.ErrEmpty)
	}
	// The signing key is replaced, so it need not open.
	v, err := broker.OpenVault(ctx, db, config.SecretsKeyFile, true)
	if err != nil {
		return 0, err
	}
	db.Keys.UseVault(v)
	revoked, err = db.Restored(ctx, "grantd restored", time.Now())
	if stamp := d.stamp(); err == nil && stamp != nil {
		err = stamp.Renew(ctx, db)
	}
	return revoked, err
}

// stamp returns nil for a ledger in PostgreSQL, whose replicas need keep no state.
func (d *Daemon) stamp() *rollback.Stamp {
	if d.config.Ledger != "" {
		return nil
	}
	return &rollback.Stamp{Path: d.config.private("stamp.json"), BesideStore: d.config.Store == StoreBuiltin}
}

// guard does what Restored would have, if the ledger turns out to have gone back in time.
func (d *Daemon) guard(ctx context.Context, db *ledger.Ledger, store *storage.Store) (*rollback.Guard, error) {
	guard := rollback.New(db, store, d.stamp(), d.log)
	if err := guard.CheckStamp(ctx); err != nil {
		return nil, err
	}
	d.onClose(func() error {
		_ = guard.Stamp(context.Background()) // if this fails the previous stamp stays, which is still valid
		return nil
	})
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	_ = guard.Sweep(ctx) // it is repeated later, and each call waits for its own workspace's check
	return guard, nil
}
