package gate

import (
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Diagnose reads the store's clock and probes its conditions anew, in ws. Later cuts go by what it finds.
func (g *Gate) Diagnose(ctx context.Context, ws grant.Workspace) (*api.StoreDiagnosis, error) {
	d := &api.StoreDiagnosis{SoleWriter: g.opts.SoleWriter}
	asked := time.Now()
	page, err := g.store.List(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(probeDir), Limit: 1})
	if err != nil {
		return nil, err
	}
	if !page.Began.IsZero() {
		d.Ahead = new(page.Began.Sub(asked).Seconds())
	}
	g.writes.probes.Remove(ws.Bucket)
	enforced, err := g.conditions(ctx, ws)
	if err != nil {
		return nil, err
	}
	d.Conditional = enforced.Write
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
