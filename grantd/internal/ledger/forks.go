package ledger

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// MaxForks is how many forks one workspace can have.
	MaxForks = 10_000
	// ForksDir has a directory of content for each fork. Its last segment is the version of this layout.
	ForksDir = grant.Reserved + "/forks/1/"
)

// ForkDir returns the directory that has a fork's content. The fork's locks and notices use paths below it too, which
// keeps them apart from the workspace's.
func ForkDir(id string) string { return ForksDir + id + "/" }

// Fork is the record of a fork.
type Fork struct {
	Name      string
	Workspace grant.Workspace
	Lineage   grant.Lineage
	Maker     Maker
	Created   time.Time
	// Seq is the number of the last notice before the fork was made. It shows the cuts up to that one.
	Seq     int64
	Removed bool
}

// Maker is the grant for which a fork was made, or under which it was changed.
type Maker struct {
	User  string `json:"user"`
	Agent string `json:"agent"`
	// Chain has the ids of the grant's ancestors, and then its own.
	Chain []string `json:"chain"`
}

// ID returns the fork's id.
func (f *Fork) ID() string { return f.Lineage.ID() }

// Parent returns the lineage of what the fork was made from.
func (f *Fork) Parent() grant.Lineage { return f.Lineage[:len(f.Lineage)-1] }

// Merge says that a fork's changes up to the notice Seq have been merged into Target, which is "" for the workspace.
type Merge struct {
	Fork, Target string
	Seq          int64
}

const selectForks = `SELECT name, workspace, lineage, maker, created, seq, removed IS NOT NULL FROM forks `

func scanFork(rows *sql.Rows, f *Fork) error {
	return rows.Scan(&f.Name, scanFunc[[]byte](f.Workspace.UnmarshalText), intoJSON(&f.Lineage), intoJSON(&f.Maker),
		intoTime(&f.Created), &f.Seq, &f.Removed)
}

// AddFork makes the fork that c names, as of now, from the one whose ids c has. It returns ErrCondition if the name is
// taken, the parent has been removed, or the workspace has MaxForks.
func (l *Ledger) AddFork(ctx context.Context, c *grant.Claims, now time.Time) (grant.Lineage, error) {
	w, parent := c.Workspace, c.ForkIDs.ID()
	lineage := append(slices.Clone(c.ForkIDs), api.NewID())
	maker := Maker{c.User, c.Agent, append(slices.Clone(c.Chain), c.ID)}
	return lineage, l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if err := t.lock(ctx, `SELECT FROM forks WHERE id = $1 FOR SHARE`, parent); err != nil {
			return err
		}
		return t.change(ctx, `INSERT INTO forks (id, workspace, bucket, prefix, name, parent, lineage, maker, created, seq)
			SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, seq FROM last_notice
			WHERE (SELECT COUNT(*) FROM forks WHERE workspace = $2 AND removed IS NULL) < $10
			AND NOT EXISTS (SELECT 1 FROM forks WHERE id = $6 AND removed IS NOT NULL) ON CONFLICT DO NOTHING`,
			lineage.ID(), w.String(), w.Bucket, w.Key(""), c.Fork, parent, asJSON{lineage}, asJSON{maker}, now.UnixNano(), MaxForks)
	})
}

// Fork returns the fork with that id, even if it has been removed.
func (l *Ledger) Fork(ctx context.Context, id string) (*Fork, error) {
	return first(all(ctx, l.hot, scanFork, selectForks+`WHERE id = $1`, id))
}

// ForkNamed returns a workspace's fork of that name.
func (l *Ledger) ForkNamed(ctx context.Context, w grant.Workspace, name string) (*Fork, error) {
	return first(all(ctx, l.db, scanFork, selectForks+`WHERE workspace = $1 AND name = $2 AND removed IS NULL`, w.String(), name))
}

// ForksAround returns, oldest first, the forks of a workspace and of those around and within it.
func (l *Ledger) ForksAround(ctx context.Context, w grant.Workspace) ([]Fork, error) {
	return all(ctx, l.db, scanFork, selectForks+`WHERE bucket = $1 AND removed IS NULL AND `+overlaps("$2")+` ORDER BY seq, created`,
		w.Bucket, w.Key(""))
}

// overlaps is the condition that one of a row's prefix and that of an expression starts with the other.
func overlaps(other string) string {
	return `(substr(prefix, 1, length(` + other + `)) = ` + other + ` OR substr(` + other + `, 1, length(prefix)) = prefix)`
}

// RunningIn returns the sandboxes and mounts that are running in a fork.
func (l *Ledger) RunningIn(ctx context.Context, id string) ([]Run, error) {
	runs, err := all(ctx, l.db, l.scanRun, selectRuns+`WHERE r.state = 'running' AND r.fork = $1`, id)
	return slices.DeleteFunc(runs, func(r Run) bool { return r.Kind == api.KindAPI }), err
}

// RemoveFork marks a fork as removed. It returns ErrCondition if another was made from it, and still exists.
func (l *Ledger) RemoveFork(ctx context.Context, f *Fork, now time.Time) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if err := t.lock(ctx, `SELECT FROM forks WHERE id = $1 FOR UPDATE`, f.ID()); err != nil {
			return err
		}
		err := t.change(ctx, `UPDATE forks SET removed = COALESCE(removed, $2) WHERE id = $1
			AND NOT EXISTS (SELECT 1 FROM forks c WHERE c.workspace = $3 AND c.parent = $1 AND c.removed IS NULL)`,
			f.ID(), now.UnixNano(), f.Workspace.String())
		if err != nil {
			return err
		}
		return t.refreshFork(ctx, f.ID())
	})
}

func scanMerge(rows *sql.Rows, m *Merge) error { return rows.Scan(&m.Fork, &m.Target, &m.Seq) }

// MergesOf returns the merges of a fork's changes.
func (l *Ledger) MergesOf(ctx context.Context, id string) ([]Merge, error) {
	return all(ctx, l.db, scanMerge, `SELECT fork, target, seq FROM merges WHERE fork = $1`, id)
}

// MergesInto returns the merges that have changed a fork.
func (l *Ledger) MergesInto(ctx context.Context, id string) ([]Merge, error) {
	return all(ctx, l.db, scanMerge, `SELECT fork, target, seq FROM merges WHERE target = $1 AND target <> ''`, id)
}

// ForgetMerges drops the merges that a run has made, so that their forks can be merged again.
func (l *Ledger) ForgetMerges(ctx context.Context, run string) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		forks, err := all(ctx, t, scanText, `DELETE FROM merges WHERE run_id = $1 RETURNING fork`, run)
		for i := 0; i < len(forks) && err == nil; i++ {
			err = t.refreshFork(ctx, forks[i])
		}
		return err
	})
}

// Makers returns the grants under which a fork was changed. Their chains have only their own ids.
func (l *Ledger) Makers(ctx context.Context, w grant.Workspace, id string) ([]Maker, error) {
	return all(ctx, l.db, func(rows *sql.Rows, m *Maker) error {
		m.Chain = make([]string, 1)
		return rows.Scan(&m.User, &m.Agent, &m.Chain[0])
	}, `SELECT DISTINCT g.user_name, g.agent, g.id FROM effects e JOIN runs r ON r.id = e.run_id JOIN grants g ON g.id = r.grant_id
		WHERE e.bucket = $1 AND e.fork = $2`, w.Bucket, id)
}
