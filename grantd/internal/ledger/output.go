package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// pageCost is how much output fills a row. The last row is rewritten as it fills, so that a slow run has few rows.
	pageCost = 16 << 10
	// maxPages leaves room for the row that is filling, and for the pieces that rows cut in two.
	maxPages = api.MaxOutput/pageCost + 8
)

// Output stores what runs print, for as long as someone may be following it.
type Output struct{ ledger *Ledger }

// page is a row of output.
type page struct {
	number, stop int64
	pieces       []api.OutputPiece
}

// fill adds to the page as much of a piece as it has room for, and returns the rest.
func (g *page) fill(p api.OutputPiece) api.OutputPiece {
	room := pageCost
	for _, held := range g.pieces {
		room -= held.Cost()
	}
	if room <= 0 {
		return p
	}
	taken, last := p.Data[:min(room, len(p.Data))], len(g.pieces)-1
	if last < 0 || !p.Continues(g.pieces[last]) {
		g.pieces, last = append(g.pieces, api.OutputPiece{Offset: p.Offset, Stream: p.Stream, Container: p.Container}), last+1
	}
	g.pieces[last].Data = append(g.pieces[last].Data, taken...)
	g.stop = g.pieces[last].End()
	return p.From(g.stop)
}

// Append adds pieces to a run's output, without the bytes that it has already, and drops the oldest past api.MaxOutput.
// It returns ErrCondition if the run has finished.
func (o *Output) Append(ctx context.Context, run string, pieces []api.OutputPiece) error {
	return o.ledger.write(ctx, o.ledger.db, func(ctx context.Context, t *txn) error {
		g, err := t.lastPage(ctx, run)
		if err != nil {
			return err
		}
		for _, p := range pieces {
			for rest := g.fillAfterStop(p); len(rest.Data) > 0; rest = g.fill(rest) {
				if err := t.savePage(ctx, run, g); err != nil {
					return err
				}
				g = page{number: g.number + 1, stop: g.stop}
			}
		}
		if err := t.savePage(ctx, run, g); err != nil {
			return err
		}
		return t.exec(ctx, `DELETE FROM output WHERE run_id = $1 AND page <= $2`, run, g.number-maxPages)
	})
}

// fillAfterStop is fill for a piece that may repeat what came before.
func (g *page) fillAfterStop(p api.OutputPiece) api.OutputPiece {
	p = p.From(g.stop)
	if len(p.Data) == 0 {
		return p
	}
	return g.fill(p)
}

// lastPage locks a run that has not finished, and returns the page that is filling.
func (t *txn) lastPage(ctx context.Context, run string) (g page, _ error) {
	if err := t.lockRun(ctx, run); err != nil {
		return g, err
	}
	var open bool
	if err := t.QueryRowContext(ctx, `SELECT state <> 'finished', output_moved FROM runs WHERE id = $1`, run).Scan(&open, &g.stop); err != nil {
		return g, err
	}
	if !open {
		return g, ErrCondition
	}
	err := t.QueryRowContext(ctx, `SELECT page, stop, pieces FROM output WHERE run_id = $1 ORDER BY page DESC LIMIT 1`,
		run).Scan(&g.number, &g.stop, intoJSON(&g.pieces))
	return g, orZero(err)
}

func (t *txn) savePage(ctx context.Context, run string, g page) error {
	if len(g.pieces) == 0 {
		return nil
	}
	return t.exec(ctx, `INSERT INTO output (run_id, page, stop, pieces) VALUES ($1, $2, $3, $4)
		ON CONFLICT (run_id, page) DO UPDATE SET stop = excluded.stop, pieces = excluded.pieces`, run, g.number, g.stop, asJSON{g.pieces})
}

// Read returns the pieces of a run's output that the ledger has, from the row that holds an offset. It also returns the
// offset up to which the bucket has the output, as of no earlier than the pieces.
func (o *Output) Read(ctx context.Context, run string, from int64) (pieces []api.OutputPiece, moved int64, err error) {
	pages, err := all(ctx, o.ledger.hot, scanJSON[[]api.OutputPiece], `SELECT pieces FROM output WHERE run_id = $1 AND stop > $2 ORDER BY page`, run, from)
	if err != nil {
		return nil, 0, err
	}
	err = o.ledger.db.QueryRowContext(ctx, `SELECT output_moved FROM runs WHERE id = $1`, run).Scan(&moved)
	return slices.Concat(pages...), moved, err
}

// Idle returns the runs whose output the ledger has, and that had ended or were last heard from before a moment.
func (o *Output) Idle(ctx context.Context, before time.Time) ([]Run, error) {
	return all(ctx, o.ledger.db, o.ledger.scanRun, selectRuns+`WHERE r.id IN (SELECT run_id FROM output)
		AND r.state <> 'running' AND COALESCE(r.ended, r.seen) < $1`, before.UnixNano())
}

// Moved records that the bucket has a run's output up to an offset, and drops the rows that end by then.
func (o *Output) Moved(ctx context.Context, run string, upTo int64) error {
	return o.ledger.write(ctx, o.ledger.db, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, `UPDATE runs SET output_moved = $2 WHERE id = $1 AND output_moved < $2`, run, upTo); err != nil {
			return err
		}
		return t.exec(ctx, `DELETE FROM output WHERE run_id = $1 AND stop <= $2`, run, upTo)
	})
}
