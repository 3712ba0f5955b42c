package ledger

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// relayEvery is how often a replica looks for the others' notices. Polling misses nothing over a reconnection, and
	// shows that the database is still there.
	relayEvery = 50 * time.Millisecond
	// relayTimeout bounds one poll, and relayPause is the pause after a failed one.
	relayTimeout = 2 * time.Second
	relayPause   = 500 * time.Millisecond
)

// followers are the calls that wait for notices.
type followers struct {
	mu       sync.Mutex
	channels map[chan struct{}]follower
	// relayed is the number of the last notice that relay has passed on.
	relayed atomic.Int64
}

type follower struct {
	grants       []string
	bucket, root string
	everything   bool
}

func (f follower) concerns(n Notice) bool {
	switch {
	case f.everything || n.Kind == noticeRestored:
		return true
	case n.Kind == api.NoticeChanged:
		return n.subject == f.bucket && (strings.HasPrefix(n.Prefix, f.root) || strings.HasPrefix(f.root, n.Prefix))
	}
	return slices.Contains(f.grants, n.subject)
}

// Follow returns a channel that receives after each notice of a grant, its ancestors or its workspace, and whenever one
// may have been missed. Several notices may cause one wake-up.
func (l *Ledger) Follow(c *grant.Claims) (wake <-chan struct{}, stop func()) {
	return l.followers.add(follower{grants: append(slices.Clone(c.Chain), c.ID), bucket: c.Workspace.Bucket, root: c.Workspace.Key("")})
}

// FollowAll is Follow for every notice.
func (l *Ledger) FollowAll() (wake <-chan struct{}, stop func()) {
	return l.followers.add(follower{everything: true})
}

func (f *followers) add(one follower) (wake <-chan struct{}, stop func()) {
	woken := make(chan struct{}, 1)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.channels == nil {
		f.channels = map[chan struct{}]follower{}
	}
	f.channels[woken] = one
	return woken, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.channels, woken)
	}
}

// Relayed returns a number up to which every follower has been woken for the notices that concern it.
func (l *Ledger) Relayed() int64 { return l.followers.relayed.Load() }

func (f *followers) notify(notices []Notice) {
	if len(notices) > 0 {
		f.wake(func(one follower) bool { return slices.ContainsFunc(notices, one.concerns) })
	}
}

func (f *followers) wake(chosen func(follower) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for woken, one := range f.channels {
		if len(woken) == 0 && chosen(one) {
			woken <- struct{}{}
		}
	}
}

func allFollowers(follower) bool { return true }

// relay wakes followers for the notices of all replicas, until ctx ends. While it cannot, it keeps waking them all. A
// watch then waits for the database itself, and so sends no heartbeat for a grant that may have been revoked.
func (l *Ledger) relay(ctx context.Context) {
	const unknown = -1
	seq, failing := int64(unknown), false
	for {
		poll, cancel := context.WithTimeout(ctx, relayTimeout)
		var err error
		if seq == unknown { // also after a failure, which may have been a change to an older copy of the database
			err = l.urgent.QueryRowContext(poll, `SELECT seq FROM last_notice`).Scan(&seq)
			l.followers.wake(allFollowers)
		} else {
			seq, err = l.relayAfter(poll, seq)
		}
		cancel()
		pause := relayEvery
		if err != nil {
			seq, pause = unknown, relayPause
			l.connection.Add(1)
			l.followers.wake(allFollowers)
		}
		l.followers.relayed.Store(seq)
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			slog.Error("cannot reach the ledger", "error", err)
		case err == nil && failing:
			slog.Info("reached the ledger again")
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// relayAfter passes on the notices after seq, and returns the number of the last.
func (l *Ledger) relayAfter(ctx context.Context, seq int64) (int64, error) {
	notices, err := collect(ctx, l.urgent, func(rows *sql.Rows, n *Notice) error {
		return rows.Scan(&seq, &n.Kind, &n.subject, &n.Prefix)
	}, `SELECT seq, kind, subject, prefix FROM notices WHERE seq > $1 ORDER BY seq`, seq)
	l.followers.notify(notices)
	return seq, err
}
