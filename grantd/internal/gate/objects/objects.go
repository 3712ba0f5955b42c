// Package objects finds and writes many objects at once, in bounded memory, on whatever kind of store grantd has. It
// knows keys and workspaces, and nothing of grants or cuts.
package objects

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// retainedBytes bounds the file content that all writes together keep in memory to save requests.
	retainedBytes = 32 << 20

	cachedWorkspaces = 1024
	cachedFailures   = 4096
)

// Ledger records multipart uploads, so that none outlives a crash.
type Ledger interface {
	SaveUpload(ctx context.Context, u ledger.Upload) error
	DropUpload(ctx context.Context, token string) error
	Uploads(ctx context.Context) ([]ledger.Upload, error)
}

// Client is a store, with the state that all transfers to it share. It is safe for concurrent use.
type Client struct {
	*storage.Store
	// SoleWriter says that nothing but grantd writes to the workspaces. Its own locks then keep updates from being lost,
	// and it publishes even to a store that ignores conditions.
	SoleWriter bool

	ledger Ledger
	locks  *lock.Tables

	buffers, retained *fair.Pool
	// uploading has the tokens of this process's unfinished uploads. The ledger knows which are on other replicas.
	uploading sync.Map
	// aborted has the time at which each storage.Upload was aborted, until no part of it can land any more.
	aborted sync.Map
	// probes is by bucket.
	probes *lru.Cache[string, *probe]
	// reached has the workspaces to which the store has let grantd through.
	reached *lru.Cache[grant.Workspace, struct{}]
	// failures is by bucket and key, or by job.
	failures *lru.Cache[string, failureCount]
}

// New returns a client.
func New(store *storage.Store, l Ledger, locks *lock.Tables, soleWriter bool) *Client {
	return &Client{
		Store: store, SoleWriter: soleWriter, ledger: l, locks: locks,
		buffers:  fair.NewPool(clientMemory),
		retained: fair.NewPool(retainedBytes),
		probes:   NewCache[string, *probe](cachedWorkspaces),
		reached:  NewCache[grant.Workspace, struct{}](cachedWorkspaces),
		failures: NewCache[string, failureCount](cachedFailures),
	}
}

// Retain reports whether there is room to keep size bytes in memory, until release is called.
func (c *Client) Retain(ctx context.Context, size int64) (release func(), ok bool) {
	return c.retained.TryAcquire(ctx, size)
}

// VersionName names the copy of a version in the reserved area. Because the path is part of it, the right to read one path
// never reaches another's bytes; and the copy's key fits however long the path is.
func VersionName(path, version string) string {
	sum := sha256.Sum256([]byte(path + "\x00" + version))
	return hex.EncodeToString(sum[:20])
}

// NewCache returns an LRU cache of a constant size.
func NewCache[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, _ := lru.New[K, V](size) // fails only for a size below 1
	return cache
}

// Parallel calls f for each of items, with as many calls at once as one job may have requests, until one fails.
func Parallel[T any](ctx context.Context, items []T, f func(context.Context, T) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for _, item := range items {
		if inner.Err() != nil {
			break
		}
		group.Go(func() error { return f(inner, item) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// ErrStop is what a callback returns to end a listing early.
var ErrStop = errors.New("the listing was stopped")

// Ignore returns err, unless it is the harmless one.
func Ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// LogCleanup logs the failure of a clean-up that expiry will make up for.
func LogCleanup(err error) {
	if err != nil {
		slog.Warn("clearing up after a write has to wait", "error", err)
	}
}
