package ledger

import (
	"context"
	"database/sql"
	"iter"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// LatestRuns returns, latest first, up to limit of a user's runs that have ended in a workspace lately, and whose nodes have
// logged at least minEvents. It leaves out those that viewed another run.
func (l *Ledger) LatestRuns(ctx context.Context, w grant.Workspace, user string, minEvents, limit int) ([]string, error) {
	const searched = 256 // keeps the cost level in a workspace with many runs
	return all(ctx, l.hot, func(rows *sql.Rows, id *string) error { return rows.Scan(id) }, `SELECT r.id FROM (
		SELECT id, grant_id, viewing, ended FROM runs WHERE workspace = $1 AND ended IS NOT NULL ORDER BY ended DESC LIMIT $2) AS r
		JOIN grants g ON g.id = r.grant_id WHERE g.user_name = $3 AND NOT r.viewing
		AND EXISTS (SELECT 1 FROM events WHERE run_id = r.id AND witness = $4 AND last_seq >= $5)
		ORDER BY r.ended DESC LIMIT $6`, w.String(), searched, user, receipt.Node, minEvents, limit)
}

// NodeEvents yields the node's half of a run's log, in order, as far as it has not moved to the receipt. It ends after an
// error.
func (l *Ledger) NodeEvents(ctx context.Context, run string) iter.Seq2[receipt.Event, error] {
	return func(yield func(receipt.Event, error) bool) {
		for c := (eventCursor{run: run, witness: receipt.Node}); !c.ended; c.batch = nil {
			if err := c.fill(ctx, l); err != nil {
				yield(receipt.Event{}, err)
				return
			}
			if c.moved() {
				return
			}
			for _, e := range c.batch {
				if !yield(e, nil) {
					return
				}
				c.after = e.Seq
			}
		}
	}
}
