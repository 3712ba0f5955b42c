package ledger

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	renewEvery = time.Second
	// trusted is how long a holder relies on its claim, from when it began the last renewal that succeeded.
	trusted = 6 * time.Second
	// longestPoll is the most that a waiting claim leaves between two looks at the queue.
	longestPoll = 100 * time.Millisecond
)

var errLapsed = &api.Error{Code: api.CodeUnavailable, Message: "grantd lost touch with its ledger, and with that its turn", Hint: "try again"}

// claim is a lease on a set of names. It is rows, not a lock of the session's, so that it outlasts a restart of the
// database and can have any number of names.
type claim struct {
	*Ledger
	id      string
	parts   []claimPart
	lease   time.Duration
	renewed time.Time
}

// claimPart is few enough of a claim's names that a statement on them takes a small part of the lease.
type claimPart struct {
	names []int64
	alone []bool
}

// claimKey finds in a context the id of the first claim that it is under.
type claimKey struct{}

func claimOf(ctx context.Context) string {
	id, _ := ctx.Value(claimKey{}).(string)
	return id
}

// Claim locks names against other replicas until release is called. A name that maps to true is exclusive, and the others
// are shared. If the claim cannot be renewed, the returned context ends at least margin before the names pass to another
// replica, and from then on Record refuses that context.
func (l *Ledger) Claim(ctx context.Context, names map[string]bool, margin time.Duration) (context.Context, func(), error) {
	if !l.db.shared || len(names) == 0 {
		return ctx, func() {}, nil
	}
	c := &claim{Ledger: l, id: api.NewID(), lease: trusted + margin, renewed: time.Now()}
	hashed := make(map[int64]bool, len(names))
	for name, alone := range names {
		sum := sha256.Sum256([]byte(name))
		hash := int64(binary.BigEndian.Uint64(sum[:]))
		hashed[hash] = hashed[hash] || alone
	}
	for some := range slices.Chunk(slices.Sorted(maps.Keys(hashed)), 5*batchSize) {
		part := claimPart{names: some}
		for _, hash := range some {
			part.alone = append(part.alone, hashed[hash])
		}
		c.parts = append(c.parts, part)
	}
	lasting := context.WithoutCancel(ctx)
	if err := c.acquire(ctx); err != nil {
		c.drop(lasting)
		return nil, nil, err
	}
	if claimOf(ctx) == "" {
		ctx = context.WithValue(ctx, claimKey{}, c.id)
	}
	ctx, end := context.WithCancelCause(ctx)
	// Renewals go on after the caller has left, until its requests have ended too.
	renewing, stop := context.WithCancel(lasting)
	go c.keep(renewing, func() { end(errLapsed) })
	return ctx, func() { stop(); end(nil); c.drop(lasting) }, nil
}

// acquire is Lamport's bakery. A claim shows its names and then looks at the others', so of two rivals at least one sees
// the other. One that sees none goes ahead, with turn 0. Any other draws a turn, and waits for the rivals with a lower one.
func (c *claim) acquire(ctx context.Context) error {
	for i, part := range c.parts {
		err := c.repeat(context.WithoutCancel(ctx), `WITH made AS (
			INSERT INTO claims (id, expires) SELECT $1, clock_timestamp() + $2 WHERE $3 ON CONFLICT DO NOTHING)
			INSERT INTO claimed (name, alone, claim) SELECT *, $1 FROM unnest($4::BIGINT[], $5::BOOLEAN[]) ON CONFLICT DO NOTHING`,
			c.id, c.lease, i == 0, part.names, part.alone)
		if err == nil {
			err = c.renewIfDue(ctx)
		}
		if err != nil {
			return err
		}
	}
	const undrawn = math.MaxInt64
	turn := int64(undrawn)
	for pause := time.Millisecond; ; pause = min(2*pause, longestPoll) {
		blocked, err := c.blocked(ctx, turn)
		if err != nil || !blocked {
			return err
		}
		if turn == undrawn {
			err = c.db.QueryRowContext(ctx, `UPDATE claims SET turn = CASE turn WHEN 0 THEN txid_current() ELSE turn END
				WHERE id = $1 RETURNING turn`, c.id).Scan(&turn)
		} else {
			err = c.evict(ctx)
		}
		if errors.Is(err, sql.ErrNoRows) {
			return errLapsed
		} else if err != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// blocked reports whether a rival has a lower turn.
func (c *claim) blocked(ctx context.Context, turn int64) (blocked bool, err error) {
	for _, part := range c.parts {
		// Scalar subqueries leave the planner no choice but one look-up for each name.
		err = c.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM unnest($3::BIGINT[], $4::BOOLEAN[]) AS mine (name, alone) WHERE (
			SELECT TRUE FROM claimed other WHERE other.name = mine.name AND other.claim <> $1 AND (mine.alone OR other.alone)
			AND (SELECT turn FROM claims WHERE id = other.claim) < $2 LIMIT 1))`, c.id, turn, part.names, part.alone).Scan(&blocked)
		if err == nil {
			err = c.renewIfDue(ctx)
		}
		if err != nil || blocked {
			break
		}
	}
	return blocked, err
}

func (c *claim) renewIfDue(ctx context.Context) error {
	if time.Since(c.renewed) < renewEvery {
		return nil
	}
	return c.db.try(ctx, func() error { return c.renew(ctx) })
}

// renew extends the lease, even one that has run out: it is the eviction that ends a claim.
func (c *claim) renew(ctx context.Context) error {
	began := time.Now()
	err := c.urgent.QueryRowContext(ctx, `UPDATE claims SET expires = clock_timestamp() + $2 WHERE id = $1 RETURNING id`,
		c.id, c.lease).Scan(new(string))
	if errors.Is(err, sql.ErrNoRows) {
		return errLapsed
	} else if err == nil {
		c.renewed = began
	}
	return err
}

// keep renews the lease until ctx ends, and calls lapse once it cannot be relied on.
func (c *claim) keep(ctx context.Context, lapse func()) {
	timer := time.AfterFunc(trusted-time.Since(c.renewed), lapse)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(renewEvery):
		}
		if errors.Is(c.renew(ctx), errLapsed) {
			lapse()
			return
		}
		timer.Reset(trusted - time.Since(c.renewed))
	}
}

func (c *claim) drop(ctx context.Context) {
	if err := c.repeat(ctx, `DELETE FROM claims WHERE id = $1`, c.id); err != nil {
		slog.Warn("a lock in the ledger is left to run out", "error", err)
	}
}

// evict ends the claims of replicas that have died or been cut off.
func (l *Ledger) evict(ctx context.Context) error {
	if !l.db.shared {
		return nil
	}
	return l.repeat(ctx, `DELETE FROM claims WHERE id IN (SELECT id FROM claims WHERE expires < clock_timestamp() FOR UPDATE SKIP LOCKED)`)
}

// repeat runs a statement that does no harm if it runs twice.
func (l *Ledger) repeat(ctx context.Context, query string, args ...any) error {
	return l.db.try(ctx, func() error {
		_, err := l.db.ExecContext(ctx, query, args...)
		return err
	})
}

// fence fails unless the claim that ctx is under still stands, and keeps it from being evicted during the transaction.
func (t *txn) fence(ctx context.Context) error {
	id := claimOf(ctx)
	if id == "" {
		return nil
	}
	err := t.change(ctx, `SELECT FROM claims WHERE id = $1 FOR KEY SHARE`, id)
	if errors.Is(err, ErrCondition) {
		return errLapsed
	}
	return err
}
