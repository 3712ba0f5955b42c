package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// noticeDecided wakes whoever waits for a scope request.
const noticeDecided api.NoticeKind = "decided"

// Notice is a numbered message about a change to a grant, a request, a run or a workspace.
type Notice struct {
	Seq  int64
	Kind api.NoticeKind
	// Prefix followed by one of Paths is the key of an object that changed. In a notice about a request, it is that one's id.
	Prefix string
	Paths  []string

	subject, run string
}

// NoticeRoot returns the Prefix of the notices of changes in a fork, or for the fork "" in the workspace itself.
func NoticeRoot(w grant.Workspace, fork string) string {
	if fork == "" {
		return w.Key("")
	}
	return w.Key(ForkDir(fork))
}

// notify adds a notice, which is stored when the transaction is about to commit.
func (t *txn) notify(n Notice) { t.notices = append(t.notices, n) }

// storeNotices numbers and stores the transaction's notices. The counter stays locked until the commit, so notices appear in the
// order of their numbers, and whoever has seen one has missed none before it.
func (t *txn) storeNotices(ctx context.Context) error {
	for _, n := range t.notices {
		seq, err := t.nextNotice(ctx)
		if err != nil {
			return err
		}
		err = t.exec(ctx, `INSERT INTO notices (seq, created, kind, subject, run_id, prefix, paths)
			VALUES ($1, $2, $3, $4, $5, $6, $7)`, seq, time.Now().UnixNano(), n.Kind, n.subject, n.run, n.Prefix, asJSON{n.Paths})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) nextNotice(ctx context.Context) (seq int64, err error) {
	err = t.QueryRowContext(ctx, `UPDATE last_notice SET seq = seq + 1 RETURNING seq`).Scan(&seq)
	return seq, err
}

// LastNotice returns the number of the latest notice.
func (l *Ledger) LastNotice(ctx context.Context) (seq int64, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT seq FROM last_notice`).Scan(&seq)
	return seq, err
}

// Notices returns the next few notices after seq that say either that a run's grant was amended or that another run
// changed its workspace. It also returns the number to ask from next, which is seq only if there is nothing more.
func (l *Ledger) Notices(ctx context.Context, r *Run, seq int64) (notices []Notice, next int64, err error) {
	next, err = l.LastNotice(ctx)
	if err != nil {
		return nil, 0, err
	}
	if next == seq {
		return nil, seq, nil
	}
	const page = 16 // a notice has up to batchSize paths
	notices, err = all(ctx, l.db, func(rows *sql.Rows, n *Notice) error {
		return rows.Scan(&n.Seq, &n.Kind, &n.Prefix, intoJSON(&n.Paths))
	}, `SELECT seq, kind, prefix, paths FROM notices WHERE seq > $1 AND seq <= $2
		AND (kind = 'grant' AND subject = $3 OR kind = 'changed' AND subject = $4 AND run_id <> $5 AND `+overlaps("$6")+`)
		ORDER BY seq LIMIT $7`, seq, next, r.Grant, r.Workspace.Bucket, r.ID, r.Workspace.Key(""), page)
	if len(notices) == page {
		next = notices[page-1].Seq
	}
	return notices, next, err
}

// Prune drops what nobody will ask for again: notices of changes from before a moment, the progress of cuts whose
// runs had ended by then with nothing left to publish, and the leases of dead replicas.
func (l *Ledger) Prune(ctx context.Context, before time.Time) error {
	if err := l.evict(ctx); err != nil {
		return err
	}
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		if err := t.pruneWebhooks(ctx, before); err != nil {
			return err
		}
		err := t.exec(ctx, `DELETE FROM notices WHERE kind <> 'grant' AND created < $1
			AND NOT EXISTS (SELECT 1 FROM webhooks w WHERE w.seq < notices.seq)`, before.UnixNano())
		if err != nil {
			return err
		}
		if err := t.exec(ctx, `DELETE FROM recent_cuts WHERE ended < $1`, before.UnixNano()); err != nil {
			return err
		}
		return t.exec(ctx, `DELETE FROM cuts WHERE EXISTS (SELECT 1 FROM runs r
			WHERE r.id = cuts.run_id AND r.ended < $1 AND r.exit_facts NOT LIKE '%"unpublished":true%')`, before.UnixNano())
	})
}
