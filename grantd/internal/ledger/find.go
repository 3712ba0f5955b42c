package ledger

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// searchableKinds gives, for each kind of event by whose subject a run can be found, what that subject is.
var searchableKinds = map[receipt.Kind]string{
	receipt.Published: "path", receipt.Deleted: "path", receipt.Captured: "path", receipt.Applied: "path",
	receipt.Exec: "container",
}

// namesOf returns the paths that events changed and the containers that they started, each after its kind.
func namesOf(events []receipt.Event) (names [][2]string) {
	for _, e := range events {
		if kind := searchableKinds[e.Kind]; kind != "" && e.Subject() != "" {
			names = append(names, [2]string{kind, e.Subject()})
		}
	}
	return names
}

// indexNames lets a run be found by the names of its events.
func (t *txn) indexNames(ctx context.Context, run string, events []receipt.Event) error {
	return execEach(ctx, t, `INSERT INTO run_names (kind, name, run_id) SELECT value ->> 0, value ->> 1, $1 FROM `+t.db.batch("$2")+`
		WHERE TRUE ON CONFLICT DO NOTHING`, run, namesOf(events))
}

// conditions is the end of a query about runs r and their grants g, whose first arguments are a Viewer's.
type conditions struct {
	text strings.Builder
	args []any
}

// and adds a condition on a value, which it calls $?, unless the value is the zero of its type.
func and[T comparable](c *conditions, condition string, value T) {
	var zero T
	if value != zero {
		c.args = append(c.args, value)
		fmt.Fprintf(&c.text, " AND %s ", strings.ReplaceAll(condition, "$?", fmt.Sprint("$", len(c.args))))
	}
}

// andNamed adds that a run has a name: by a query of run_names, or by the hashes of a log that has moved.
func (c *conditions) andNamed(kind, name, query string) {
	if name != "" {
		c.args = append(c.args, hashPattern(kind, name))
		and(c, fmt.Sprintf(`r.id IN (%s UNION ALL SELECT run_id FROM moved_logs WHERE names LIKE $%d)`, query, len(c.args)), name)
	}
}

// Runs returns the runs, or else the refused starts, that v may see and f matches, newest first.
func (l *Ledger) Runs(ctx context.Context, v Viewer, f api.RunFilter) ([]api.Run, error) {
	query, args := runsQuery(v, f)
	if f.State == api.StateRefused {
		return all(ctx, l.db, scanJSON[api.Run], query, args...)
	}
	return all(ctx, l.db, func(rows *sql.Rows, run *api.Run) error {
		var r Run
		err := l.scanRun(rows, &r)
		*run = r.Run
		return err
	}, query, args...)
}

func runsQuery(v Viewer, f api.RunFilter) (query string, args []any) {
	c := &conditions{args: []any{v.Name, v.All, f.Limit}}
	and(c, `g.agent = $?`, f.Agent)
	and(c, `g.user_name = $?`, f.User)
	and(c, `r.grant_id IN (SELECT grant_id FROM lineage WHERE ancestor_id >= $? AND ancestor_id < $? || 'g')`, f.Grant)
	and(c, `r.node = $?`, f.Node)
	and(c, `r.pod = $?`, f.Pod)
	// In the order of bytes, "0" is what follows "/".
	c.andNamed("path", f.Path, `SELECT run_id FROM run_names WHERE kind = 'path' AND name = $? UNION ALL
		SELECT run_id FROM run_names WHERE kind = 'path' AND name > $? || '/' AND name < $? || '0'`)
	if !f.Since.IsZero() {
		and(c, `r.started >= $?`, f.Since.UnixNano())
	}
	if !f.Until.IsZero() {
		and(c, `r.started < $?`, f.Until.UnixNano())
	}
	if f.State == api.StateRefused {
		and(c, `r.container = $?`, f.Container)
		c.andWords(f.Text, `r.id`, `r.run`)
		and(c, `$? = ''`, f.Review) // a refused start holds nothing
		return `SELECT r.run FROM refused_starts r LEFT JOIN grants g ON g.id = r.grant_id
			WHERE (r.caller = $1 OR ` + concernsViewer + `) ` + c.text.String() + `ORDER BY r.started DESC LIMIT $3`, c.args
	}
	c.andNamed("container", f.Container, `SELECT run_id FROM run_names WHERE kind = 'container' AND name = $?`)
	and(c, `r.state = $?`, f.State)
	and(c, `r.notable = $?`, f.Notable)
	c.andWords(f.Text, `r.id || ' ' || g.agent || ' ' || g.user_name || ' ' || r.workspace`, `r.info`)
	and(c, `r.review = $?`, f.Review)
	switch {
	// Each of these has an index that finds few runs, or finds them in order.
	case f.Grant+f.Node+f.Pod+f.Path+f.Container != "", f.Review == api.ReviewHeld, f.State != "" && f.State != api.StateFinished:
		return c.newestRuns(runList{})
	case f.Agent != "":
		return c.newestRuns(runList{"agent", f.Agent})
	case f.User != "":
		return c.newestRuns(runList{"user", f.User})
	}
	return c.newestRuns(v.list())
}

// runList names some rows of run_lists. The zero value stands for all runs.
type runList struct{ list, name string }

// list returns the list that has the runs which v may see.
func (v Viewer) list() runList {
	if v.All {
		return runList{}
	}
	return runList{"viewer", v.Name}
}

// listsOfRun selects the rows that the run $1 has in run_lists.
const listsOfRun = `SELECT l.list, l.name, r.started, r.id FROM runs r, (
	SELECT 'viewer' AS list, caller AS name FROM runs WHERE id = $1 UNION
	SELECT 'agent', g.agent FROM runs o JOIN grants g ON g.id = o.grant_id WHERE o.id = $1 UNION
	SELECT 'user', g.user_name FROM runs o JOIN grants g ON g.id = o.grant_id WHERE o.id = $1 UNION
	SELECT 'viewer', g.user_name FROM runs o JOIN grants g ON g.id = o.grant_id WHERE o.id = $1 UNION
	SELECT 'viewer', g.agent FROM runs o JOIN lineage a ON a.grant_id = o.grant_id JOIN grants g ON g.id = a.ancestor_id WHERE o.id = $1
	) AS l WHERE r.id = $1`

// newestRuns returns the query for the newest $3 runs that meet the conditions. It looks only at those of a list.
func (c *conditions) newestRuns(from runList) (query string, args []any) {
	where := whereVisible + `AND NOT r.removed ` + c.text.String()
	if from == (runList{}) {
		return selectRuns + where + `ORDER BY r.started DESC LIMIT $3`, c.args
	}
	// CROSS JOIN keeps SQLite to the order of the list.
	return selectRunsFrom + `run_lists i CROSS JOIN runs r` + joinGrant + where + fmt.Sprintf(
		`AND r.id = i.run_id AND i.list = '%s' AND i.name = $%d ORDER BY i.started DESC LIMIT $3`, from.list, len(c.args)+1), append(c.args, from.name)
}

// MaxRefused is how many of one caller's refused starts are kept, so that a client in a loop cannot fill the disk.
const MaxRefused = 10_000

// Refuse records a start that was refused. The first reason that a caller's run was given stands.
func (l *Ledger) Refuse(ctx context.Context, caller string, r api.Run) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		err := t.exec(ctx, `INSERT INTO refused_starts (caller, id, started, grant_id, node, pod, container, run)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING`,
			caller, r.ID, r.Started.UnixNano(), r.Grant, r.Node, r.Pod, r.Container, asJSON{r})
		if err != nil {
			return err
		}
		return t.exec(ctx, `DELETE FROM refused_starts WHERE caller = $1 AND started <= (
			SELECT started FROM refused_starts WHERE caller = $1 ORDER BY started DESC LIMIT 1 OFFSET $2)`, caller, MaxRefused)
	})
}

func scanText(rows *sql.Rows, text *string) error { return rows.Scan(text) }
