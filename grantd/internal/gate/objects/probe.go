package objects

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// ProbeDir holds the objects with which grantd tries a store out. They are deleted at once.
const ProbeDir = grant.Reserved + "/probe/"

// Ping makes the cheapest request that takes access to the workspace.
func (c *Client) Ping(ctx context.Context, ws grant.Workspace) (storage.Page, error) {
	page, err := c.List(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(ProbeDir), Limit: 1})
	if err == nil {
		c.reached.Add(ws, struct{}{})
	}
	return page, err
}

// Reach fails if the store bars grantd from a workspace, as it does if there is no such bucket. An outage is no failure.
// Once the workspace has been reached it makes no request, until MarkBarred is called.
func (c *Client) Reach(ctx context.Context, ws grant.Workspace) error {
	if c.reached.Contains(ws) {
		return nil
	}
	if _, err := c.Ping(ctx, ws); storage.Barred(err) {
		return err
	}
	return nil
}

// MarkBarred makes the next Reach ask the store again.
func (c *Client) MarkBarred(ws grant.Workspace) { c.reached.Remove(ws) }

// probe is what is known of one bucket.
type probe struct {
	// lock guards enforced, which is nil until a probe has succeeded. Unlike a mutex, it lets a waiting caller leave.
	lock     *semaphore.Weighted
	enforced *storage.Conditions
}

// Conditions returns what the workspace's bucket enforces and offers. It probes the bucket, in ws, until that has
// succeeded once.
func (c *Client) Conditions(ctx context.Context, ws grant.Workspace) (storage.Conditions, error) {
	p := &probe{lock: semaphore.NewWeighted(1)}
	if earlier, ok := c.probes.Get(ws.Bucket); ok {
		p = earlier
	} else if concurrent, ok, _ := c.probes.PeekOrAdd(ws.Bucket, p); ok {
		p = concurrent
	}
	if err := p.lock.Acquire(ctx, 1); err != nil {
		return storage.Conditions{}, err
	}
	defer p.lock.Release(1)
	if p.enforced != nil {
		return *p.enforced, nil
	}
	enforced, err := c.probe(ctx, ws)
	switch {
	case err == nil:
		p.enforced = &enforced
	case storage.Gone(err) && c.keepsFailing(ws.Bucket, ProbeDir):
		cause, hint := ExplainRefusal(err, true)
		message := fmt.Sprintf("cannot publish to %s: the store loses what grantd has just written (%s)", ws, cause)
		err = &api.Error{Code: api.CodeInternal, Message: message, Hint: hint}
	case storage.Gone(err):
		err = ErrMoved
	}
	return enforced, err
}

func (c *Client) probe(ctx context.Context, ws grant.Workspace) (enforced storage.Conditions, err error) {
	uploads := c.trackUpload(ws.Bucket, ws.Key(ProbeDir+api.NewID()+"/"))
	// The lock shows other replicas that the uploads are not abandoned.
	ctx, unlock, err := c.locks.Keys.Lock(ctx, lock.Set{lock.Name(ws, uploads.Key): true})
	if err != nil {
		return enforced, err
	}
	defer unlock()
	strays := false
	err = uploads.announce(ctx)
	if err == nil {
		enforced, strays, err = c.Probe(ctx, ws.Bucket, uploads.Key)
	}
	uploads.end(ctx, !strays)
	return enforced, err
}

// Diagnose reads the store's clock and probes its conditions anew, in ws. Later writes go by what it finds.
func (c *Client) Diagnose(ctx context.Context, ws grant.Workspace) (*api.StoreDiagnosis, error) {
	asked := time.Now()
	page, err := c.Ping(ctx, ws)
	if err != nil {
		return nil, err
	}
	c.probes.Remove(ws.Bucket)
	enforced, err := c.Conditions(ctx, ws)
	if err != nil {
		return nil, err
	}
	d := &api.StoreDiagnosis{SoleWriter: c.SoleWriter, Conditional: enforced.Write}
	if !page.Began.IsZero() {
		d.Ahead = new(page.Began.Sub(asked).Seconds())
	}
	for name, ok := range map[string]bool{
		"a copy's source": enforced.CopySource, "a copy's target": enforced.CopyTarget,
		"a deletion": enforced.Delete, "a batch of deletions": enforced.DeleteMany,
	} {
		if !ok {
			d.Ignored = append(d.Ignored, name)
		}
	}
	slices.Sort(d.Ignored)
	return d, nil
}
