package ledger

import (
	"context"
	"database/sql"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// SaveArtifact records one version of an artifact. Earlier ones stay, since this one may be held and never published.
func (l *Ledger) SaveArtifact(ctx context.Context, w grant.Workspace, a api.Artifact) error {
	return l.exec(ctx, l.durable, `INSERT INTO artifacts (bucket, object_key, version, artifact) VALUES ($1, $2, $3, $4)
		ON CONFLICT (bucket, object_key, version) DO UPDATE SET artifact = $4`, w.Bucket, w.Key(a.Path), a.Version, asJSON{a})
}

// Artifact returns the artifact that was written as that version of a path.
func (l *Ledger) Artifact(ctx context.Context, w grant.Workspace, path, version string) (*api.Artifact, error) {
	return first(all(ctx, l.db, scanArtifact(w), selectArtifacts+`object_key = $2 AND version = $3`, w.Bucket, w.Key(path), version))
}

// Artifacts returns, by path, every version of every artifact that was written in a workspace.
func (l *Ledger) Artifacts(ctx context.Context, w grant.Workspace) ([]api.Artifact, error) {
	return all(ctx, l.db, scanArtifact(w), selectArtifacts+`substr(object_key, 1, length($2)) = $2 ORDER BY object_key`,
		w.Bucket, w.Key(""))
}

const selectArtifacts = `SELECT object_key, artifact FROM artifacts WHERE bucket = $1 AND `

func scanArtifact(w grant.Workspace) func(*sql.Rows, *api.Artifact) error {
	return func(rows *sql.Rows, a *api.Artifact) error {
		var key string
		err := rows.Scan(&key, intoJSON(a))
		a.Path = strings.TrimPrefix(key, w.Key("")) // the writer's workspace may have had another prefix
		return err
	}
}
