package server

import (
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/version"
)

func (s *Server) diagnose(c *call, req api.DiagnoseRequest) (d api.Diagnosis, err error) {
	if _, err := s.Ledger.KeyCount(c.ctx); err != nil {
		s.Log.Warn("cannot read the ledger", "error", err)
		return d, api.WithHint(api.Errorf(api.CodeUnavailable, "grantd cannot read its ledger"), "see grantd's log")
	}
	d = api.Diagnosis{Version: version.String(), Caller: c.caller.Name, Time: time.Now()}
	if req.Workspace.Bucket == "" {
		return d, nil
	}
	if !c.caller.Is(auth.Admin) {
		return d, api.WithHint(api.Errorf(api.CodeDenied, "%s cannot probe the store: that takes the role admin", c.caller.Name),
			"run this as an administrator")
	}
	d.Store, err = s.Gate.Objects.Diagnose(c.ctx, req.Workspace)
	return d, err
}
