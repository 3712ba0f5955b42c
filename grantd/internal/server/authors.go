package server

import (
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
)

func (a *runAPI) authors(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.AuthorsRequest) ([]api.Author, error) {
		if err := access.CheckCount(len(req.Sources), api.MaxAuthors, "sources"); err != nil {
			return nil, err
		}
		sources := slices.DeleteFunc(req.Sources, func(s api.Source) bool { return !r.gate.Reads(s.Path) })
		ids, err := a.ledger.Authors(c.ctx, r.claims.Workspace, sources)
		if err != nil {
			return nil, err
		}
		authors, runs := []api.Author{}, map[string]*api.Run{}
		for _, s := range sources {
			id, published := ids[s.Path]
			if !published {
				continue
			}
			if _, asked := runs[id]; !asked {
				visible, err := a.ledger.FindRuns(c.ctx, c.viewer(), id)
				if err != nil {
					return nil, err
				}
				runs[id] = nil
				if len(visible) > 0 {
					runs[id] = &visible[0].Run
				}
			}
			authors = append(authors, api.Author{Path: s.Path, Run: runs[id]})
		}
		return authors, nil
	})
}
