package ledger

import (
	"cmp"
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Repos records pushes, and the repositories that grants have created.
type Repos struct{ ledger *Ledger }

// BeginPush adds an event to a run's log so that it survives a power cut. It returns ErrCondition if the run has
// finished, since its receipt would then lack the event, or if its grant is no longer in force.
func (r *Repos) BeginPush(ctx context.Context, run string, e receipt.Event, now time.Time) error {
	return r.ledger.write(ctx, r.ledger.durable, func(ctx context.Context, t *txn) error {
		var inForce bool
		err := t.QueryRowContext(ctx, `SELECT x.id IS NULL AND g.expires > $2 FROM runs r JOIN grants g ON g.id = r.grant_id`+
			joinRevocation+`WHERE r.id = $1`, run, now.UnixNano()).Scan(&inForce)
		if err != nil || !inForce {
			return cmp.Or(err, ErrCondition)
		}
		return t.appendUnfinished(ctx, run, e)
	})
}

// EndPush is BeginPush for the host's verdict, which counts even if the grant has ended meanwhile.
func (r *Repos) EndPush(ctx context.Context, run string, e receipt.Event) error {
	return r.ledger.write(ctx, r.ledger.durable, func(ctx context.Context, t *txn) error { return t.appendUnfinished(ctx, run, e) })
}

// Add records that a run created the repository at an address, with the event that says so, as EndPush would.
func (r *Repos) Add(ctx context.Context, run, address string, e receipt.Event) error {
	return r.ledger.write(ctx, r.ledger.durable, func(ctx context.Context, t *txn) error {
		err := t.exec(ctx, `INSERT INTO created_repos (address, grant_id) SELECT $1, grant_id FROM runs WHERE id = $2
			ON CONFLICT DO NOTHING`, address, run)
		if err != nil {
			return err
		}
		return t.appendUnfinished(ctx, run, e)
	})
}

func (t *txn) appendUnfinished(ctx context.Context, run string, e receipt.Event) error {
	// An update, so that the row stays locked against the run's finishing.
	if err := t.change(ctx, `UPDATE runs SET state = state WHERE id = $1 AND state <> $2`, run, api.StateFinished); err != nil {
		return err
	}
	return t.append(ctx, run, []receipt.Event{e})
}

const countRepos = `SELECT COUNT(*) FROM created_repos r JOIN lineage l ON l.grant_id = r.grant_id WHERE l.ancestor_id = $1`

// Count returns how many repositories a grant and its descendants have created.
func (r *Repos) Count(ctx context.Context, grantID string) (n int, err error) {
	err = r.ledger.db.QueryRowContext(ctx, countRepos, grantID).Scan(&n)
	return n, err
}

// Created reports whether a grant or a descendant created the repository at an address.
func (r *Repos) Created(ctx context.Context, grantID, address string) (bool, error) {
	var n int
	err := r.ledger.db.QueryRowContext(ctx, countRepos+` AND r.address = $2`, grantID, address).Scan(&n)
	return n > 0, err
}
