package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Run is the record of a run.
type Run struct {
	api.Run
	// Caller started the run, and alone may act as it.
	Caller string
	// Authority is the run's grant.
	Authority Grant
	// FirstNotice is the number of the last notice before the run began.
	FirstNotice int64
}

const selectRuns = `SELECT ` + grantColumns + `, r.id, r.grant_id, r.workspace, g.user_name, g.agent, r.info, r.state,
	r.started, r.ended, r.exit_facts, r.holding, r.caller, r.first_notice
	FROM runs r JOIN grants g ON g.id = r.grant_id` + joinRevocation

func scanRun(rows *sql.Rows, r *Run) error {
	return r.Authority.scan(rows, &r.ID, &r.Grant, scanFunc[[]byte](r.Workspace.UnmarshalText), &r.User, &r.Agent,
		intoJSON(&r.RunInfo), &r.State, intoTime(&r.Started), intoTime(&r.Ended), intoJSON(&r.Exit), &r.Holding,
		&r.Caller, &r.FirstNotice)
}

// NewRun describes a run that is about to start.
type NewRun struct {
	ID     string
	Caller string
	Claims *grant.Claims
	Info   api.RunInfo
	// Implicit marks the one run that stands for all of a caller's workspace calls with a grant.
	Implicit bool
}

// StartRun records a run, unless there is one with that id already, or an implicit one that it would duplicate.
func (l *Ledger) StartRun(ctx context.Context, r NewRun, now time.Time) error {
	return l.exec(ctx, l.durable, `INSERT INTO runs
		(id, grant_id, caller, workspace, container, info, implicit, notable, viewing, state, started, seen, first_notice)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 'running', $10, $10, (SELECT seq FROM last_notice))
		ON CONFLICT DO NOTHING`,
		r.ID, r.Claims.ID, r.Caller, r.Claims.Workspace.String(), r.Info.Container, asJSON{r.Info}, r.Implicit,
		r.Info.Kind != api.KindAPI, r.Info.View != "", now.UnixNano())
}

// FinishRun ends a run. The first exit stands, because it is the one that the run's client may have seen.
func (l *Ledger) FinishRun(ctx context.Context, id string, exit receipt.Exit, now time.Time) error {
	return l.exec(ctx, l.durable, `UPDATE runs SET state = 'finished', ended = $2, exit_facts = $3
		WHERE id = $1 AND state <> 'finished'`, id, now.UnixNano(), asJSON{exit})
}

// Run returns the run with that id.
func (l *Ledger) Run(ctx context.Context, id string) (*Run, error) {
	return first(all(ctx, l.db, scanRun, selectRuns+`WHERE r.id = $1`, id))
}

// ImplicitRun returns the open implicit run of a caller with a grant.
func (l *Ledger) ImplicitRun(ctx context.Context, grantID, caller string) (*Run, error) {
	return first(all(ctx, l.db, scanRun,
		selectRuns+`WHERE r.grant_id = $1 AND r.caller = $2 AND r.implicit AND r.state = 'running'`, grantID, caller))
}

const selectVisibleRuns = selectRuns + `WHERE (r.caller = $1 OR ` + concernsViewer + `) `

// FindRuns returns up to two runs that v may see and whose ids start with prefix.
func (l *Ledger) FindRuns(ctx context.Context, v Viewer, prefix string) ([]Run, error) {
	return all(ctx, l.db, scanRun, selectVisibleRuns+`AND r.id >= $3 AND r.id < $4 LIMIT 2`,
		v.Name, v.All, prefix, afterPrefix(prefix))
}

// LastRun returns the newest run that v may see, passing over commands that only looked at a workspace or a run.
func (l *Ledger) LastRun(ctx context.Context, v Viewer) (*Run, error) {
	return first(all(ctx, l.db, scanRun,
		selectVisibleRuns+`AND r.notable AND NOT r.viewing ORDER BY r.started DESC LIMIT 1`, v.Name, v.All))
}

// Runs returns the runs that v may see, newest first.
func (l *Ledger) Runs(ctx context.Context, v Viewer, f api.RunFilter) ([]Run, error) {
	query, args := selectVisibleRuns, []any{v.Name, v.All, f.Limit}
	if f.Container != "" {
		query, args = query+`AND r.container = $4 `, append(args, f.Container)
	}
	return all(ctx, l.db, scanRun, query+`ORDER BY r.started DESC LIMIT $3`, args...)
}

// Running returns, by grant id, how many runs are running.
func (l *Ledger) Running(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	_, err := all(ctx, l.db, func(rows *sql.Rows, id *string) error {
		err := rows.Scan(id)
		counts[*id]++
		return err
	}, `SELECT grant_id FROM runs WHERE state = 'running'`)
	return counts, err
}

// Workspaces returns each workspace in which a run has ever started.
func (l *Ledger) Workspaces(ctx context.Context) ([]grant.Workspace, error) {
	return all(ctx, l.db, func(rows *sql.Rows, w *grant.Workspace) error {
		return rows.Scan(scanFunc[[]byte](w.UnmarshalText))
	}, `SELECT DISTINCT workspace FROM runs`)
}

// Seen records that the nodes of these runs were heard from, so that none of them is lost.
func (l *Ledger) Seen(ctx context.Context, runs []string, now time.Time) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		for _, id := range runs {
			err := t.exec(ctx, `UPDATE runs SET state = 'running', seen = $2 WHERE id = $1 AND state <> 'finished'`,
				id, now.UnixNano())
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// MarkLost marks the runs that have not been seen since a moment.
func (l *Ledger) MarkLost(ctx context.Context, since time.Time) error {
	return l.exec(ctx, l.db, `UPDATE runs SET state = 'lost' WHERE state = 'running' AND NOT implicit AND seen < $1`,
		since.UnixNano())
}

// FinishImplicit ends the implicit runs whose grants have ended.
func (l *Ledger) FinishImplicit(ctx context.Context, now time.Time) error {
	return l.exec(ctx, l.db, `UPDATE runs SET state = 'finished', ended = $1, exit_facts = $2
		WHERE implicit AND state = 'running' AND EXISTS (
			SELECT 1 FROM lineage l JOIN grants a ON a.id = l.ancestor_id
			WHERE l.grant_id = runs.grant_id AND (a.revoked IS NOT NULL OR a.expires <= $1))`,
		now.UnixNano(), asJSON{receipt.Exit{}})
}
