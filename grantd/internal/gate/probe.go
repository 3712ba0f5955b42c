package gate

import (
	"context"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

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
