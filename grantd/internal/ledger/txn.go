package ledger

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/cenkalti/backoff/v5"
)

// txn is a write transaction.
type txn struct {
	*sql.Tx
	db *database
	// runs are those that lockRun has locked.
	runs    []string
	notices []Notice
}

// QueryRowContext is that of sql.Tx, with the statement prepared once. pgx does that by itself.
func (t *txn) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if !t.db.shared {
		// On a failure Tx is asked too, because nothing else can make a Row that holds the error.
		if statement, err := t.db.statement(ctx, query); err == nil {
			return t.StmtContext(ctx, statement).QueryRowContext(ctx, args...)
		}
	}
	return t.Tx.QueryRowContext(ctx, query, args...)
}

// ExecContext is that of sql.Tx, with the statement prepared once.
func (t *txn) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if t.db.shared {
		return t.Tx.ExecContext(ctx, query, args...)
	}
	statement, err := t.db.statement(ctx, query)
	if err != nil {
		return nil, err
	}
	return t.StmtContext(ctx, statement).ExecContext(ctx, args...)
}

// try calls f once: only a whole transaction can be tried again.
func (*txn) try(_ context.Context, f func() error) error { return f() }

// write runs f in a transaction on db, and again if that was rolled back for a transient reason. Followers are woken for its
// notices once it has committed.
func (l *Ledger) write(ctx context.Context, db *database, f func(context.Context, *txn) error) error {
	// A caller that hangs up does not undo what has already happened in the bucket.
	ctx = context.WithoutCancel(ctx)
	if db.shared {
		return l.transact(ctx, db, f)
	}
	defer l.becomeWriter(ctx)()
	err := l.flush(ctx)
	if err == nil {
		err = l.transact(ctx, db, f)
	}
	return explainFull(err)
}

func (l *Ledger) transact(ctx context.Context, db *database, f func(context.Context, *txn) error) error {
	return db.try(ctx, func() error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		t := &txn{Tx: tx, db: db}
		err = f(ctx, t)
		if err == nil {
			err = t.storeNotices(ctx)
		}
		if err != nil {
			return errors.Join(err, tx.Rollback())
		}
		if err := tx.Commit(); err != nil {
			return backoff.Permanent(err) // it may have taken effect
		}
		l.followers.notify(t.notices)
		return nil
	})
}

// exec runs one statement as a transaction of its own.
func (l *Ledger) exec(ctx context.Context, db *database, query string, args ...any) error {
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

// execEach runs a statement on a batch of tuples, which is its $2 after their owner, in parts of a bounded size.
func execEach[T any](ctx context.Context, t *txn, query, owner string, tuples []T) error {
	for some := range slices.Chunk(tuples, batchSize) {
		if err := t.exec(ctx, query, owner, asJSON{some}); err != nil {
			return err
		}
	}
	return nil
}

// lock runs a statement that locks rows or a table until the transaction ends. SQLite's one writer needs none.
func (t *txn) lock(ctx context.Context, query string, args ...any) error {
	if !t.db.shared {
		return nil
	}
	return t.exec(ctx, query, args...)
}

// lockRun gives the transaction a run's state and log to itself.
func (t *txn) lockRun(ctx context.Context, run string) error {
	if slices.Contains(t.runs, run) {
		return nil
	}
	t.runs = append(t.runs, run)
	return t.lock(ctx, `SELECT FROM runs WHERE id = $1 FOR NO KEY UPDATE`, run)
}
