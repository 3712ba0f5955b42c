package server

import (
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/version"
)

// diagnosisAPI reports on grantd and the store, for `grantfs doctor`.
type diagnosisAPI struct {
	builtin bool
	ledger  *ledger.Ledger
	log     *slog.Logger
	objects *objects.Client
}

func (a *diagnosisAPI) diagnose(c *call, req api.DiagnoseRequest) (d api.Diagnosis, err error) {
	if _, err := a.ledger.Keys.Count(c.ctx); err != nil {
		a.log.Warn("cannot read the ledger", "error", err)
		return d, api.WithHint(api.Errorf(api.CodeUnavailable, "grantd cannot read its ledger"), "see grantd's log")
	}
	d = api.Diagnosis{Version: version.String(), Caller: c.caller.Name, Time: time.Now(), Builtin: a.builtin}
	if req.Workspace.Bucket == "" {
		return d, nil
	}
	if !c.caller.Is(auth.Admin) {
		return d, api.WithHint(api.Errorf(api.CodeDenied, "%s cannot probe the store: that takes the role admin", c.caller.Name),
			"run this as an administrator")
	}
	d.Store, err = a.objects.Diagnose(c.ctx, req.Workspace)
	return d, err
}
