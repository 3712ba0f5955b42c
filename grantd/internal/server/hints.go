package server

import (
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/hints"
)

func findHints(finder *hints.Finder) runHandler {
	return func(c *call, r *run) error {
		return exchange(c, maxRequest, func(req api.HintsRequest) (api.Hints, error) { return finder.Find(c.ctx, r.gate, req) })
	}
}
