package grantd

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

// minFree is the free space below which grantd is unready. It is about what SQLite's log grows to between checkpoints.
const minFree = 4 << 20

// ledgerTimeout is how long the ledger has to answer a probe. Kubernetes waits a second by default.
const ledgerTimeout = 900 * time.Millisecond

// monitor serves metrics, health and readiness. It starts first and stops last, so that it can say "not ready".
func (d *Daemon) monitor(ctx context.Context) error {
	if d.config.Monitor == "" {
		return nil
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", d.config.Monitor)
	if err != nil {
		return api.WithHint(fmt.Errorf("cannot serve the monitor: %w", err), "set monitor to a free HOST:PORT, such as 127.0.0.1:9464")
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", d.metrics.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", d.readiness)
	web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { d.fail(web.Serve(l)) }()
	d.onClose(web.Close)
	return nil
}

// readiness leaves the store out: without it grantd must still be reached, to revoke grants and to keep runs from freezing.
func (d *Daemon) readiness(w http.ResponseWriter, r *http.Request) {
	db := d.serving.Load()
	if db == nil {
		http.Error(w, "starting or shutting down", http.StatusServiceUnavailable)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), ledgerTimeout)
	defer cancel()
	if d.diskIsFull() {
		d.log.Warn("not ready: the disk is full", "state", d.config.StateDir)
		http.Error(w, "the disk is full", http.StatusServiceUnavailable)
		return
	}
	if err := db.Ready(ctx); err != nil {
		d.log.Warn("not ready: cannot use the ledger", "error", err)
		http.Error(w, "cannot use the ledger", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (d *Daemon) diskIsFull() bool {
	var disk unix.Statfs_t
	if unix.Statfs(d.config.private(""), &disk) != nil {
		return false
	}
	// A file system that has no limit on either reports a total of 0.
	return disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < minFree || disk.Files > 0 && disk.Ffree == 0
}
