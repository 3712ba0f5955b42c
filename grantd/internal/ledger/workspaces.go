package ledger

import (
	"context"
	"database/sql"

	"github.com/grantfs/grantfs/grantd/grant"
)

// WorkedBelow returns up to limit of the workspaces inside ws that a run has used.
func (l *Ledger) WorkedBelow(ctx context.Context, ws grant.Workspace, limit int) ([]grant.Workspace, error) {
	// Each step skips all the runs of one workspace. "0" follows "/".
	return all(ctx, l.hot, scanWorkspace, `WITH RECURSIVE found (url) AS (
		SELECT (SELECT MIN(workspace) FROM runs WHERE workspace > $1 AND workspace < $2) UNION ALL
		SELECT (SELECT MIN(workspace) FROM runs WHERE workspace > url AND workspace < $2) FROM found WHERE url IS NOT NULL)
		SELECT url FROM found WHERE url IS NOT NULL LIMIT $3`, ws.String()+"/", ws.String()+"0", limit)
}

// WorkedIn returns those of the workspaces that a run has used.
func (l *Ledger) WorkedIn(ctx context.Context, workspaces []grant.Workspace) ([]grant.Workspace, error) {
	urls := make([]string, len(workspaces))
	for i, ws := range workspaces {
		urls[i] = ws.String()
	}
	return all(ctx, l.hot, scanWorkspace, `SELECT value ->> 0 FROM `+l.db.batch("$1")+` WHERE (
		SELECT TRUE FROM runs WHERE workspace = batch.value ->> 0 LIMIT 1)`, singles(urls))
}

func scanWorkspace(rows *sql.Rows, w *grant.Workspace) error {
	return rows.Scan(scanFunc[[]byte](w.UnmarshalText))
}
