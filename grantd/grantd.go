// Package grantd runs the authority: the one process that holds credentials, signs grants and reaches the store.
package grantd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gitdirs"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/metrics"
	"github.com/grantfs/grantfs/grantd/internal/server"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/vault"
	"github.com/grantfs/grantfs/grantd/version"
)

// Daemon is a running grantd.
type Daemon struct {
	// URL is where the API is served over TLS, if it is.
	URL string

	config  Config
	log     *slog.Logger
	metrics *metrics.Metrics
	// serving is the ledger, for as long as the daemon takes new calls.
	serving atomic.Pointer[ledger.Ledger]
	// failed ends, with the cause, when a part fails permanently.
	failed context.Context
	fail   context.CancelCauseFunc
	// closers stop the parts, in the order in which they started.
	closers []func() error
}

// Start returns a daemon that is serving. ctx bounds only the start.
func Start(ctx context.Context, config Config, log *slog.Logger) (*Daemon, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, err
	}
	m := metrics.New()
	d := &Daemon{config: config, log: m.Log(log), metrics: m}
	d.failed, d.fail = context.WithCancelCause(context.Background())
	if err := d.start(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Daemon) start(ctx context.Context) error {
	policy, err := reloading(d, "policy", d.loadPolicy, d.config.Policy)
	if err != nil {
		return err
	}
	if err := d.lockState(); err != nil {
		return err
	}
	if err := d.monitor(ctx); err != nil {
		return err
	}
	// Listening comes before anything slow, so that early clients wait in the queue.
	listeners, err := d.listen(ctx)
	if err != nil {
		return err
	}
	store, err := d.openStore(ctx)
	if err != nil {
		return err
	}
	db, err := d.openLedger(ctx)
	if err != nil {
		return err
	}
	v, err := d.unlock(ctx, db)
	if err != nil {
		return err
	}
	guard, err := d.guard(ctx, db, store)
	if err != nil {
		return err
	}
	history := time.Duration(d.config.History)
	g := gate.New(store, d.metrics.Ledger(db, d.log), gate.Options{
		History: history, SoleWriter: d.config.SoleWriter, Started: time.Now(), Runs: db, SpoolDir: d.config.private(""),
	})
	d.onClose(func() error {
		g.Close()
		return nil
	})
	db.Bucket = g.Records
	b := broker.New(db, d.log, v)
	d.onClose(func() error {
		b.Close()
		return nil
	})
	services, err := d.services(b, g.Records)
	if err != nil {
		return err
	}
	s, err := server.New(server.Options{
		Ledger: db, Gate: g, Guard: guard, Policy: policy, Log: d.log, Store: store.ID(), SpoolDir: d.config.private(""),
		LostAfter: time.Duration(d.config.LostAfter), History: history, Broker: b, Services: services, Metrics: d.metrics,
		GitDirs: gitdirs.Finder{Store: store}, Builtin: d.config.Store == StoreBuiltin, Sandboxes: d.config.Sandboxes,
		Retention: time.Duration(d.config.Retention),
	})
	if err != nil {
		return err
	}
	if err := d.startWebhooks(ctx, s); err != nil {
		return err
	}
	if err := d.addConsole(ctx, s); err != nil {
		return err
	}
	d.background(s.Upkeep)
	d.serve(s, listeners).RegisterOnShutdown(s.Drain)
	d.serving.Store(db)
	d.log.Info("serving", "version", version.String(), "socket", d.config.Socket, "store", d.config.Store, "state", d.config.StateDir)
	return nil
}

// Run serves until ctx ends or a part fails, and then shuts down.
func (d *Daemon) Run(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return d.Close()
	case <-d.failed.Done():
		return errors.Join(context.Cause(d.failed), d.Close())
	}
}

// Close lets the calls that are under way finish, and stops the daemon.
func (d *Daemon) Close() (err error) {
	if d.serving.Swap(nil) != nil {
		d.log.Info("shutting down")
	}
	for _, stop := range slices.Backward(d.closers) {
		err = errors.Join(err, stop())
	}
	d.closers = nil
	return err
}

func (d *Daemon) onClose(stop func() error) { d.closers = append(d.closers, stop) }

// background runs a job whose context ends when the daemon closes.
func (d *Daemon) background(job func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { job(ctx) })
	d.onClose(func() error {
		cancel()
		wg.Wait()
		return nil
	})
}

// lockState makes grantd's part of the state directory, private and for this process alone.
func (d *Daemon) lockState() error {
	dir := d.config.private("")
	if err := cmp.Or(os.MkdirAll(d.config.StateDir, 0o711), os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o700)); err != nil {
		return api.WithHint(fmt.Errorf("cannot keep state: %w", err), "run grantd as root, or name another place with --state-dir")
	}
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	// Closing alone would leave the lock with a child that has been forked and has yet to exec.
	d.onClose(func() error { return errors.Join(unix.Flock(int(lock.Fd()), unix.LOCK_UN), lock.Close()) })
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return api.WithHint(fmt.Errorf("another grantd is using %s", d.config.StateDir),
			"stop it, or give this one its own --state-dir and --socket")
	}
	return err
}

func (d *Daemon) openLedger(ctx context.Context) (*ledger.Ledger, error) {
	db, err := ledger.Open(ctx, cmp.Or(d.config.Ledger, d.config.private("ledger.db")))
	if err == nil {
		d.onClose(db.Close)
	}
	return db, err
}

// unlock opens the vault, and ensures that the ledger has a signing key which only that vault opens.
func (d *Daemon) unlock(ctx context.Context, db *ledger.Ledger) (*vault.Vault, error) {
	const lost = "name the key that the ledger was written with as secrets_key_file; " +
		"if it is lost, `grantd restored` revokes every grant and starts on a new signing key"
	sealed, err := db.Keys.AnySealed(ctx)
	if err != nil {
		return nil, err
	}
	v, err := broker.OpenVault(ctx, db, d.config.SecretsKeyFile, !sealed)
	if sealed && errors.Is(err, os.ErrNotExist) {
		return nil, api.WithHint(err, lost)
	} else if err != nil {
		return nil, err
	}
	db.Keys.UseVault(v)
	if err := db.Keys.Ensure(ctx); errors.Is(err, vault.ErrKey) {
		return nil, api.WithHint(fmt.Errorf("cannot use the key in %s: %w", d.config.SecretsKeyFile, err), lost)
	} else if err != nil {
		return nil, err
	}
	if err := db.Keys.Scrub(ctx); err != nil {
		d.log.Error("the ledger's files may still hold the signing key unencrypted; grantd tries again when it next starts", "error", err)
	}
	return v, nil
}

func (d *Daemon) openStore(ctx context.Context) (*storage.Store, error) {
	opts := storage.Options{AccessKey: d.config.AccessKey, SecretKey: d.config.SecretKey}
	switch d.config.Store {
	case StoreAWS:
	case StoreBuiltin:
		b, err := d.startBuiltin()
		if err != nil {
			return nil, err
		}
		opts = storage.Options{Endpoint: b.URL(), AccessKey: b.AccessKey, SecretKey: b.SecretKey, Builtin: true, ID: b.id()}
	default:
		opts.Endpoint = d.config.Store
	}
	opts.KMSKey, opts.Observe = d.config.KMSKey, d.metrics.StoreRequest
	return storage.Open(ctx, opts)
}

// NewAPIKey returns a random API key and the digest that stands for it in a policy.
func NewAPIKey() (key, sha256 string) { return auth.NewAPIKey() }
