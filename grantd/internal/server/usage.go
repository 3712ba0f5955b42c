package server

import (
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/usage"
)

func (a *fileAPI) usage(c *call, r *run) error {
	return exchange(c, maxRequest, func(struct{}) ([]api.Usage, error) { return orEmpty(usage.Measure(c.ctx, a.objects, r.claims)) })
}
