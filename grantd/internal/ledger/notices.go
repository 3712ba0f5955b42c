package ledger

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// noticeDecided wakes whoever waits for a scope request.
const noticeDecided api.NoticeKind = "decided"

// Notice is a numbered piece of news.
type Notice struct {
	Seq  int64
	Kind api.NoticeKind
	// Prefix followed by one of Paths is the key of an object that changed.
	Prefix string
	Paths  []string

	subject, run string
}

func (t *txn) notify(ctx context.Context, n Notice) error {
	if err := t.QueryRowContext(ctx, `UPDATE last_notice SET seq = seq + 1 RETURNING seq`).Scan(&n.Seq); err != nil {
		return err
	}
	t.noticed = true
	return t.exec(ctx, `INSERT INTO notices (seq, created, kind, subject, run_id, prefix, paths)
		VALUES ($1, $2, $3, $4, $5, $6, $7)`, n.Seq, time.Now().UnixNano(), n.Kind, n.subject, n.run, n.Prefix, asJSON{n.Paths})
}

// Notices returns the next few notices after seq that say either that a run's grant was amended or that another run
// changed its bucket. It also returns the number to ask from next, which is seq only if there is nothing more.
func (l *Ledger) Notices(ctx context.Context, r *Run, seq int64) (notices []Notice, next int64, err error) {
	if err := l.db.QueryRowContext(ctx, `SELECT seq FROM last_notice`).Scan(&next); err != nil {
		return nil, 0, err
	}
	if next == seq {
		return nil, seq, nil
	}
	const page = 16
	notices, err = all(ctx, l.db, func(rows *sql.Rows, n *Notice) error {
		return rows.Scan(&n.Seq, &n.Kind, &n.Prefix, intoJSON(&n.Paths))
	}, `SELECT seq, kind, prefix, paths FROM notices WHERE seq > $1 AND seq <= $2
		AND (kind = 'grant' AND subject = $3 OR kind = 'changed' AND subject = $4 AND run_id <> $5)
		ORDER BY seq LIMIT $6`, seq, next, r.Grant, r.Workspace.Bucket, r.ID, page)
	if len(notices) == page {
		next = notices[page-1].Seq
	}
	return notices, next, err
}

// News returns a channel that is closed once there is a further notice of any kind.
func (l *Ledger) News() <-chan struct{} { return l.news.next() }

type signal struct {
	mu sync.Mutex
	ch chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) raise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Prune drops what nobody will ask for again: news of changes from before a moment, and the progress of cuts whose
// runs had ended by then with nothing left to publish.
func (l *Ledger) Prune(ctx context.Context, before time.Time) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, `DELETE FROM notices WHERE kind <> 'grant' AND created < $1`, before.UnixNano()); err != nil {
			return err
		}
		return t.exec(ctx, `DELETE FROM cuts WHERE EXISTS (SELECT 1 FROM runs r
			WHERE r.id = cuts.run_id AND r.ended < $1 AND r.exit_facts NOT LIKE '%"unpublished":true%')`, before.UnixNano())
	})
}
