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
	// relayPatience is how long a look may take, and relayPause how long after a failed one the next comes.
	relayPatience = 2 * time.Second
	relayPause    = 500 * time.Millisecond
)

// followers are the calls that wait for notices.
type followers struct {
	mu    sync.Mutex
	bells map[chan struct{}]follower
	// relayed is the number of the last notice that relay has passed on.
	relayed atomic.Int64
}

type follower struct {
	grants       []string
	bucket, root string
}

func (f follower) concerns(n Notice) bool {
	if n.Kind != api.NoticeChanged {
		return n.Kind == noticeRestored || slices.Contains(f.grants, n.subject)
	}
	return n.subject == f.bucket && (strings.HasPrefix(n.Prefix, f.root) || strings.HasPrefix(f.root, n.Prefix))
}

// Follow returns a channel that receives after each notice of a grant, its ancestors or its workspace, and whenever one
// may have been missed. Several may come as one.
func (l *Ledger) Follow(c *grant.Claims) (news <-chan struct{}, stop func()) {
	bell, f := make(chan struct{}, 1), &l.followers
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bells == nil {
		f.bells = map[chan struct{}]follower{}
	}
	f.bells[bell] = follower{append(slices.Clone(c.Chain), c.ID), c.Workspace.Bucket, c.Workspace.Key("")}
	return bell, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.bells, bell)
	}
}

// Relayed returns a number up to which every follower has been woken for the notices that concern it.
func (l *Ledger) Relayed() int64 { return l.followers.relayed.Load() }

func (f *followers) tell(notices []Notice) {
	if len(notices) > 0 {
		f.wake(func(one follower) bool { return slices.ContainsFunc(notices, one.concerns) })
	}
}

func (f *followers) wake(chosen func(follower) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for bell, one := range f.bells {
		if len(bell) == 0 && chosen(one) {
			bell <- struct{}{}
		}
	}
}

func everyone(follower) bool { return true }

// relay tells followers of the notices of all replicas, until ctx ends. While it cannot, it keeps waking them all. A
// watch then waits for the database itself, and so sends no heartbeat for a grant that may have been revoked.
func (l *Ledger) relay(ctx context.Context) {
	const unknown = -1
	seq, away := int64(unknown), false
	for {
		look, cancel := context.WithTimeout(ctx, relayPatience)
		var err error
		if seq == unknown { // also after a failure, which may have been a change to an older copy of the database
			err = l.urgent.QueryRowContext(look, `SELECT seq FROM last_notice`).Scan(&seq)
			l.followers.wake(everyone)
		} else {
			seq, err = l.relayAfter(look, seq)
		}
		cancel()
		pause := relayEvery
		if err != nil {
			seq, pause = unknown, relayPause
			l.connection.Add(1)
			l.followers.wake(everyone)
		}
		l.followers.relayed.Store(seq)
		switch {
		case ctx.Err() != nil:
		case err != nil && !away:
			slog.Error("cannot reach the ledger", "error", err)
		case err == nil && away:
			slog.Info("reached the ledger again")
		}
		away = err != nil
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
	l.followers.tell(notices)
	return seq, err
}
