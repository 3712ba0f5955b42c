package gate

import (
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"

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

// probe is what is known of one bucket.
type probe struct {
	// turn lets one caller at a time at enforced, which is nil until a probe has succeeded.
	turn     *semaphore.Weighted
	enforced *storage.Conditions
}

// conditions returns what ws's bucket enforces and offers. The first call for a bucket that succeeds finds out, in ws.
func (g *Gate) conditions(ctx context.Context, ws grant.Workspace) (storage.Conditions, error) {
	p := &probe{turn: semaphore.NewWeighted(1)}
	if earlier, ok := g.writes.probes.Get(ws.Bucket); ok {
		p = earlier
	} else if rival, ok, _ := g.writes.probes.PeekOrAdd(ws.Bucket, p); ok {
		p = rival
	}
	if err := p.turn.Acquire(ctx, 1); err != nil {
		return storage.Conditions{}, err
	}
	defer p.turn.Release(1)
	if p.enforced != nil {
		return *p.enforced, nil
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
	switch {
	case err == nil:
		p.enforced = &enforced
	case storage.Gone(err) && g.keepsFailing(ws.Bucket, probeDir):
		cause, hint := explainRefusal(err, true)
		err = &api.Error{Code: api.CodeInternal, Message: fmt.Sprintf("cannot publish to %s: the store loses what grantd has just written (%s)", ws, cause), Hint: hint}
	case storage.Gone(err):
		err = errMoved
	}
	return enforced, err
}

// errUnconditional refuses to publish to a store on which one writer could silently undo another.
func errUnconditional(ws grant.Workspace) error {
	return &api.Error{
		Code:    api.CodeDenied,
		Message: fmt.Sprintf("cannot publish to %s: the store ignores If-Match and If-None-Match on writes, or gets them wrong, so an update could be lost", ws),
		Hint:    "use a store with conditional writes or, if nothing but this grantd writes to the bucket, set sole_writer in its config",
	}
}
