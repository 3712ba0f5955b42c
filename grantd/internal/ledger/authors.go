package ledger

import (
	"context"
	"database/sql"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Authors returns, by path, the id of the latest run that published each version of a workspace's files. That run may have
// worked in a workspace around or within w.
func (l *Ledger) Authors(ctx context.Context, w grant.Workspace, sources []api.Source) (map[string]string, error) {
	// A tuple is a source, and one way to split its key into a workspace and a path.
	tuples := [][4]string{}
	for _, s := range sources {
		segments := strings.Split(w.Key(s.Path), "/")
		for i := range segments {
			other := grant.Workspace{Bucket: w.Bucket, Prefix: strings.Join(segments[:i], "/")}
			tuples = append(tuples, [4]string{s.Path, s.Version, other.String(), strings.Join(segments[i:], "/")})
		}
	}
	authors, started := map[string]string{}, map[string]int64{}
	// CROSS JOIN keeps SQLite to this order, in which each step is a search of an index.
	_, err := all(ctx, l.db, func(rows *sql.Rows, path *string) error {
		var run string
		var at int64
		err := rows.Scan(path, &run, &at)
		authors[*path], started[*path] = run, at
		return err
	}, `SELECT batch.value ->> 0, r.id, r.started FROM `+l.db.batch("$1")+` CROSS JOIN run_names n CROSS JOIN writes w CROSS JOIN runs r
		WHERE n.kind = 'path' AND n.name = batch.value ->> 3
		AND w.run_id = n.run_id AND w.path = n.name AND w.version = batch.value ->> 1
		AND r.id = n.run_id AND r.workspace = batch.value ->> 2 ORDER BY r.started`, asJSON{tuples})
	if err != nil {
		return nil, err
	}
	// Each of the runs whose logs have moved has to be looked at, so these come second.
	wanted, workspaces := map[shortHash]string{}, map[string]bool{}
	for _, t := range tuples {
		wanted[versionHash(w, t[0], t[1])], workspaces[t[2]] = t[0], true
	}
	oldest := int64(math.MaxInt64)
	for _, s := range sources {
		oldest = min(oldest, started[s.Path])
	}
	_, err = all(ctx, l.db, func(rows *sql.Rows, run *string) error {
		var at int64
		var versions sql.RawBytes
		err := rows.Scan(run, &at, &versions)
		for h := range slices.Chunk(versions, len(shortHash{})) {
			if path, ok := wanted[shortHash(h)]; ok && at > started[path] {
				authors[path], started[path] = *run, at
			}
		}
		return err
	}, `SELECT run_id, started, versions FROM moved_logs WHERE started > $1 AND workspace IN (SELECT value ->> 0 FROM `+l.db.batch("$2")+`)`,
		oldest, singles(slices.Collect(maps.Keys(workspaces))))
	return authors, err
}
