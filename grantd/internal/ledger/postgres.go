package ledger

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// outageTimeout is how long a call waits for a database that is down, as during a restart, and how long a connection
	// may go unanswered.
	outageTimeout = 10 * time.Second
	// maxSkew is how far a replica's clock may be from the database's when it starts.
	maxSkew = time.Second
)

// sessionSettings apply to every connection, unless the URL has its own.
var sessionSettings = map[string]string{
	"application_name":              "grantd",
	"default_transaction_isolation": "read committed",
	// A replica that is cut off within a transaction must not keep its rows locked.
	"idle_in_transaction_session_timeout": "10s",
	// Every query has an index. A plan that was kept from when a table was empty would not use it.
	"enable_seqscan": "off",
	"jit":            "off",
}

// IsURL reports whether source names a PostgreSQL database.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
}

func openPostgres(ctx context.Context, url string) (*Ledger, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil { // err quotes the URL, and cannot mask the password in a malformed one
		return nil, api.WithHint(errors.New("cannot use the ledger's URL, or a PG variable or a file that goes with it"),
			"write postgres://USER@HOST:PORT/DATABASE?sslmode=verify-full, and give the password as PGPASSWORD")
	}
	for name, value := range sessionSettings {
		config.RuntimeParams[name] = cmp.Or(config.RuntimeParams[name], value)
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, outageTimeout)
	config.DialFunc = (&net.Dialer{KeepAlive: outageTimeout / 2, Control: setUserTimeout}).DialContext

	l := newLedger()
	identify := stdlib.OptionAfterConnect(l.connectionCounter())
	// Each replica keeps to 18 connections, so that several fit in the 100 that PostgreSQL allows by default.
	db := newDatabase(stdlib.OpenDB(*config, identify), 16, true)
	l.db, l.durable, l.hot, l.urgent = db, db, db, limit(stdlib.OpenDB(*config, identify), 2)
	relaying, stop := context.WithCancel(context.WithoutCancel(ctx))
	var relay sync.WaitGroup
	l.close = func() error {
		stop()
		relay.Wait()
		return errors.Join(db.Close(), l.urgent.Close())
	}
	if err := l.setUp(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the ledger in PostgreSQL: %w", err), l.Close())
	}
	relay.Go(func() { l.relay(relaying) })
	return l, nil
}

// connectionCounter returns a hook for new sessions. It advances Connection when a session finds another server process or
// database than the session before.
func (l *Ledger) connectionCounter() func(context.Context, *pgx.Conn) error {
	var mu sync.Mutex
	var last string
	return func(ctx context.Context, conn *pgx.Conn) error {
		var identity string
		err := conn.QueryRow(ctx, `SELECT pg_postmaster_start_time() || ' ' || oid FROM pg_database WHERE datname = current_database()`).Scan(&identity)
		mu.Lock()
		defer mu.Unlock()
		if err == nil && identity != last {
			last = identity
			l.connection.Add(1)
		}
		return err
	}
}

// setUserTimeout makes a connection to a server that has vanished fail, where it would wait for a quarter of an hour.
func setUserTimeout(network, _ string, raw syscall.RawConn) (err error) {
	if network == "unix" {
		return nil
	}
	rawErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(outageTimeout.Milliseconds()))
	})
	return errors.Join(rawErr, err)
}

// setUp checks the database and migrates it. Replicas that start together do that one after another.
func (l *Ledger) setUp(ctx context.Context) error {
	conn, err := l.urgent.Conn(ctx)
	if err != nil {
		return api.WithHint(err, "check ledger in grantd's configuration, and the password in PGPASSWORD or PGPASSFILE")
	}
	defer conn.Close()
	if err := checkDatabase(ctx, conn); err != nil {
		return err
	}
	const key = 0x6772616e746673 // "grantfs"
	if _, err := conn.ExecContext(ctx, `SELECT pg_advisory_lock($1)`, key); err != nil {
		return err
	}
	if err := l.migrate(ctx, goose.DialectPostgres); err != nil {
		return err // closing the ledger releases the lock
	}
	_, err = conn.ExecContext(ctx, `SELECT pg_advisory_unlock($1)`, key)
	return err
}

func checkDatabase(ctx context.Context, conn *sql.Conn) error {
	var bytewise bool
	var clock time.Time
	before := time.Now()
	err := conn.QueryRowContext(ctx, `SELECT 'B' < 'a' AND getdatabaseencoding() = 'UTF8', clock_timestamp()`).Scan(&bytewise, &clock)
	switch skew := max(before.Sub(clock), time.Until(clock)); {
	case err != nil:
		return err
	case !bytewise: // searches by a path's prefix would miss some paths
		return api.WithHint(errors.New("the database does not hold UTF-8 in the order of its bytes"),
			"make one with CREATE DATABASE grantfs TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'")
	case skew > maxSkew:
		return api.WithHint(fmt.Errorf("this machine's clock is %v from the database's, and replicas must agree on the order of changes", skew.Round(time.Millisecond)),
			"synchronise both with NTP")
	}
	return nil
}

var errUnreachable = &api.Error{Code: api.CodeUnavailable, Message: "grantd cannot use its ledger just now", Hint: "see grantd's log"}

// retryTransient calls f again while it fails for a transient reason, and then explains the failure for clients.
func retryTransient(ctx context.Context, f func() error) error {
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 10*time.Millisecond, 500*time.Millisecond
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := f()
		if err != nil && !transient(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(outageTimeout))
	switch {
	case transient(err):
		return errors.Join(errUnreachable, err)
	case hasState(err, "22021", "22P05", "54000"):
		return &api.Error{Code: api.CodeInvalid, Message: "the ledger cannot hold a text with a NUL or invalid UTF-8, or a name of over 2 KiB"}
	}
	return err
}

// transient reports whether err is a lost or refused connection, a shutdown, a lack of resources or a deadlock.
func transient(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	_, refused := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[net.Error](err)
	return refused || network || pgconn.SafeToRetry(err) || errors.Is(err, driver.ErrBadConn) ||
		errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || hasState(err, "08", "25P03", "25006", "40", "53", "57")
}

// hasState reports whether err has an SQLSTATE that starts with one of prefixes.
func hasState(err error, prefixes ...string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(e.Code, prefix) })
}
