package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/grantfs/grantfs/grantd/api"
)

var errFull = &api.Error{Code: api.CodeUnavailable, Message: "grantd's disk is full", Hint: "free some space in its state directory"}

// explainFull explains a full disk to clients, who then wait for it as for any outage.
func explainFull(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok && (e.Code() == codes.SQLITE_FULL || e.Code() == codes.SQLITE_IOERR_SHMSIZE) {
		return errors.Join(errFull, err)
	}
	return err
}

func openSQLite(ctx context.Context, path string) (*Ledger, error) {
	// The file holds every token. SQLite gives its side files the mode of this one.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Close(); err != nil {
		return nil, err
	}
	l := newLedger()
	l.db, err = sqlitePool(path, "normal")
	if err != nil {
		return nil, err
	}
	l.hot = prepared{l.db}
	l.durable, err = sqlitePool(path, "full")
	if err != nil {
		return nil, errors.Join(err, l.db.Close())
	}
	l.close = func() error { return errors.Join(l.durable.Close(), l.db.Close()) }
	if err := l.migrate(ctx, goose.DialectSQLite3); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the ledger %s: %w", path, err), l.Close())
	}
	l.close = func() error { return errors.Join(l.durable.Close(), l.db.Close(), l.reserve.file.Close()) }
	if err := l.openReserve(ctx, path+"-revoked"); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// rewriteFile leaves nothing that was deleted in the file's free space or its write-ahead log.
func (l *Ledger) rewriteFile(ctx context.Context) error {
	defer l.becomeWriter(ctx)()
	if _, err := l.durable.ExecContext(ctx, `VACUUM`); err != nil {
		return err
	}
	var busy bool
	var logged, moved int
	err := l.durable.QueryRowContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`).Scan(&busy, &logged, &moved)
	if err == nil && busy {
		return errors.New("another program is reading the ledger")
	}
	return err
}

func sqlitePool(path, synchronous string) (*database, error) {
	options := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"busy_timeout(10000)", "journal_mode(wal)", "foreign_keys(on)", "synchronous(" + synchronous + ")"},
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", OmitHost: true, Path: path, RawQuery: options.Encode()}).String())
	if err != nil {
		return nil, err
	}
	return newDatabase(db, 9, false), nil
}
