package ledger

import (
	"context"
	"crypto/ed25519"
	"database/sql"
	"encoding/hex"
	"fmt"

	"github.com/grantfs/grantfs/grantd/internal/vault"
)

// Keys stores the keys that sign grants and receipts.
type Keys struct{ ledger *Ledger }

// Key is a signing key. Only the newest still has its private half.
type Key struct {
	Public  ed25519.PublicKey
	Private ed25519.PrivateKey
}

// keyRow is a Key as it is stored.
type keyRow struct {
	serial         int64
	public, sealed string
}

const selectKeys = `SELECT serial, public_key, sealed FROM signing_keys ORDER BY serial DESC`

func scanKey(rows *sql.Rows, k *keyRow) error { return rows.Scan(&k.serial, &k.public, &k.sealed) }

// binding keeps a sealed seed from passing for a secret, or for another key's.
func (k keyRow) binding() []byte { return []byte("signing key " + k.public) }

// plainSeed returns the seed, if it was stored before seeds were encrypted.
func (k keyRow) plainSeed() (seed []byte, ok bool) {
	seed, err := hex.DecodeString(k.sealed)
	return seed, err == nil && len(seed) == ed25519.SeedSize
}

// UseVault gives the ledger the vault for its signing key. It must come before any call that reads or makes one.
func (k *Keys) UseVault(v *vault.Vault) { k.ledger.vault = v }

// AnySealed reports whether the signing key takes a vault that exists already.
func (k *Keys) AnySealed(ctx context.Context) (bool, error) {
	rows, err := all(ctx, k.ledger.db, scanKey, selectKeys)
	if err != nil || len(rows) == 0 {
		return false, err
	}
	_, plain := rows[0].plainSeed()
	return !plain, nil
}

// List returns every key that has ever signed, newest first.
func (k *Keys) List(ctx context.Context) ([]Key, error) {
	rows, err := all(ctx, k.ledger.db, scanKey, selectKeys)
	if err != nil {
		return nil, err
	}
	keys := make([]Key, len(rows))
	for i, row := range rows {
		keys[i].Public, err = hex.DecodeString(row.public)
		if err != nil {
			return nil, err
		}
		if i > 0 && row.sealed == "" {
			continue
		}
		seed, err := k.ledger.vault.Open(row.sealed, row.binding())
		if err != nil {
			return nil, fmt.Errorf("the signing key %w", err)
		}
		keys[i].Private = ed25519.NewKeyFromSeed(seed)
	}
	return keys, nil
}

// Count returns how many keys have ever signed, which changes only with List.
func (k *Keys) Count(ctx context.Context) (int, error) {
	n, err := first(all(ctx, k.ledger.hot, func(rows *sql.Rows, n *int) error { return rows.Scan(n) }, countKeys))
	if err != nil {
		return 0, err
	}
	return *n, nil
}

const countKeys = `SELECT COALESCE(MAX(serial), 0) FROM signing_keys`

// Ensure makes the first key, or encrypts one that an earlier version stored. It fails if the vault does not open it.
func (k *Keys) Ensure(ctx context.Context) error {
	sealed, err := k.AnySealed(ctx)
	if err == nil && !sealed { // grantd must start on a full disk
		err = k.ledger.write(ctx, k.ledger.durable, func(ctx context.Context, t *txn) error {
			if err := k.seal(ctx, t); err != nil {
				return err
			}
			return k.add(ctx, t, false)
		})
	}
	if err == nil {
		_, err = k.List(ctx)
	}
	return err
}

// seal writes the table anew, with its seed encrypted.
func (k *Keys) seal(ctx context.Context, t *txn) error {
	if err := t.lock(ctx, `LOCK TABLE signing_keys IN ACCESS EXCLUSIVE MODE`); err != nil {
		return err
	}
	rows, err := all(ctx, t, scanKey, selectKeys)
	if err != nil {
		return err
	}
	empty := `DELETE FROM signing_keys`
	if t.db.shared {
		empty = `TRUNCATE signing_keys` // which, unlike an update, leaves no earlier row in the table's file
	}
	if err := t.exec(ctx, empty); err != nil {
		return err
	}
	for _, row := range rows {
		if seed, plain := row.plainSeed(); plain {
			row.sealed = k.ledger.vault.Seal(seed, row.binding())
		}
		if err := t.insertKey(ctx, row); err != nil {
			return err
		}
	}
	return nil
}

// Scrub removes, once, the copies that the database has kept of seeds that were not encrypted. Call it after EnsureKey.
func (k *Keys) Scrub(ctx context.Context) error {
	var due bool
	if err := k.ledger.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM unscrubbed)`).Scan(&due); err != nil || !due {
		return err
	}
	var err error
	if k.ledger.db.shared {
		_, err = k.ledger.db.ExecContext(ctx, `ANALYZE signing_keys`) // the planner's statistics quote values
	} else {
		err = k.ledger.rewriteFile(ctx)
	}
	if err != nil {
		return err
	}
	return k.ledger.exec(ctx, k.ledger.durable, `DELETE FROM unscrubbed`)
}

// Rotate makes a new key the one that signs, and forgets the private half of the one before.
func (k *Keys) Rotate(ctx context.Context) error {
	return k.ledger.write(ctx, k.ledger.durable, func(ctx context.Context, t *txn) error { return k.add(ctx, t, true) })
}

func (k *Keys) add(ctx context.Context, t *txn, replace bool) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	if err := t.lock(ctx, `LOCK TABLE signing_keys IN EXCLUSIVE MODE`); err != nil {
		return err
	}
	var n int64
	if err := t.QueryRowContext(ctx, countKeys).Scan(&n); err != nil || n > 0 && !replace {
		return err
	}
	if err := t.exec(ctx, `UPDATE signing_keys SET sealed = '' WHERE sealed <> ''`); err != nil {
		return err
	}
	row := keyRow{serial: n + 1, public: hex.EncodeToString(public)}
	row.sealed = k.ledger.vault.Seal(private.Seed(), row.binding())
	return t.insertKey(ctx, row)
}

func (t *txn) insertKey(ctx context.Context, k keyRow) error {
	return t.exec(ctx, `INSERT INTO signing_keys (serial, public_key, sealed) VALUES ($1, $2, $3)`, k.serial, k.public, k.sealed)
}
