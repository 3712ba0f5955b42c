package ledger

import (
	"context"
	"crypto/ed25519"
	"database/sql"
	"encoding/hex"
	"errors"
)

// Key is a signing key. Only the newest still has its private half.
type Key struct {
	Public  ed25519.PublicKey
	Private ed25519.PrivateKey
}

// Keys returns every key that has ever signed, newest first.
func (l *Ledger) Keys(ctx context.Context) ([]Key, error) {
	return all(ctx, l.db, scanKey, `SELECT public_key, seed FROM signing_keys ORDER BY serial DESC`)
}

func scanKey(rows *sql.Rows, k *Key) (err error) {
	var public, private string
	if err := rows.Scan(&public, &private); err != nil {
		return err
	}
	if k.Public, err = hex.DecodeString(public); err != nil || private == "" {
		return err
	}
	seed, err := hex.DecodeString(private)
	if err != nil || len(seed) != ed25519.SeedSize {
		return errors.New("the ledger's signing key is damaged")
	}
	k.Private = ed25519.NewKeyFromSeed(seed)
	return nil
}

// KeyCount returns how many keys have ever signed, which changes only with Keys.
func (l *Ledger) KeyCount(ctx context.Context) (int, error) {
	n, err := first(all(ctx, l.hot, func(rows *sql.Rows, n *int) error { return rows.Scan(n) }, countKeys))
	if err != nil {
		return 0, err
	}
	return *n, nil
}

const countKeys = `SELECT COALESCE(MAX(serial), 0) FROM signing_keys`

// EnsureKey makes the first key, unless there is one.
func (l *Ledger) EnsureKey(ctx context.Context) error {
	if n, err := l.KeyCount(ctx); err != nil || n > 0 { // grantd must start on a full disk
		return err
	}
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error { return t.addKey(ctx, false) })
}

// RotateKey makes a new key the one that signs, and forgets the private half of the one before.
func (l *Ledger) RotateKey(ctx context.Context) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error { return t.addKey(ctx, true) })
}

func (t *txn) addKey(ctx context.Context, replace bool) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	if err := t.lock(ctx, `LOCK TABLE signing_keys IN EXCLUSIVE MODE`); err != nil {
		return err
	}
	var n int
	if err := t.QueryRowContext(ctx, countKeys).Scan(&n); err != nil || n > 0 && !replace {
		return err
	}
	if err := t.exec(ctx, `UPDATE signing_keys SET seed = '' WHERE seed <> ''`); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO signing_keys (serial, public_key, seed) VALUES ($1, $2, $3)`,
		n+1, hex.EncodeToString(public), hex.EncodeToString(private.Seed()))
}
