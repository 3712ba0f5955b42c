package ledger

import (
	"context"
	"database/sql"
	"errors"
	"slices"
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
	// Removed means that only the run's receipt is left.
	Removed bool
}

const selectRuns = selectRunsFrom + `runs r` + joinGrant

const selectRunsFrom = `SELECT ` + grantColumns + `, r.id, r.grant_id, r.workspace, g.user_name, g.agent, r.info, r.state,
	r.started, r.ended, r.exit_facts, r.holding, r.caller, r.first_notice, r.parent, r.review, r.removed,
	COALESCE((SELECT name FROM forks WHERE id = r.fork), '')
	FROM `

const joinGrant = ` JOIN grants g ON g.id = r.grant_id` + joinRevocation

func (l *Ledger) scanRun(rows *sql.Rows, r *Run) error {
	return l.scanWithGrant(rows, &r.Authority, &r.ID, &r.Grant, scanFunc[[]byte](r.Workspace.UnmarshalText), &r.User, &r.Agent,
		intoJSON(&r.RunInfo), &r.State, intoTime(&r.Started), intoTime(&r.Ended), intoJSON(&r.Exit), &r.Holding,
		&r.Caller, &r.FirstNotice, &r.Parent, &r.Review, &r.Removed, &r.Fork)
}

// NewRun describes a run that is about to start.
type NewRun struct {
	ID     string
	Caller string
	Claims *grant.Claims
	Info   api.RunInfo
	// Implicit marks the one run that stands for all of a caller's workspace calls with a grant.
	Implicit bool
	// Upkeep marks a run of grantd's own, which "last" never means.
	Upkeep bool
}

// StartRun records a run, unless there is one with that id already, or an implicit one that it would duplicate.
func (l *Ledger) StartRun(ctx context.Context, r NewRun, now time.Time) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		// An amendment either finds this run, or is in force before it starts.
		if err := t.lock(ctx, `SELECT FROM grants WHERE id = $1 FOR SHARE`, r.Claims.ID); err != nil {
			return err
		}
		var parent string
		info := r.Info
		err := t.QueryRowContext(ctx, `INSERT INTO runs (id, grant_id, caller, workspace, node, pod, parent, follows, info,
			implicit, notable, viewing, state, started, seen, first_notice, fork, shares)
			VALUES ($1, $2, $3, $4, $5, $6, (SELECT delegator FROM grants WHERE id = $2), $7, $8,
			$9, $10, $11, 'running', $12, $12, (SELECT seq FROM last_notice), $13, $14)
			ON CONFLICT DO NOTHING RETURNING parent`,
			r.ID, r.Claims.ID, r.Caller, r.Claims.Workspace.String(), info.Node, info.Pod, info.Follows.Run, asJSON{info},
			r.Implicit, info.Kind != api.KindAPI, r.Upkeep || info.View != "" || info.Follows.As == receipt.Replay, now.UnixNano(),
			r.Claims.ForkIDs.ID(), r.Claims.Mode == grant.Review).Scan(&parent)
		if err != nil {
			return orZero(err)
		}
		if err := t.exec(ctx, `INSERT INTO run_lists (list, name, started, run_id) `+listsOfRun, r.ID); err != nil {
			return err
		}
		if err := t.indexNames(ctx, r.ID, []receipt.Event{{Kind: receipt.Exec, Target: info.Container}}); err != nil {
			return err
		}
		if info.Kind != api.KindAPI && info.View == "" {
			t.notify(Notice{Kind: noticeStarted, run: r.ID})
		}
		if info.Session != "" {
			if err := t.enterSession(ctx, r, now); err != nil {
				return err
			}
		}
		// Their receipts name this run.
		return errors.Join(t.markReceiptStale(ctx, min(parent, info.Follows.Run)), t.markReceiptStale(ctx, max(parent, info.Follows.Run)))
	})
}

// Each sandbox's start makes these queries. Appending nothing to a column keeps SQLite from its index, which would lead
// through all the runs of a node, a grant or an agent.
const (
	selectContainersRun = selectRuns + `WHERE r.id IN (SELECT run_id FROM run_names WHERE kind = 'container' AND name = $1)
		AND r.grant_id || '' = $2 AND r.node || '' = $3 ORDER BY r.started DESC LIMIT 1`
	selectRecentRuns = selectRuns + `WHERE r.id IN (
		SELECT id FROM (SELECT id FROM runs WHERE grant_id = $1 ORDER BY started DESC LIMIT $3) AS own UNION
		SELECT id FROM runs WHERE parent = (SELECT NULLIF(delegator, '') FROM grants WHERE id = $1))
		AND g.agent || '' = $2 ORDER BY r.started DESC LIMIT $3`
)

// Retried returns the earlier run of which a sandbox that is about to start is a retry, or "". That is the container's own
// last run, however it ended. Otherwise it is the latest with the same image and command, if that failed, under the same
// grant or one that the same run made for the agent.
func (l *Ledger) Retried(ctx context.Context, c *grant.Claims, info api.RunInfo) (string, error) {
	same, err := all(ctx, l.db, l.scanRun, selectContainersRun, info.Container, c.ID, info.Node)
	if err != nil {
		return "", err
	} else if len(same) > 0 {
		return same[0].ID, nil
	}
	const recent = 32 // a retry follows its failure closely, and each sandbox start pays for this search
	runs, err := all(ctx, l.db, l.scanRun, selectRecentRuns, c.ID, c.Agent, recent)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(runs, func(r Run) bool {
		return r.Kind == api.KindSandbox && r.Follows.As != receipt.Replay && r.Image == info.Image && slices.Equal(r.Command, info.Command)
	})
	if i < 0 || runs[i].State == api.StateRunning || runs[i].Exit != nil && runs[i].Exit.Status() == 0 {
		return "", nil
	}
	return runs[i].ID, nil
}

// FinishRun ends a run. The first exit stands, because it is the one that the run's client may have seen.
func (l *Ledger) FinishRun(ctx context.Context, id string, exit receipt.Exit, now time.Time) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		err := t.notifyEnded(ctx, `UPDATE runs SET state = 'finished', ended = $2, exit_facts = $3, `+sealDue+`
			WHERE id = $1 AND state <> 'finished'`, id, now.UnixNano(), asJSON{exit})
		if err != nil {
			return err
		}
		if err := t.leaveSession(ctx, id, exit, now); err != nil {
			return err
		}
		return t.logRepeats(ctx, id)
	})
}

// Run returns the run with that id.
func (l *Ledger) Run(ctx context.Context, id string) (*Run, error) {
	return first(all(ctx, l.hot, l.scanRun, selectRuns+`WHERE r.id = $1`, id))
}

// ImplicitRun returns the open implicit run of a caller with a grant.
func (l *Ledger) ImplicitRun(ctx context.Context, grantID, caller string) (*Run, error) {
	return first(all(ctx, l.hot, l.scanRun,
		selectRuns+`WHERE r.grant_id = $1 AND r.caller = $2 AND r.implicit AND r.state = 'running'`, grantID, caller))
}

const (
	whereVisible      = `WHERE (r.caller = $1 OR ` + concernsViewer + `) `
	selectVisibleRuns = selectRuns + whereVisible
)

// FindRuns returns up to two runs that v may see and whose ids start with prefix.
func (l *Ledger) FindRuns(ctx context.Context, v Viewer, prefix string) ([]Run, error) {
	return all(ctx, l.db, l.scanRun, selectVisibleRuns+`AND r.id >= $3 AND r.id < $4 LIMIT 2`,
		v.Name, v.All, prefix, afterPrefix(prefix))
}

// LastRun returns the newest run that v may see, passing over commands that only looked at a workspace or a run.
func (l *Ledger) LastRun(ctx context.Context, v Viewer) (*Run, error) {
	query, args := lastRunQuery(v)
	return first(all(ctx, l.db, l.scanRun, query, args...))
}

func lastRunQuery(v Viewer) (query string, args []any) {
	c := &conditions{args: []any{v.Name, v.All, 1}}
	c.text.WriteString(`AND r.notable AND NOT r.viewing `)
	return c.newestRuns(v.list())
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

// Workspaces returns each workspace in which a run has ever started, except by the runs whose receipts were given up.
func (l *Ledger) Workspaces(ctx context.Context) ([]grant.Workspace, error) {
	return all(ctx, l.db, scanWorkspace, `SELECT DISTINCT workspace FROM runs WHERE NOT `+givenUp)
}

// Seen records that the nodes of these runs were heard from, so that none of them is lost.
func (l *Ledger) Seen(ctx context.Context, runs []string, now time.Time) error {
	// Few enough rows at a time that the runs' own calls hardly wait for them, and in the order in which others lock them.
	for some := range slices.Chunk(slices.Sorted(slices.Values(runs)), 100) {
		err := l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
			among := `id IN (SELECT value ->> 0 FROM ` + l.db.batch("$1") + `)`
			if err := t.lock(ctx, `SELECT FROM runs WHERE `+among+` ORDER BY id FOR NO KEY UPDATE`, singles(some)); err != nil {
				return err
			}
			return t.exec(ctx, `UPDATE runs SET state = 'running', seen = $2 WHERE state <> 'finished' AND `+among, singles(some), now.UnixNano())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// MarkLost marks the runs that have not been seen since a moment.
func (l *Ledger) MarkLost(ctx context.Context, since time.Time) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		return t.notifyEnded(ctx, `UPDATE runs SET state = 'lost', `+sealDue+` WHERE state = 'running' AND NOT implicit AND seen < $1`,
			since.UnixNano())
	})
}

// FinishImplicit ends the implicit runs whose grants have ended.
func (l *Ledger) FinishImplicit(ctx context.Context, now time.Time) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		return t.notifyEnded(ctx, `UPDATE runs SET state = 'finished', ended = $1, exit_facts = $2, `+sealDue+`
			WHERE implicit AND state = 'running' AND EXISTS (
				SELECT 1 FROM lineage l JOIN grants a ON a.id = l.ancestor_id
				WHERE l.grant_id = runs.grant_id AND (a.revoked IS NOT NULL OR a.expires <= $1))`,
			now.UnixNano(), asJSON{receipt.Exit{}})
	})
}
