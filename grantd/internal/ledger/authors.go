package ledger

import (
	"context"
	"database/sql"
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
	authors := map[string]string{}
	// CROSS JOIN keeps SQLite to this order, in which each step is a search of an index.
	_, err := all(ctx, l.db, func(rows *sql.Rows, path *string) error {
		var run string
		err := rows.Scan(path, &run)
		authors[*path] = run
		return err
	}, `SELECT batch.value ->> 0, r.id FROM `+l.db.batch("$1")+` CROSS JOIN run_names n CROSS JOIN writes w CROSS JOIN runs r
		WHERE n.kind = 'path' AND n.name = batch.value ->> 3
		AND w.run_id = n.run_id AND w.path = n.name AND w.version = batch.value ->> 1
		AND r.id = n.run_id AND r.workspace = batch.value ->> 2 ORDER BY r.started`, asJSON{tuples})
	return authors, err
}
