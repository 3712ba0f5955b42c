package ledger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// maxMovedBytes is the size, before compression, at which an object of moved effects is full.
	maxMovedBytes = 4 << 20
	// movedReads is how many such objects are read at once.
	movedReads = 16
)

// effectsObject is the content of an object of moved effects.
type effectsObject struct {
	Format int         `json:"format"`
	Rows   []effectRow `json:"rows"`
}

const effectsFormat = 1

type effectRow struct {
	Created int64           `json:"created"`
	Effects json.RawMessage `json:"effects"`
}

func scanEffectRow(rows *sql.Rows, r *effectRow) error {
	return rows.Scan(&r.Created, (*[]byte)(&r.Effects))
}

// EffectGroup names the effects that move to the bucket together.
type EffectGroup struct {
	Run, holder, fork string
	workspace         grant.Workspace
	// removed means that the run is, so that its effects are only dropped.
	removed bool
}

// movable is true of a row of effects e from before $1 that no fork needs. A fork needs the cuts that ended after it was made,
// its own included.
const movable = `e.created < $1 AND NOT EXISTS (SELECT 1 FROM forks f WHERE f.removed IS NULL AND f.bucket = e.bucket AND f.seq < e.seq
	AND (substr(e.prefix, 1, length(f.prefix)) = f.prefix OR substr(f.prefix, 1, length(e.prefix)) = e.prefix))`

// EffectsToMove returns the groups that have effects from before a moment which no fork needs.
func (l *Ledger) EffectsToMove(ctx context.Context, before time.Time) ([]EffectGroup, error) {
	return all(ctx, l.db, func(rows *sql.Rows, g *EffectGroup) error {
		return rows.Scan(&g.Run, &g.holder, &g.fork, scanFunc[[]byte](g.workspace.UnmarshalText))
	}, `SELECT DISTINCT e.run_id, e.holder, e.fork, e.workspace FROM effects e WHERE `+movable, before.UnixNano())
}

// MoveEffects moves those effects of a group to the bucket. The caller has locked the run.
func (l *Ledger) MoveEffects(ctx context.Context, g EffectGroup, before time.Time) error {
	if err := l.db.QueryRowContext(ctx, `SELECT removed FROM runs WHERE id = $1`, g.Run).Scan(&g.removed); err != nil {
		return err
	}
	for {
		rows, err := l.oldestEffects(ctx, g, before)
		if err != nil || len(rows) == 0 {
			return err
		}
		if err := l.moveEffectRows(ctx, g, rows); err != nil {
			return err
		}
	}
}

// oldestEffects returns as many of a group's movable rows as fill an object.
func (l *Ledger) oldestEffects(ctx context.Context, g EffectGroup, before time.Time) (rows []effectRow, _ error) {
	const page = 8
	for size, after := 0, int64(0); size < maxMovedBytes; {
		more, err := all(ctx, l.db, scanEffectRow, `SELECT e.created, e.batch FROM effects e WHERE `+movable+`
			AND e.run_id = $2 AND e.holder = $3 AND e.fork = $4 AND e.created > $5 ORDER BY e.created LIMIT $6`,
			before.UnixNano(), g.Run, g.holder, g.fork, after, page)
		rows = append(rows, more...)
		if err != nil || len(more) < page {
			return rows, err
		}
		for _, r := range more {
			size, after = size+len(r.Effects), r.Created
		}
	}
	return rows, nil
}

func (l *Ledger) moveEffectRows(ctx context.Context, g EffectGroup, rows []effectRow) error {
	var object bytes.Buffer
	packer, err := zstd.NewWriter(&object, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstd.MinWindowSize<<6))
	if err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(packer).Encode(effectsObject{effectsFormat, rows}), packer.Close()); err != nil {
		return err
	}
	digest := digestOf(object.Bytes())
	if !g.removed {
		if err := l.Bucket.KeepEffects(ctx, g.workspace, g.Run, digest, object.Bytes()); err != nil {
			return err
		}
	}
	times := make([][1]string, len(rows))
	for i, r := range rows {
		times[i][0] = strconv.FormatInt(r.Created, 10)
	}
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		err := execEach(ctx, t, `DELETE FROM effects WHERE run_id = $1 AND created IN (
			SELECT CAST(value ->> 0 AS BIGINT) FROM `+t.db.batch("$2")+`)`, g.Run, times)
		if err != nil || g.removed {
			return err
		}
		return t.exec(ctx, `INSERT INTO moved_effects (run_id, holder, workspace, fork, created, digest) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT DO NOTHING`, g.Run, g.holder, g.workspace.String(), g.fork, rows[len(rows)-1].Created, digest)
	})
}

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// effectsWhere returns, oldest first, the effects from since on that a condition selects, whether or not they have moved.
func (l *Ledger) effectsWhere(ctx context.Context, since int64, condition string, args ...any) ([]Effect, error) {
	// In this order, rows that move meanwhile are found twice and not missed.
	rows, err := all(ctx, l.db, scanEffectRow, `SELECT created, batch FROM effects WHERE `+condition, args...)
	if err != nil {
		return nil, err
	}
	moved, err := all(ctx, l.db, func(rows *sql.Rows, m *movedEffects) error {
		return rows.Scan(&m.run, scanFunc[[]byte](m.workspace.UnmarshalText), &m.digest)
	}, `SELECT run_id, workspace, digest FROM moved_effects WHERE `+condition, args...)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(movedReads)
	more := make([][]effectRow, len(moved))
	for i, m := range moved {
		group.Go(func() (err error) {
			more[i], err = l.readEffects(ctx, m)
			return explainLost(err, "changes", m.run, "effects")
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	rows = append(rows, slices.Concat(more...)...)
	slices.SortStableFunc(rows, func(a, b effectRow) int { return cmp.Compare(a.Created, b.Created) })
	var effects []Effect
	for i, r := range rows {
		if r.Created < since || len(moved) > 0 && i > 0 && r.Created == rows[i-1].Created {
			continue
		}
		var batch []Effect
		if err := json.Unmarshal(r.Effects, &batch); err != nil {
			return nil, err
		}
		effects = append(effects, batch...)
	}
	return effects, nil
}

type movedEffects struct {
	run, digest string
	workspace   grant.Workspace
}

func (l *Ledger) readEffects(ctx context.Context, m movedEffects) ([]effectRow, error) {
	data, err := l.Bucket.Effects(ctx, m.workspace, m.run, m.digest)
	if err != nil {
		return nil, err
	}
	if digestOf(data) != m.digest {
		return nil, ErrLost
	}
	unpacker, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer unpacker.Close()
	var object effectsObject
	if err := json.NewDecoder(unpacker).Decode(&object); err != nil {
		return nil, err
	}
	if object.Format != effectsFormat {
		return nil, fmt.Errorf("the changes of run %s are stored in format %d, which needs a newer grantd", m.run, object.Format)
	}
	return object.Rows, nil
}
