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

// RotateKey makes a new key the one that signs, and forgets the private half of the one before.
func (l *Ledger) RotateKey(ctx context.Context) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, `UPDATE signing_keys SET seed = ''`); err != nil {
			return err
		}
		return t.exec(ctx, `INSERT INTO signing_keys (serial, public_key, seed)
			SELECT COALESCE(MAX(serial), 0) + 1, $1, $2 FROM signing_keys`,
			hex.EncodeToString(public), hex.EncodeToString(private.Seed()))
	})
}
