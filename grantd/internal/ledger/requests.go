package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// Requests stores the requests of runs for more scope.
type Requests struct{ ledger *Ledger }

// selectRequests takes the time as $3. A request goes unanswered by the passing of its deadline alone.
const selectRequests = `SELECT q.id, q.run_id, q.grant_id, r.workspace, g.user_name, g.agent, q.scope, q.reason,
	CASE WHEN q.state = 'pending' AND q.deadline <= $3 THEN 'unanswered' ELSE q.state END,
	q.asked, q.deadline, q.decided_by, q.answer
	FROM requests q JOIN runs r ON r.id = q.run_id JOIN grants g ON g.id = q.grant_id
	WHERE ` + concernsViewer

func scanRequest(rows *sql.Rows, q *api.ScopeRequest) error {
	return rows.Scan(&q.ID, &q.Run, &q.Grant, scanFunc[[]byte](q.Workspace.UnmarshalText), &q.User, &q.Agent,
		intoJSON(&q.Scope), &q.Reason, &q.State, intoTime(&q.Asked), intoTime(&q.Deadline), &q.DecidedBy, &q.Answer)
}

// Add files a scope request for a run, unless there is one with that id, or its grant has limit pending already.
func (rq *Requests) Add(ctx context.Context, r *Run, ask api.AskRequest, limit int, now time.Time) error {
	return rq.ledger.write(ctx, rq.ledger.db, func(ctx context.Context, t *txn) error {
		if err := t.lock(ctx, `SELECT FROM grants WHERE id = $1 FOR NO KEY UPDATE`, r.Grant); err != nil {
			return err
		}
		return t.exec(ctx, `INSERT INTO requests (id, run_id, grant_id, scope, reason, asked, deadline, state)
			SELECT $1, $2, $3, $4, $5, $6, $7, 'pending'
			WHERE (SELECT COUNT(*) FROM requests WHERE grant_id = $3 AND state = 'pending' AND deadline > $6) < $8
			ON CONFLICT DO NOTHING`,
			ask.ID, r.ID, r.Grant, asJSON{ask.Scope}, ask.Reason, now.UnixNano(), now.Add(time.Duration(ask.Wait)).UnixNano(), limit)
	})
}

// Get returns the scope request with that id.
func (rq *Requests) Get(ctx context.Context, id string, now time.Time) (*api.ScopeRequest, error) {
	return first(rq.Find(ctx, Viewer{All: true}, id, now))
}

// Find returns up to two scope requests that v may see and whose ids start with prefix.
func (rq *Requests) Find(ctx context.Context, v Viewer, prefix string, now time.Time) ([]api.ScopeRequest, error) {
	return all(ctx, rq.ledger.db, scanRequest, selectRequests+` AND q.id >= $4 AND q.id < $5 LIMIT 2`,
		v.Name, v.All, now.UnixNano(), prefix, afterPrefix(prefix))
}

// List returns the pending scope requests that v may see, newest first; with past, the others too.
func (rq *Requests) List(ctx context.Context, v Viewer, past bool, limit int, now time.Time) ([]api.ScopeRequest, error) {
	query := selectRequests
	if !past {
		query += ` AND q.state = 'pending' AND q.deadline > $3`
	}
	return all(ctx, rq.ledger.db, scanRequest, query+` ORDER BY q.asked DESC LIMIT $4`, v.Name, v.All, now.UnixNano(), limit)
}

// Verdict is the decision on a scope request.
type Verdict struct {
	By, Answer string
	// Amendment is the wider grant, or nil for a denial.
	Amendment *Amendment
}

// Decide decides a request and amends its grant together. It returns ErrCondition if the request is no longer pending or
// the grant has changed.
func (rq *Requests) Decide(ctx context.Context, id string, v Verdict, now time.Time) error {
	state := api.RequestDenied
	if v.Amendment != nil {
		state = api.RequestApproved
	}
	return rq.ledger.write(ctx, rq.ledger.durable, func(ctx context.Context, t *txn) error {
		err := t.change(ctx, `UPDATE requests SET state = $2, decided_by = $3, answer = $4
			WHERE id = $1 AND state = 'pending' AND deadline > $5`, id, state, v.By, v.Answer, now.UnixNano())
		if err != nil {
			return err
		}
		var grantID, reason string
		if err := t.QueryRowContext(ctx, `SELECT grant_id, reason FROM requests WHERE id = $1`, id).Scan(&grantID, &reason); err != nil {
			return err
		}
		t.notify(Notice{Kind: noticeDecided, subject: grantID, Prefix: id})
		if v.Amendment == nil {
			return nil
		}
		a := *v.Amendment
		a.By, a.Reason = v.By, reason
		return t.amend(ctx, &a)
	})
}
