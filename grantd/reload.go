package grantd

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/auth"
)

// reloadEvery is how often files are read. Polling needs no signal, and sees through the links of a Kubernetes volume.
const reloadEvery = time.Second

// reloading loads a value now, and again whenever its files have changed and then stayed the same for reloadEvery. If a
// later load fails, the value before it stays in force.
func reloading[T any](d *Daemon, what string, load func() (*T, error), files ...string) (func() *T, error) {
	tried := contents(files)
	first, err := load()
	if err != nil {
		return nil, err
	}
	var current atomic.Pointer[T]
	current.Store(first)
	d.metrics.Loaded(what, true)
	d.background(func(ctx context.Context) {
		seen := tried
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(reloadEvery):
			}
			before := seen
			seen = contents(files)
			if seen == tried || seen != before {
				continue
			}
			tried = seen
			next, err := load()
			if err == nil {
				current.Store(next)
				d.log.Info("reloaded the " + what)
			} else {
				d.log.Error("keeping the old "+what, "error", err)
			}
			d.metrics.Loaded(what, err == nil)
		}
	})
	return current.Load, nil
}

// contents returns a string that differs whenever reading the files would.
func contents(files []string) string {
	var all strings.Builder
	for _, file := range files {
		text, err := os.ReadFile(file)
		fmt.Fprintf(&all, "%d %s %v\n", len(text), text, err)
	}
	return all.String()
}

func (d *Daemon) loadPolicy() (*auth.Policy, error) { return auth.Load(d.config.Policy) }

func (d *Daemon) loadCertificate() (*tls.Certificate, error) {
	c := d.config.TLS
	chain, err := os.ReadFile(c.CertFile)
	if err != nil {
		return nil, err
	}
	// The parser passes over a block that is cut short, and the chain would then be served without it.
	if bytes.Count(chain, []byte("-----")) != 4*bytes.Count(chain, []byte("-----END ")) {
		return nil, fmt.Errorf("%s ends in the middle of a certificate", c.CertFile)
	}
	key, err := os.ReadFile(c.KeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key: %w", c.CertFile, c.KeyFile, err)
	}
	d.metrics.Certificate(pair.Leaf.NotAfter)
	return &pair, nil
}
