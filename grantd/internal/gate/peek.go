package gate

import (
	"context"
	"errors"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// peekSize is the most that Peek reads.
const peekSize = 256 << 10

// Peek is Stat and Read in one request to the store: it returns the file at a path, with its first bytes. It returns no
// entry where that one request cannot settle what the run sees there, and Stat then has to.
func (g *Gate) Peek(ctx context.Context, run *Run, path string) (*api.Entry, []byte, error) {
	if checkPath(run, path) != nil || !run.SeesBucket() || !run.Rules.Check(grant.Read, path, false).Allowed {
		return nil, nil, nil
	}
	ws := run.Claims.Workspace
	o, head, err := g.store.Peek(ctx, ws.Bucket, ws.Key(path), peekSize)
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrRange) { // an empty object may be a directory's marker
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	if unsettled, err := g.beingWritten(ctx, run, path); unsettled || err != nil {
		return nil, nil, err
	}
	if err := g.allow(ctx, run, []access{{Action: grant.Read, Path: path, Version: o.ETag}}); err != nil {
		return nil, nil, err
	}
	return new(recordOf(path, o.ETag, o).Entry()), head, nil
}
