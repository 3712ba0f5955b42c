// Package ledger is grantd's database: keys, grants, runs, their events, and the notices that feed watches.
//
// The same SQL runs on SQLite, which one grantd has to itself, and on PostgreSQL, which replicas share. SQLite has one
// writer at a time. On PostgreSQL a transaction first locks the rows that stand for what it reads, in this order:
// signing keys, requests, grants, runs, spending, and last of all the notices' counter.
package ledger

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/pressly/goose/v3"

	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/vault"
)

//go:embed migrations
var migrations embed.FS

var (
	// ErrNotFound means that the ledger has no such record.
	ErrNotFound = errors.New("no such record")
	// ErrCondition means that a record is not in the state that a change to it needs.
	ErrCondition = errors.New("the record does not allow the change")
)

// Ledger is safe for concurrent use. Its own methods are for grants and runs, and its fields for the other subjects.
type Ledger struct {
	Keys     *Keys
	Secrets  *Secrets
	Requests *Requests
	Receipts *Receipts
	Calls    *Calls
	Repos    *Repos
	Output   *Output
	// Deliveries are the messages of webhooks.
	Deliveries *Deliveries
	Sessions   *Sessions
	// Bucket must be set before any run's log or effects are read or moved.
	Bucket Bucket

	// A transaction on db survives the death of grantd. One on durable also waits for the disk, and takes all earlier
	// ones there with it. In PostgreSQL they are the same, and all wait.
	db, durable *database
	// hot is db with prepared statements, for the queries that every call of a run makes.
	hot querier
	// urgent has PostgreSQL connections for what must not queue behind calls: renewing leases and relaying notices.
	urgent *sql.DB
	// writing makes tenants take turns as the writer, where SQLite would have them sleep and poll.
	writing   *fair.Pool
	followers followers
	vault     *vault.Vault
	// reserve is used only with SQLite.
	reserve    reserve
	connection atomic.Int64
	close      func() error
}

func newLedger() *Ledger {
	l := &Ledger{writing: fair.NewPool(1)}
	l.Keys, l.Secrets, l.Requests = &Keys{l}, &Secrets{l}, &Requests{l}
	l.Receipts, l.Calls, l.Repos = &Receipts{l}, &Calls{l}, &Repos{l}
	l.Output, l.Deliveries = &Output{l}, &Deliveries{l}
	l.Sessions = &Sessions{l}
	return l
}

// Open opens the database that source names, by a PostgreSQL URL or the path of an SQLite file, and migrates it as needed.
func Open(ctx context.Context, source string) (*Ledger, error) {
	if IsURL(source) {
		return openPostgres(ctx, source)
	}
	return openSQLite(ctx, source)
}

func limit(db *sql.DB, connections int) *sql.DB {
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db
}

// newDatabase returns a pool of connections that tenants share.
func newDatabase(db *sql.DB, connections int, shared bool) *database {
	// The turns leave connections over for their reserve.
	return &database{DB: limit(db, connections), shared: shared, turns: fair.NewPool(int64(connections * 8 / 9))}
}

// becomeWriter waits until the caller is SQLite's one writer.
func (l *Ledger) becomeWriter(ctx context.Context) (release func()) {
	release, _ = l.writing.Acquire(context.WithoutCancel(ctx), 1) // fails only if its context ends
	return release
}

func (l *Ledger) migrate(ctx context.Context, dialect goose.Dialect) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, l.durable.DB, files)
	if err != nil {
		return err
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return err
	}
	if current > known {
		return fmt.Errorf("its format is version %d and this grantd knows only up to %d: use a newer grantd", current, known)
	}
	if _, err := provider.Up(ctx); err != nil {
		return err
	}
	return l.readOldReviews(ctx)
}

// Close closes the database.
func (l *Ledger) Close() error { return l.close() }

// Viewer is someone on whose behalf records are listed.
type Viewer struct {
	Name string
	// All lifts the limit to records that concern Name.
	All bool
}

// concernsViewer is true of a grant g that a Viewer, given as $1 and $2, may see: one in its name, one that it holds,
// or one delegated from one that it holds.
const concernsViewer = `($2 OR g.user_name = $1 OR EXISTS (
	SELECT 1 FROM lineage l JOIN grants a ON a.id = l.ancestor_id WHERE l.grant_id = g.id AND a.agent = $1))`

// afterPrefix returns a string that sorts after every id that starts with prefix. Ids are hexadecimal.
func afterPrefix(prefix string) string { return prefix + "g" }
