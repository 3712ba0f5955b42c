package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// How many sessions one owner can have: with a sandbox, and in all, with the paused ones and the snapshots.
const (
	MaxRunningSessions = 500
	MaxSessions        = 10_000
)

// statusNotStarted is the status of a run whose workload could not be started.
const statusNotStarted = 125

// Sessions keeps the records of sessions and snapshots.
type Sessions struct{ l *Ledger }

// Session is the record of a session or a snapshot.
type Session struct {
	ID    string
	Owner string
	State api.SessionState
	Grant string
	SessionPlan
	// Sandbox and Run are the latest ones.
	Sandbox, Run string
	// Archive is the id of the files with which the next run begins.
	Archive           string
	Timeout           time.Duration
	Created, Deadline time.Time
	sealedEnv         string
}

// SessionPlan is what is fixed when a session is made.
type SessionPlan struct {
	api.SessionSpec
	Digest  string           `json:"digest,omitempty"`
	Setting *receipt.Setting `json:"setting,omitempty"`
	// Minted is set if grantd minted the grant for the session, so that no caller has its token. Renewable is set if
	// nobody chose how long that grant lasts.
	Minted    *api.MintRequest `json:"minted,omitempty"`
	Renewable bool             `json:"renewable,omitempty"`
	// Fork, in a snapshot, is the fork that has the workspace as it was.
	Fork grant.Lineage `json:"fork,omitempty"`
}

const selectSessions = `SELECT id, owner, state, grant_id, spec, env, sandbox, run_id, archive, timeout, created, deadline FROM sessions `

func scanSession(rows *sql.Rows, s *Session) error {
	return rows.Scan(&s.ID, &s.Owner, &s.State, &s.Grant, intoJSON(&s.SessionPlan), &s.sealedEnv, &s.Sandbox, &s.Run, &s.Archive,
		&s.Timeout, intoTime(&s.Created), intoTime(&s.Deadline))
}

// deadline returns the column's value for a timeout from now.
func deadline(timeout time.Duration, now time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: now.Add(timeout).UnixNano(), Valid: timeout > 0}
}

// hasRoom is the condition that the owner $1 can have one more sandbox.
const hasRoom = `(SELECT COUNT(*) FROM sessions WHERE owner = $1 AND state IN ('starting', 'running', 'pausing')) < $2`

// HasRoom reports whether an owner may have one more session running. Add and Resume check that again.
func (ss *Sessions) HasRoom(ctx context.Context, owner string) (room bool, err error) {
	err = ss.l.db.QueryRowContext(ctx, `SELECT `+hasRoom, owner, MaxRunningSessions).Scan(&room)
	return room, err
}

// Add records a session or a snapshot. It returns ErrCondition if the name or the id is taken, or its owner has too many.
func (ss *Sessions) Add(ctx context.Context, s *Session, env []string) error {
	return ss.l.write(ctx, ss.l.db, func(ctx context.Context, t *txn) error { return ss.add(ctx, t, s, env) })
}

func (ss *Sessions) add(ctx context.Context, t *txn, s *Session, env []string) error {
	text, err := json.Marshal(env)
	if err != nil {
		return err
	}
	running := MaxRunningSessions
	if s.State == api.SessionSnapshot {
		running = MaxSessions
	}
	return t.change(ctx, `INSERT INTO sessions (owner, id, name, state, grant_id, spec, env, sandbox, run_id, archive, timeout, deadline, created, changed)
		SELECT $1, $4, $5, $6, $7, $8, $9, $10, '', $11, $12, $13, $14, $14 WHERE `+hasRoom+`
		AND (SELECT COUNT(*) FROM sessions WHERE owner = $1 AND state IN ('paused', 'snapshot')) < $3 ON CONFLICT DO NOTHING`,
		s.Owner, running, MaxSessions, s.ID, s.Name, string(s.State), s.Grant, asJSON{s.SessionPlan}, ss.l.vault.Seal(text, s.binding()),
		s.Sandbox, s.Archive, int64(s.Timeout), deadline(s.Timeout, s.Created), s.Created.UnixNano())
}

func (s *Session) binding() []byte { return []byte("the variables of session " + s.ID) }

// Env returns the variables of a session that has not ended.
func (ss *Sessions) Env(s *Session) (env []string, err error) {
	text, err := ss.l.vault.Open(s.sealedEnv, s.binding())
	if err != nil {
		return nil, err
	}
	return env, json.Unmarshal(text, &env)
}

// Get returns the session with that id.
func (ss *Sessions) Get(ctx context.Context, id string) (*Session, error) {
	return first(all(ctx, ss.l.hot, scanSession, selectSessions+`WHERE id = $1`, id))
}

// Named returns the session of that name: the owner's that has not ended, or else their latest. If they have none and
// anyone is set, it is someone else's.
func (ss *Sessions) Named(ctx context.Context, owner, name string, anyone bool) (*Session, error) {
	return first(all(ctx, ss.l.db, scanSession, selectSessions+`WHERE name = $2 AND name <> '' AND (owner = $1 OR $3)
		ORDER BY owner = $1 DESC, state <> 'ended' DESC, created DESC LIMIT 1`, owner, name, anyone))
}

// Find returns up to two sessions whose ids start with prefix, of the owner or of anyone.
func (ss *Sessions) Find(ctx context.Context, owner, prefix string, anyone bool) ([]Session, error) {
	return all(ctx, ss.l.db, scanSession, selectSessions+`WHERE id >= $3 AND id < $4 AND (owner = $1 OR $2) LIMIT 2`,
		owner, anyone, prefix, afterPrefix(prefix))
}

// List returns an owner's sessions that have not ended, or else their snapshots, newest first.
func (ss *Sessions) List(ctx context.Context, owner string, snapshots bool) ([]Session, error) {
	states := `'starting', 'running', 'pausing', 'paused'`
	if snapshots {
		states = `'snapshot'`
	}
	return all(ctx, ss.l.db, scanSession, selectSessions+`WHERE owner = $1 AND state IN (`+states+`) ORDER BY created DESC`, owner)
}

// Resume marks a paused session as starting in a sandbox. It returns ErrCondition if it is not paused, or its owner has too
// many sandboxes.
func (ss *Sessions) Resume(ctx context.Context, s *Session, sandbox string, timeout time.Duration, now time.Time) error {
	return ss.l.write(ctx, ss.l.db, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `UPDATE sessions SET state = 'starting', sandbox = $4, timeout = $5, deadline = $6, changed = $7
			WHERE id = $3 AND state = 'paused' AND `+hasRoom,
			s.Owner, MaxRunningSessions, s.ID, sandbox, int64(timeout), deadline(timeout, now), now.UnixNano())
	})
}

// SetTimeout moves a session's deadline.
func (ss *Sessions) SetTimeout(ctx context.Context, id string, timeout time.Duration, now time.Time) error {
	return ss.l.exec(ctx, ss.l.db, `UPDATE sessions SET timeout = $2, deadline = $3 WHERE id = $1`, id, int64(timeout), deadline(timeout, now))
}

// unstarted is what becomes of a session whose sandbox never came to run anything. If it was paused, it still is.
const unstarted = `state = CASE WHEN run_id <> '' AND archive <> '' THEN 'paused' ELSE 'ended' END`

// Abandon takes back the start of a session in a sandbox.
func (ss *Sessions) Abandon(ctx context.Context, id, sandbox string, now time.Time) error {
	return ss.l.exec(ctx, ss.l.db, `UPDATE sessions SET `+unstarted+`, changed = $3 WHERE id = $1 AND sandbox = $2 AND state = 'starting'`,
		id, sandbox, now.UnixNano())
}

// End ends a session or a snapshot.
func (ss *Sessions) End(ctx context.Context, id string, now time.Time) error {
	return ss.l.exec(ctx, ss.l.durable, `UPDATE sessions SET state = 'ended', changed = $2 WHERE id = $1 AND state <> 'ended'`, id, now.UnixNano())
}

// enterSession makes a new run that of its session, which must be starting. It sees what the session's last run saw only
// because it had written it.
func (t *txn) enterSession(ctx context.Context, r NewRun, now time.Time) error {
	inherited, err := all(ctx, t, func(rows *sql.Rows, e *receipt.Event) error {
		e.Kind = receipt.Inherited
		return rows.Scan(&e.Path, &e.Version)
	}, `INSERT INTO writes (run_id, path, version, unlisted) SELECT $1, path, version, unlisted FROM writes
		WHERE run_id = (SELECT run_id FROM sessions WHERE id = $2) AND unlisted ON CONFLICT DO NOTHING RETURNING path, version`, r.ID, r.Info.Session)
	if err == nil && len(inherited) > 0 {
		err = t.append(ctx, r.ID, inherited)
	}
	if err != nil {
		return err
	}
	return t.change(ctx, `UPDATE sessions SET state = 'running', run_id = $1, changed = $3 WHERE id = $2 AND state = 'starting'`,
		r.ID, r.Info.Session, now.UnixNano())
}

// leaveSession pauses or ends the session of a run that has ended. A resumed one that never got going keeps its files.
func (t *txn) leaveSession(ctx context.Context, run string, exit receipt.Exit, now time.Time) error {
	return t.exec(ctx, `UPDATE sessions SET changed = $2, state = CASE WHEN state = 'pausing' THEN 'paused'
		WHEN $3 AND archive <> '' THEN 'paused' ELSE 'ended' END WHERE run_id = $1 AND state IN ('running', 'pausing')`,
		run, now.UnixNano(), exit.Stop == receipt.Paused || exit == receipt.Exit{Workload: statusNotStarted})
}

// Archive is a session's stored files.
type Archive struct {
	ID        string
	Workspace grant.Workspace
}

// BeginArchive records an archive that a run is about to store. It returns ErrCondition if another run has used the id.
func (ss *Sessions) BeginArchive(ctx context.Context, a Archive, run string, now time.Time) error {
	return ss.l.write(ctx, ss.l.durable, func(ctx context.Context, t *txn) error {
		return t.change(ctx, `INSERT INTO archives (id, workspace, run_id, begun) VALUES ($1, $2, $3, $4)
			ON CONFLICT (id) DO UPDATE SET begun = $4 WHERE archives.run_id = $3`, a.ID, a.Workspace.String(), run, now.UnixNano())
	})
}

const archiveStored = `UPDATE archives SET begun = 0 WHERE id = $1`

// Pause notes that the files of a run's session are stored. It returns ErrCondition if the session has ended.
func (ss *Sessions) Pause(ctx context.Context, run, archive string, now time.Time) error {
	return ss.l.write(ctx, ss.l.durable, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, archiveStored, archive); err != nil {
			return err
		}
		return t.change(ctx, `UPDATE sessions SET state = 'pausing', archive = $2, changed = $3
			WHERE run_id = $1 AND state IN ('running', 'pausing')`, run, archive, now.UnixNano())
	})
}

// AddSnapshot is Add for a snapshot whose archive has just been stored.
func (ss *Sessions) AddSnapshot(ctx context.Context, s *Session, env []string) error {
	return ss.l.write(ctx, ss.l.durable, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, archiveStored, s.Archive); err != nil {
			return err
		}
		return ss.add(ctx, t, s, env)
	})
}

// UnusedArchives returns archives that no session needs, apart from those whose upload began after a moment.
func (ss *Sessions) UnusedArchives(ctx context.Context, begun time.Time) ([]Archive, error) {
	return all(ctx, ss.l.db, func(rows *sql.Rows, a *Archive) error {
		return rows.Scan(&a.ID, scanFunc[[]byte](a.Workspace.UnmarshalText))
	}, `SELECT id, workspace FROM archives a WHERE begun < $1
		AND NOT EXISTS (SELECT 1 FROM sessions s WHERE s.archive = a.id AND s.archive <> '' AND s.state <> 'ended') LIMIT 1000`, begun.UnixNano())
}

// ForgetArchive drops the record of an archive that has been deleted.
func (ss *Sessions) ForgetArchive(ctx context.Context, id string) error {
	return ss.l.exec(ctx, ss.l.db, `DELETE FROM archives WHERE id = $1`, id)
}

// Tidy takes back the starts that began before stale, and counts a pause as done once its node is lost. It erases the
// variables of ended sessions, and forgets those that ended before old.
func (ss *Sessions) Tidy(ctx context.Context, stale, old time.Time) error {
	return ss.l.write(ctx, ss.l.db, func(ctx context.Context, t *txn) error {
		return errors.Join(
			t.exec(ctx, `UPDATE sessions SET `+unstarted+` WHERE state = 'starting' AND changed < $1`, stale.UnixNano()),
			t.exec(ctx, `UPDATE sessions SET state = 'paused' WHERE state = 'pausing'
				AND EXISTS (SELECT 1 FROM runs r WHERE r.id = sessions.run_id AND r.state = 'lost')`),
			t.exec(ctx, `UPDATE sessions SET env = '' WHERE state = 'ended' AND env <> ''`),
			t.exec(ctx, `DELETE FROM sessions WHERE state = 'ended' AND changed < $1`, old.UnixNano()))
	})
}
