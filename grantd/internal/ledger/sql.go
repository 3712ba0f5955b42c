package ledger

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/fair"
)

type rowSource interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// querier is a database or a transaction.
type querier interface {
	rowSource
	// try calls f, which uses the querier, as often as it takes and is safe.
	try(ctx context.Context, f func() error) error
}

// database is a pool of connections.
type database struct {
	*sql.DB
	// shared means PostgreSQL, which other replicas write to and which may be down for a while.
	shared     bool
	statements sync.Map
	// turns makes callers wait here by tenant, where sql.DB would give a connection to any one of them.
	turns *fair.Pool
}

func (p *database) try(ctx context.Context, f func() error) error {
	inTurn := func() error {
		release, err := p.turns.Acquire(ctx, 1)
		if err != nil {
			return err
		}
		defer release()
		return f()
	}
	if !p.shared {
		return inTurn()
	}
	return retryTransient(ctx, inTurn)
}

// row is a query that runs when it is scanned.
type row struct{ Scan func(into ...any) error }

// QueryRowContext is that of sql.DB, under try.
func (p *database) QueryRowContext(ctx context.Context, query string, args ...any) row {
	return row{func(into ...any) error {
		return p.try(ctx, func() error { return p.DB.QueryRowContext(ctx, query, args...).Scan(into...) })
	}}
}

// batch returns a table with a row for each tuple in the JSON of a parameter, so that thousands of rows cost one
// statement. A tuple is an array of strings, of which value ->> 0 is the first.
func (p *database) batch(parameter string) string {
	if p.shared {
		return `jsonb_array_elements(` + parameter + `) AS batch`
	}
	return `jsonb_each(` + parameter + `) AS batch`
}

// singles is the parameter of a batch whose tuples have one string each.
func singles(texts []string) asJSON {
	tuples := make([][1]string, len(texts))
	for i, text := range texts {
		tuples[i][0] = text
	}
	return asJSON{tuples}
}

// statement prepares a statement once, because SQLite takes longer to parse one than to look up a key.
func (p *database) statement(ctx context.Context, query string) (*sql.Stmt, error) {
	prepare, _ := p.statements.LoadOrStore(query, sync.OnceValues(func() (*sql.Stmt, error) {
		return p.PrepareContext(context.WithoutCancel(ctx), query)
	}))
	statement, err := prepare.(func() (*sql.Stmt, error))()
	if err != nil {
		p.statements.Delete(query)
	}
	return statement, err
}

// prepared is a querier that prepares each statement once. It is for queries of a fixed text that every call of a run makes.
type prepared struct{ *database }

func (k prepared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	statement, err := k.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return statement.QueryContext(ctx, args...)
}

// all returns the rows of a query. It never returns a nil slice with no error, so that no rows are [] in JSON.
func all[T any](ctx context.Context, db querier, scan func(*sql.Rows, *T) error, query string, args ...any) (items []T, err error) {
	err = db.try(ctx, func() error {
		items, err = collect(ctx, db, scan, query, args...)
		return err
	})
	return items, err
}

// collect is one attempt of all.
func collect[T any](ctx context.Context, db rowSource, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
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
	return scanFunc[int64](func(n int64) error {
		*t = time.Unix(0, n).UTC()
		return nil
	})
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
