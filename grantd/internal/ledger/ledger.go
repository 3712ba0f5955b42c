// Package ledger is grantd's database: keys, grants, runs, their events, and the notices that feed watches.
package ledger

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"sync"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // registers the driver
)

//go:embed migrations
var migrations embed.FS

var (
	// ErrNotFound means that the ledger has no such record.
	ErrNotFound = errors.New("no such record")
	// ErrCondition means that a record is not in the state that a change to it needs.
	ErrCondition = errors.New("the record does not allow the change")
)

// Ledger is safe for concurrent use.
type Ledger struct {
	// A transaction on db survives the death of grantd. One on durable also waits for the disk, and takes all earlier
	// ones there with it.
	db, durable *prepared
	// hot is db for the queries that every call of a run makes.
	hot keeping
	// writing makes writers queue here, where SQLite would have them sleep and poll.
	writing sync.Mutex
	news    signal
}

// Open opens the SQLite database at path, creating or migrating it as needed.
func Open(ctx context.Context, path string) (*Ledger, error) {
	// The file holds signing keys. SQLite gives its side files the mode of this one.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Close(); err != nil {
		return nil, err
	}
	l := new(Ledger)
	if l.db, err = openSQLite(path, "normal"); err != nil {
		return nil, err
	}
	l.hot.db = l.db
	if l.durable, err = openSQLite(path, "full"); err != nil {
		return nil, errors.Join(err, l.db.Close())
	}
	if err := l.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the ledger %s: %w", path, err), l.Close())
	}
	return l, nil
}

func openSQLite(path, synchronous string) (*prepared, error) {
	options := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(10000)", "journal_mode(wal)", "foreign_keys(on)", "synchronous(" + synchronous + ")"},
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", OmitHost: true, Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	const connections = 8
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &prepared{DB: db}, nil
}

func (l *Ledger) migrate(ctx context.Context) error {
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, l.durable.DB, files)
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
	_, err = provider.Up(ctx)
	return err
}

// Close closes the database.
func (l *Ledger) Close() error { return errors.Join(l.durable.Close(), l.db.Close()) }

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
