package ledger

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// EffectBatch is some of the effects of one cut.
type EffectBatch struct {
	Run       string
	Workspace grant.Workspace
	Created   time.Time
	// Seq is the cut's place among the notices.
	Seq     int64
	Effects []Effect
}

// addEffects stores a cut's effects under the number seq. It may be 0 for a cut that every fork is to show.
func (t *txn) addEffects(ctx context.Context, run string, w grant.Workspace, r *CutRecord, seq int64) error {
	for batch := range slices.Chunk(r.Effects, batchSize) {
		// Effects stay in order even if the clock of the replica before was ahead of this one's.
		err := t.exec(ctx, `INSERT INTO effects (run_id, holder, workspace, created, batch, fork, bucket, prefix, seq) VALUES ($1, $2, $3,
			COALESCE((SELECT MAX(created) + 1 FROM effects WHERE workspace = $3 AND created >= $4), $4), $5, $6, $7, $8, $9)`,
			run, r.Holder, w.String(), time.Now().UnixNano(), asJSON{batch}, r.Fork, w.Bucket, w.Key(""), seq)
		if err != nil {
			return err
		}
	}
	return nil
}

// Effects returns, oldest first, those of a run's own cuts and of the cuts that applied what it held.
func (l *Ledger) Effects(ctx context.Context, run string) ([]Effect, error) {
	return l.effectsWhere(ctx, 0, `run_id = $1 OR holder = $1`, run)
}

// EffectsSince returns, oldest first, those of all runs in a fork from that moment on. The fork "" is the workspace itself.
func (l *Ledger) EffectsSince(ctx context.Context, w grant.Workspace, fork string, since time.Time) ([]Effect, error) {
	return l.effectsWhere(ctx, since.UnixNano(), `workspace = $1 AND created >= $2 AND fork = $3`, w.String(), since.UnixNano(), fork)
}

// EffectsBetween returns, in order, those of the cuts in a fork that ended after one notice and no later than another. For
// the fork "" they are those published in, around and within the workspace.
func (l *Ledger) EffectsBetween(ctx context.Context, w grant.Workspace, fork string, after, upTo int64) ([]EffectBatch, error) {
	return all(ctx, l.hot, func(rows *sql.Rows, b *EffectBatch) error {
		return rows.Scan(&b.Run, scanFunc[[]byte](b.Workspace.UnmarshalText), intoTime(&b.Created), &b.Seq, intoJSON(&b.Effects))
	}, `SELECT run_id, workspace, created, seq, batch FROM effects WHERE bucket = $1 AND fork = $2 AND seq > $3 AND seq <= $4
		AND `+overlaps("$5")+` ORDER BY seq, created`, w.Bucket, fork, after, upTo, w.Key(""))
}
