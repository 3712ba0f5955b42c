package ledger

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"sync"
	"time"
)

// txn is a write transaction.
type txn struct {
	*sql.Tx
	db      *prepared
	noticed bool
}

// QueryRowContext is that of sql.Tx, with the statement kept.
func (t *txn) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	statement, err := t.db.statement(ctx, query)
	if err != nil {
		return t.Tx.QueryRowContext(ctx, query, args...) // nothing else can make a Row that holds the error
	}
	return t.StmtContext(ctx, statement).QueryRowContext(ctx, args...)
}

// ExecContext is that of sql.Tx, with the statement kept.
func (t *txn) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	statement, err := t.db.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return t.StmtContext(ctx, statement).ExecContext(ctx, args...)
}

// write runs f in a transaction on db. Watches hear of its notices once it has committed.
func (l *Ledger) write(ctx context.Context, db *prepared, f func(context.Context, *txn) error) error {
	// A caller that hangs up does not undo what has already happened in the bucket.
	ctx = context.WithoutCancel(ctx)
	l.writing.Lock()
	defer l.writing.Unlock()
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	t := &txn{Tx: tx, db: db}
	if err := f(ctx, t); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	if t.noticed {
		l.news.raise()
	}
	return nil
}

// exec runs one statement as a transaction of its own.
func (l *Ledger) exec(ctx context.Context, db *prepared, query string, args ...any) error {
	return l.write(ctx, db, func(ctx context.Context, t *txn) error { return t.exec(ctx, query, args...) })
}

func (t *txn) exec(ctx context.Context, query string, args ...any) error {
	_, err := t.ExecContext(ctx, query, args...)
	return err
}

// change runs a statement that must affect a row, and returns ErrCondition if it does not.
func (t *txn) change(ctx context.Context, query string, args ...any) error {
	result, err := t.ExecContext(ctx, query, args...)
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return ErrCondition
	}
	return err
}

// querier is a database or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// prepared is a database that can keep a statement for good, because parsing one costs more than a lookup by key.
type prepared struct {
	*sql.DB
	statements sync.Map
}

func (p *prepared) statement(ctx context.Context, query string) (*sql.Stmt, error) {
	prepare, _ := p.statements.LoadOrStore(query, sync.OnceValues(func() (*sql.Stmt, error) {
		return p.PrepareContext(context.WithoutCancel(ctx), query)
	}))
	statement, err := prepare.(func() (*sql.Stmt, error))()
	if err != nil {
		p.statements.Delete(query)
	}
	return statement, err
}

// keeping is a querier that keeps each statement. It is for queries of a fixed text that every call of a run makes.
type keeping struct{ db *prepared }

func (k keeping) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	statement, err := k.db.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args...)
}

// all returns the rows of a query. It never returns a nil slice with no error, so that none is [] in JSON.
func all[T any](ctx context.Context, db querier, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	items := []T{}
	for rows.Next() {
		var item T
		if err := scan(rows, &item); err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, rows.Err()
}

// first returns the first of the items that all returned, or ErrNotFound.
func first[T any](items []T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, ErrNotFound
	}
	return &items[0], nil
}

// scanFunc adapts a function of a column's value to sql.Scanner. NULL leaves the destination alone.
type scanFunc[T any] func(T) error

func (f scanFunc[T]) Scan(src any) error {
	var value sql.Null[T]
	if err := value.Scan(src); err != nil || !value.Valid {
		return err
	}
	return f(value.V)
}

func intoTime(t *time.Time) sql.Scanner {
	return scanFunc[int64](func(n int64) error { *t = time.Unix(0, n).UTC(); return nil })
}

func intoJSON[T any](v *T) sql.Scanner {
	return scanFunc[[]byte](func(text []byte) error { return json.Unmarshal(text, v) })
}

func scanJSON[T any](rows *sql.Rows, v *T) error { return rows.Scan(intoJSON(v)) }

// asJSON is an argument that is stored as JSON text.
type asJSON struct{ value any }

func (j asJSON) Value() (driver.Value, error) {
	text, err := json.Marshal(j.value)
	return string(text), err
}
