package ledger

import (
	"context"
	"database/sql"

	"github.com/grantfs/grantfs/grantd/api"
)

// Secret is a secret with its value encrypted.
type Secret struct {
	api.Secret
	Sealed string
}

const selectSecrets = `SELECT info, owner_kind, owner_name, name, sealed FROM secrets `

// scanSecret lets the row's key override its info, so that a value copied from another row does not decrypt.
func scanSecret(rows *sql.Rows, s *Secret) error {
	return rows.Scan(intoJSON(&s.Secret), &s.Owner.Kind, &s.Owner.Name, &s.Name, &s.Sealed)
}

// SetSecret stores a secret. It returns ErrCondition if the owner already has limit others.
func (l *Ledger) SetSecret(ctx context.Context, s Secret, limit int) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if err := t.lock(ctx, `LOCK TABLE secrets IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		return t.change(ctx, `INSERT INTO secrets (owner_kind, owner_name, name, info, sealed) SELECT $1, $2, $3, $4, $5
			WHERE (SELECT COUNT(*) FROM secrets WHERE owner_kind = $1 AND owner_name = $2 AND name <> $3) < $6
			ON CONFLICT (owner_kind, owner_name, name) DO UPDATE SET info = excluded.info, sealed = excluded.sealed`,
			s.Owner.Kind, s.Owner.Name, s.Name, asJSON{s.Secret}, s.Sealed, limit)
	})
}

// RemoveSecret removes a secret, or returns ErrCondition if there is none.
func (l *Ledger) RemoveSecret(ctx context.Context, ref api.SecretRef) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `DELETE FROM secrets WHERE owner_kind = $1 AND owner_name = $2 AND name = $3`,
			ref.Owner.Kind, ref.Owner.Name, ref.Name)
	})
}

// Secret returns one owner's secret.
func (l *Ledger) Secret(ctx context.Context, ref api.SecretRef) (*Secret, error) {
	return first(all(ctx, l.hot, scanSecret, selectSecrets+`WHERE owner_kind = $1 AND owner_name = $2 AND name = $3`,
		ref.Owner.Kind, ref.Owner.Name, ref.Name))
}

// AnySecret returns some secret, on which to try a key.
func (l *Ledger) AnySecret(ctx context.Context) (*Secret, error) {
	return first(all(ctx, l.db, scanSecret, selectSecrets+`LIMIT 1`))
}

// AgreeOnSecretsKey returns ErrCondition unless the first replica's key for secrets had the same digest.
func (l *Ledger) AgreeOnSecretsKey(ctx context.Context, digest string) error {
	if !l.db.shared {
		return nil
	}
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `INSERT INTO secrets_key (slot, digest) VALUES (1, $1)
			ON CONFLICT (slot) DO UPDATE SET digest = $1 WHERE secrets_key.digest = $1`, digest)
	})
}

// Secrets describes the secrets that v owns, as a user or as an agent.
func (l *Ledger) Secrets(ctx context.Context, v Viewer) ([]api.Secret, error) {
	return all(ctx, l.db, scanJSON[api.Secret], `SELECT info FROM secrets WHERE $2 OR owner_name = $1
		ORDER BY name, owner_kind, owner_name`, v.Name, v.All)
}
