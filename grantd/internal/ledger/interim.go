package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Interim is a version that history keeps only for the run that wrote it, and in case another run has seen it.
type Interim struct{ Name, Path, Version, Run string }

// AddInterim records such a version.
func (l *Ledger) AddInterim(ctx context.Context, w grant.Workspace, v Interim) error {
	return l.exec(ctx, l.db, `INSERT INTO interim (workspace, name, path, version, run_id) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT DO NOTHING`, w.String(), v.Name, v.Path, v.Version, v.Run)
}

// Interims returns those of the names that AddInterim has recorded.
func (l *Ledger) Interims(ctx context.Context, w grant.Workspace, names []string) ([]Interim, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return all(ctx, l.hot, scanInterim, selectInterim+`workspace = $1 AND name IN (SELECT value ->> 0 FROM `+l.db.batch("$2")+`)`,
		w.String(), singles(names))
}

// InterimsOf returns those of a run.
func (l *Ledger) InterimsOf(ctx context.Context, run string) ([]Interim, error) {
	return all(ctx, l.db, scanInterim, selectInterim+`run_id = $1`, run)
}

const selectInterim = `SELECT name, path, version, run_id FROM interim WHERE `

func scanInterim(rows *sql.Rows, v *Interim) error {
	return rows.Scan(&v.Name, &v.Path, &v.Version, &v.Run)
}

// DropInterims makes those versions ordinary ones, as far as history has them.
func (l *Ledger) DropInterims(ctx context.Context, w grant.Workspace, names []string) error {
	return l.dropNamed(ctx, "interim", w, names)
}

// InterimWriters returns the runs that have interim versions, and had finished before a moment.
func (l *Ledger) InterimWriters(ctx context.Context, before time.Time) ([]Run, error) {
	return all(ctx, l.db, l.scanRun, selectRuns+`WHERE r.id IN (SELECT run_id FROM interim) AND r.ended + 0 < $1`, before.UnixNano())
}

// Overlapping is a run that was open in a workspace at the same time as another.
type Overlapping struct {
	ID string
	// Reported means that its log has all that it will ever do with what it has seen of the other run's work: it has
	// finished, or it is on a node, which drops a version when it hears of the next, and reports what it opens.
	Reported bool
}

// Overlapping returns the runs that overlap a finished one. A node counts as having reported if it was heard from after since.
func (l *Ledger) Overlapping(ctx context.Context, r *Run, since time.Time) ([]Overlapping, error) {
	return all(ctx, l.db, func(rows *sql.Rows, o *Overlapping) error {
		var other Run
		var heard bool
		err := rows.Scan(&o.ID, &other.State, intoJSON(&other.RunInfo), &heard)
		o.Reported = other.State == api.StateFinished || other.State == api.StateRunning && other.Kind != api.KindAPI && heard
		return err
	}, `SELECT id, state, info, seen > $5 FROM runs WHERE id <> $1 AND started + 0 <= $4 AND id IN (
		SELECT id FROM runs WHERE workspace = $2 AND ended IS NULL UNION ALL SELECT id FROM runs WHERE workspace = $2 AND ended >= $3)`,
		r.ID, r.Workspace.String(), r.Started.UnixNano(), r.Ended.UnixNano(), since.UnixNano())
}
