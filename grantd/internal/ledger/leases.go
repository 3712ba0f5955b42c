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
	// renewEvery leaves room for several renewals to fail within validFor.
	renewEvery = time.Second
	// validFor is how long a holder relies on its lease, from when it began the last renewal that succeeded. It outlasts a
	// restart of the database.
	validFor = 6 * time.Second
	// maxPollPause is the longest that a waiting lease pauses between two looks at the queue.
	maxPollPause = 100 * time.Millisecond
	// noTurn comes after every lease's turn.
	noTurn = math.MaxInt64
)

var errLeaseLost = &api.Error{Code: api.CodeUnavailable, Message: "grantd lost touch with its ledger, and with that its turn", Hint: "try again"}

// lease is a lock on a set of names, which expires unless it is renewed. It is stored in the tables claims and claimed. Unlike
// an advisory lock, it survives a restart of the database and can have any number of names.
type lease struct {
	*Ledger
	id       string
	parts    []leasePart
	duration time.Duration
	renewed  time.Time
}

// leasePart is some of a lease's names, few enough that a statement on them leaves time to renew.
type leasePart struct {
	names     []int64
	exclusive []bool
}

// leaseKey is the context key for the id of the first lease that a call has taken.
type leaseKey struct{}

// latestLeaseKey is the context key for the last lease that a call has taken.
type latestLeaseKey struct{}

func leaseOf(ctx context.Context) string {
	id, _ := ctx.Value(leaseKey{}).(string)
	return id
}

// Claim takes a lease on names, which locks them against other replicas until release is called. A name that maps to true
// is exclusive, and the others are shared. If the lease cannot be renewed, the returned context ends at least margin before
// the names pass to another replica, and from then on Record refuses that context.
func (l *Ledger) Claim(ctx context.Context, names map[string]bool, margin time.Duration) (context.Context, func(), error) {
	if !l.db.shared || len(names) == 0 {
		return ctx, func() {}, nil
	}
	c := &lease{Ledger: l, id: api.NewID(), duration: validFor + margin, renewed: time.Now()}
	hashed := make(map[int64]bool, len(names))
	for name, exclusive := range names {
		sum := sha256.Sum256([]byte(name))
		hash := int64(binary.BigEndian.Uint64(sum[:]))
		hashed[hash] = hashed[hash] || exclusive
	}
	for some := range slices.Chunk(slices.Sorted(maps.Keys(hashed)), 5*batchSize) {
		part := leasePart{names: some}
		for _, hash := range some {
			part.exclusive = append(part.exclusive, hashed[hash])
		}
		c.parts = append(c.parts, part)
	}
	uncancelled := context.WithoutCancel(ctx)
	if err := c.acquire(ctx); err != nil {
		c.drop(uncancelled)
		return nil, nil, err
	}
	if leaseOf(ctx) == "" {
		ctx = context.WithValue(ctx, leaseKey{}, c.id)
	}
	ctx, end := context.WithCancelCause(context.WithValue(ctx, latestLeaseKey{}, c))
	// Renewals go on after the caller has left, until its requests have ended too.
	renewing, stop := context.WithCancel(uncancelled)
	go c.keepRenewing(renewing, func() { end(errLeaseLost) })
	return ctx, func() {
		stop()
		end(nil)
		c.drop(uncancelled)
	}, nil
}

// Wanted reports whether another lease is known to wait for the names of the Claim that returned held.
func (l *Ledger) Wanted(held context.Context) bool {
	c, ok := held.Value(latestLeaseKey{}).(*lease)
	return ok && slices.ContainsFunc(c.parts, func(part leasePart) bool {
		wanted, err := c.blocks(held, part, noTurn)
		return err == nil && wanted
	})
}

// acquire is Lamport's bakery algorithm. A lease stores its names and then looks at the others', so of two that conflict
// at least one sees the other. One that sees no conflict goes ahead, with turn 0. Any other takes a turn number, and waits for
// the conflicting leases with a lower one.
func (c *lease) acquire(ctx context.Context) error {
	for i, part := range c.parts {
		err := c.execIdempotent(context.WithoutCancel(ctx), `WITH made AS (
			INSERT INTO claims (id, expires) SELECT $1, clock_timestamp() + $2 WHERE $3 ON CONFLICT DO NOTHING)
			INSERT INTO claimed (name, alone, claim) SELECT *, $1 FROM unnest($4::BIGINT[], $5::BOOLEAN[]) ON CONFLICT DO NOTHING`,
			c.id, c.duration, i == 0, part.names, part.exclusive)
		if err == nil {
			err = c.renewIfDue(ctx)
		}
		if err != nil {
			return err
		}
	}
	turn := int64(noTurn)
	for pause := time.Millisecond; ; pause = min(2*pause, maxPollPause) {
		blocked, err := c.blocked(ctx, turn)
		if err != nil || !blocked {
			return err
		}
		if turn == noTurn {
			err = c.db.QueryRowContext(ctx, `UPDATE claims SET turn = CASE turn WHEN 0 THEN txid_current() ELSE turn END
				WHERE id = $1 RETURNING turn`, c.id).Scan(&turn)
		} else {
			err = c.evict(ctx)
		}
		if errors.Is(err, sql.ErrNoRows) {
			return errLeaseLost
		} else if err != nil {
			return err
		}
		time.Sleep(pause)
	}
}

// blocked reports whether a conflicting lease has a lower turn.
func (c *lease) blocked(ctx context.Context, turn int64) (blocked bool, err error) {
	for _, part := range c.parts {
		blocked, err = c.blocks(ctx, part, turn)
		if err == nil {
			err = c.renewIfDue(ctx)
		}
		if err != nil || blocked {
			break
		}
	}
	return blocked, err
}

// blocks is blocked for one part.
func (c *lease) blocks(ctx context.Context, part leasePart, turn int64) (blocked bool, err error) {
	// Scalar subqueries leave the planner no choice but one look-up for each name.
	err = c.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM unnest($3::BIGINT[], $4::BOOLEAN[]) AS mine (name, alone) WHERE (
		SELECT TRUE FROM claimed other WHERE other.name = mine.name AND other.claim <> $1 AND (mine.alone OR other.alone)
		AND (SELECT turn FROM claims WHERE id = other.claim) < $2 LIMIT 1))`, c.id, turn, part.names, part.exclusive).Scan(&blocked)
	return blocked, err
}

func (c *lease) renewIfDue(ctx context.Context) error {
	if time.Since(c.renewed) < renewEvery {
		return nil
	}
	return c.db.try(ctx, func() error { return c.renew(ctx) })
}

// renew extends the lease, even one that has run out: only eviction ends a lease.
func (c *lease) renew(ctx context.Context) error {
	began := time.Now()
	err := c.urgent.QueryRowContext(ctx, `UPDATE claims SET expires = clock_timestamp() + $2 WHERE id = $1 RETURNING id`,
		c.id, c.duration).Scan(new(string))
	if errors.Is(err, sql.ErrNoRows) {
		return errLeaseLost
	} else if err == nil {
		c.renewed = began
	}
	return err
}

// keepRenewing renews the lease until ctx ends, and calls lost once it cannot be relied on.
func (c *lease) keepRenewing(ctx context.Context, lost func()) {
	timer := time.AfterFunc(validFor-time.Since(c.renewed), lost)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(renewEvery):
		}
		if errors.Is(c.renew(ctx), errLeaseLost) {
			lost()
			return
		}
		timer.Reset(validFor - time.Since(c.renewed))
	}
}

func (c *lease) drop(ctx context.Context) {
	if err := c.execIdempotent(ctx, `DELETE FROM claims WHERE id = $1`, c.id); err != nil {
		slog.Warn("a lock in the ledger is left to run out", "error", err)
	}
}

// evict ends the leases of replicas that have died or been cut off.
func (l *Ledger) evict(ctx context.Context) error {
	if !l.db.shared {
		return nil
	}
	return l.execIdempotent(ctx, `DELETE FROM claims WHERE id IN (SELECT id FROM claims WHERE expires < clock_timestamp() FOR UPDATE SKIP LOCKED)`)
}

// execIdempotent runs a statement that does no harm if it runs twice.
func (l *Ledger) execIdempotent(ctx context.Context, query string, args ...any) error {
	return l.db.try(ctx, func() error {
		_, err := l.db.ExecContext(ctx, query, args...)
		return err
	})
}

// fence fails unless the lease in ctx still exists, and keeps it from being evicted during the transaction.
func (t *txn) fence(ctx context.Context) error {
	id := leaseOf(ctx)
	if id == "" {
		return nil
	}
	err := t.change(ctx, `SELECT FROM claims WHERE id = $1 FOR KEY SHARE`, id)
	if errors.Is(err, ErrCondition) {
		return errLeaseLost
	}
	return err
}
