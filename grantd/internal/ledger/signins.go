package ledger

import (
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/auth"
)

// MaxSignIns is how many links and sessions one name keeps, so that a client in a loop cannot fill the disk.
const MaxSignIns = 100

// AddSignIn records a link or a session of the console under its digest. Past MaxSignIns, those of the same name that
// would end first are dropped.
func (l *Ledger) AddSignIn(ctx context.Context, digest string, h auth.Holder, expires, now time.Time) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		err := t.exec(ctx, `DELETE FROM sign_ins WHERE expires <= $1 OR user_name = $2 AND expires <= (
			SELECT expires FROM sign_ins WHERE user_name = $2 ORDER BY expires DESC LIMIT 1 OFFSET $3)`, now.UnixNano(), h.Name, MaxSignIns-1)
		if err != nil {
			return err
		}
		return t.exec(ctx, `INSERT INTO sign_ins (digest, user_name, holder, expires) VALUES ($1, $2, $3, $4)`,
			digest, h.Name, asJSON{h}, expires.UnixNano())
	})
}

// SignIn returns the holder of a link or a session that has not expired.
func (l *Ledger) SignIn(ctx context.Context, digest string, now time.Time) (*auth.Holder, error) {
	return first(all(ctx, l.db, scanJSON[auth.Holder], `SELECT holder FROM sign_ins WHERE digest = $1 AND expires > $2`, digest, now.UnixNano()))
}

// EndSignIn drops a link or a session. Of several calls for one digest, all but one return ErrCondition.
func (l *Ledger) EndSignIn(ctx context.Context, digest string) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `DELETE FROM sign_ins WHERE digest = $1`, digest)
	})
}
