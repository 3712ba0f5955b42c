package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// These notices are only for people. Those about a run name it, and have no subject, so that they wake no run's watch.
const (
	noticeAsked    api.NoticeKind = "asked"
	noticeStarted  api.NoticeKind = "started"
	noticeHeld     api.NoticeKind = "held" // the run held nothing before
	noticeHeldMore api.NoticeKind = "held-more"
	noticeReviewed api.NoticeKind = "reviewed"
	noticeEnded    api.NoticeKind = "ended"
	noticeMinted   api.NoticeKind = "minted"
	noticeBudget   api.NoticeKind = "budget"
)

// updateKinds says what each kind of notice means to a person.
var updateKinds = map[api.NoticeKind]api.UpdateKind{
	noticeAsked:       api.UpdateAsked,
	noticeDecided:     api.UpdateDecided,
	noticeStarted:     api.UpdateStarted,
	api.NoticeChanged: api.UpdatePublished,
	noticeHeld:        api.UpdateHeld,
	noticeHeldMore:    api.UpdateHeld,
	noticeReviewed:    api.UpdateReviewed,
	noticeEnded:       api.UpdateEnded,
	noticeMinted:      api.UpdateGrant,
	api.NoticeGrant:   api.UpdateGrant,
	api.NoticeRevoked: api.UpdateGrant,
	noticeBudget:      api.UpdateBudget,
}

// Update is a notice as people are told of it. It has the ids of the records that it is about.
type Update struct {
	Seq                 int64
	Time                time.Time
	Kind                api.UpdateKind
	Grant, Run, Request string
	// Again means that the run was holding changes already.
	Again bool
}

// Updates returns the next few notices after seq and up to last about what v may see, and with allRequests about every
// request. It also returns the number to ask from next.
func (l *Ledger) Updates(ctx context.Context, v Viewer, allRequests bool, seq, last int64) (updates []Update, next int64, err error) {
	const page = 256
	next = min(last, seq+page)
	// A cut in a fork publishes nothing, and has a notice of its own. A request goes when its run is removed.
	updates, err = all(ctx, l.db, func(rows *sql.Rows, u *Update) error {
		var kind api.NoticeKind
		err := rows.Scan(&u.Seq, intoTime(&u.Time), &kind, &u.Grant, &u.Run, &u.Request)
		u.Kind, u.Again = updateKinds[kind], kind == noticeHeldMore
		return err
	}, `SELECT n.seq, n.created, n.kind, g.id, n.run_id, COALESCE(q.id, '') FROM notices n
		LEFT JOIN runs r ON r.id = n.run_id
		LEFT JOIN requests q ON n.kind IN ('asked', 'decided') AND q.id = n.prefix
		JOIN grants g ON g.id = COALESCE(r.grant_id, n.subject)
		WHERE n.seq > $3 AND n.seq <= $4 AND (n.kind <> 'changed' OR r.fork = '') AND (n.kind NOT IN ('asked', 'decided') OR q.id IS NOT NULL)
		AND (`+concernsViewer+` OR r.caller = $1 OR $5 AND q.id IS NOT NULL) ORDER BY n.seq`, v.Name, v.All, seq, next, allRequests)
	return updates, next, err
}

// notifyEnded runs a statement that ends runs, and gives notice of each but those that only looked.
func (t *txn) notifyEnded(ctx context.Context, update string, args ...any) error {
	ended, err := all(ctx, t, func(rows *sql.Rows, n *Notice) error { return rows.Scan(&n.run, &n.Kind) },
		update+` RETURNING id, CASE WHEN notable AND (NOT viewing OR follows <> '') THEN 'ended' ELSE '' END`, args...)
	for _, n := range ended {
		if n.Kind == noticeEnded {
			t.notify(n)
		}
	}
	return err
}

// notifyRequests runs a statement that changes requests, and gives a notice of that kind for each.
func (t *txn) notifyRequests(ctx context.Context, kind api.NoticeKind, update string, args ...any) error {
	notices, err := all(ctx, t, func(rows *sql.Rows, n *Notice) error {
		n.Kind = kind
		return rows.Scan(&n.Prefix, &n.subject)
	}, update+` RETURNING id, grant_id`, args...)
	t.notices = append(t.notices, notices...)
	return err
}

// Announce gives notice, once, that a request waits for a person.
func (rq *Requests) Announce(ctx context.Context, id string) error {
	return rq.ledger.write(ctx, rq.ledger.db, func(ctx context.Context, t *txn) error {
		return t.notifyRequests(ctx, noticeAsked, `UPDATE requests SET announced = TRUE WHERE id = $1 AND state = 'pending' AND NOT announced`, id)
	})
}

// Expire gives notice of the requests that have gone unanswered.
func (rq *Requests) Expire(ctx context.Context, now time.Time) error {
	const overdue = `state = 'pending' AND deadline <= $1`
	var found bool
	err := rq.ledger.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM requests WHERE `+overdue+`)`, now.UnixNano()).Scan(&found)
	if err != nil || !found {
		return err
	}
	return rq.ledger.write(ctx, rq.ledger.db, func(ctx context.Context, t *txn) error {
		return t.notifyRequests(ctx, noticeDecided, `UPDATE requests SET state = 'unanswered' WHERE `+overdue, now.UnixNano())
	})
}
