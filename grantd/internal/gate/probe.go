package gate

import (
	"context"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const rememberedWorkspaces = 1024

// probeDir is where a probe keeps its objects, for the moment that it takes.
const probeDir = grant.Reserved + "/probe/"

// Prepare starts what the first cut would otherwise wait for, if run may write at all. It returns at once.
func (g *Gate) Prepare(run *Run) {
	if run.Claims.Mode.Writes() && !run.Replay {
		g.writes.background.Go(func() {
			_, _ = g.conditions(g.writes.lifetime, run.Claims.Workspace) // the first cut tries again, and reports
		})
	}
}

// Reach fails if the store bars grantd from a workspace, as it does if there is no such bucket. A store that is only away
// is no failure. Once the workspace has been reached it makes no request, until a receipt is turned away.
func (g *Gate) Reach(ctx context.Context, ws grant.Workspace) error {
	if g.reached.Contains(ws) {
		return nil
	}
	_, err := g.store.List(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(probeDir), Limit: 1})
	if err == nil {
		g.reached.Add(ws, struct{}{})
	} else if storage.Barred(err) {
		return err
	}
	return nil
}

// conditions returns the conditions that the store enforces. The first call that succeeds finds out, in ws.
func (g *Gate) conditions(ctx context.Context, ws grant.Workspace) (storage.Conditions, error) {
	if err := g.writes.probing.Acquire(ctx, 1); err != nil {
		return storage.Conditions{}, err
	}
	defer g.writes.probing.Release(1)
	if g.writes.enforced != nil {
		return *g.writes.enforced, nil
	}
	uploads := g.trackUpload(ws.Bucket, ws.Key(probeDir+api.NewID()+"/"))
	// The lock shows other replicas that the uploads are live.
	ctx, unlock, err := g.writes.keys.lock(ctx, lockSet{ws.Bucket + "/" + uploads.Key: true})
	if err != nil {
		return storage.Conditions{}, err
	}
	defer unlock()
	var enforced storage.Conditions
	strays := false
	if err = uploads.announce(ctx); err == nil {
		enforced, strays, err = g.store.Probe(ctx, ws.Bucket, uploads.Key)
	}
	uploads.endAs(ctx, !strays)
	if err == nil {
		g.writes.enforced = &enforced
	} else if storage.Gone(err) {
		err = errMoved
	}
	return enforced, err
}

// errUnconditional refuses to publish to a store on which one writer could silently undo another.
func errUnconditional(ws grant.Workspace) error {
	return &api.Error{
		Code:    api.CodeDenied,
		Message: fmt.Sprintf("cannot publish to %s: the store ignores If-Match and If-None-Match on writes, so an update could be lost", ws),
		Hint:    "use a store with conditional writes or, if nothing but this grantd writes to the bucket, set sole_writer in its config",
	}
}
