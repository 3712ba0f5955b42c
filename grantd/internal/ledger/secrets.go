package ledger

import (
	"context"
	"database/sql"

	"github.com/grantfs/grantfs/grantd/api"
)

// Secrets stores secrets, whose values the caller has encrypted.
type Secrets struct{ ledger *Ledger }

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

// Set stores a secret. It returns ErrCondition if the owner already has limit others.
func (st *Secrets) Set(ctx context.Context, s Secret, limit int) error {
	return st.ledger.write(ctx, st.ledger.durable, func(ctx context.Context, t *txn) error {
		if err := t.lock(ctx, `LOCK TABLE secrets IN EXCLUSIVE MODE`); err != nil {
			return err
		}
		return t.change(ctx, `INSERT INTO secrets (owner_kind, owner_name, name, info, sealed) SELECT $1, $2, $3, $4, $5
			WHERE (SELECT COUNT(*) FROM secrets WHERE owner_kind = $1 AND owner_name = $2 AND name <> $3) < $6
			ON CONFLICT (owner_kind, owner_name, name) DO UPDATE SET info = excluded.info, sealed = excluded.sealed`,
			s.Owner.Kind, s.Owner.Name, s.Name, asJSON{s.Secret}, s.Sealed, limit)
	})
}

// Remove removes a secret, or returns ErrCondition if there is none.
func (st *Secrets) Remove(ctx context.Context, ref api.SecretRef) error {
	return st.ledger.write(ctx, st.ledger.durable, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `DELETE FROM secrets WHERE owner_kind = $1 AND owner_name = $2 AND name = $3`,
			ref.Owner.Kind, ref.Owner.Name, ref.Name)
	})
}

// Get returns one owner's secret.
func (st *Secrets) Get(ctx context.Context, ref api.SecretRef) (*Secret, error) {
	return first(all(ctx, st.ledger.hot, scanSecret, selectSecrets+`WHERE owner_kind = $1 AND owner_name = $2 AND name = $3`,
		ref.Owner.Kind, ref.Owner.Name, ref.Name))
}

// Any returns some secret, on which to try a key.
func (st *Secrets) Any(ctx context.Context) (*Secret, error) {
	return first(all(ctx, st.ledger.db, scanSecret, selectSecrets+`LIMIT 1`))
}

// AgreeOnKey returns ErrCondition unless the first replica's key for secrets had the same digest.
func (st *Secrets) AgreeOnKey(ctx context.Context, digest string) error {
	if !st.ledger.db.shared {
		return nil
	}
	return st.ledger.write(ctx, st.ledger.durable, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `INSERT INTO secrets_key (slot, digest) VALUES (1, $1)
			ON CONFLICT (slot) DO UPDATE SET digest = $1 WHERE secrets_key.digest = $1`, digest)
	})
}

// List describes the secrets that v owns, as a user or as an agent.
func (st *Secrets) List(ctx context.Context, v Viewer) ([]api.Secret, error) {
	return all(ctx, st.ledger.db, scanJSON[api.Secret], `SELECT info FROM secrets WHERE $2 OR owner_name = $1
		ORDER BY name, owner_kind, owner_name`, v.Name, v.All)
}
