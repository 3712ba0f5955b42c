package api

import (
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// DiagnoseRequest asks how grantd is and, if it names a workspace, how the store behaves there.
type DiagnoseRequest struct {
	Workspace grant.Workspace `json:"workspace,omitzero"`
}

// Diagnosis is what grantd says of itself.
type Diagnosis struct {
	Version string `json:"version"`
	// Caller is the caller's name, as grantd identified it.
	Caller string          `json:"caller"`
	Time   time.Time       `json:"time"`
	Store  *StoreDiagnosis `json:"store,omitempty"`
	// Builtin means that the store is grantd's own, which creates a bucket on first use.
	Builtin bool `json:"builtin,omitempty"`
}

// StoreDiagnosis is what a fresh probe of the store has found.
type StoreDiagnosis struct {
	// Ahead is about how many seconds the store's clock is ahead of grantd's. It is nil if the store sends no Date header.
	Ahead *float64 `json:"ahead,omitempty"`
	// Conditional means that the store enforces conditions on writes. Without it, publishing needs SoleWriter.
	Conditional bool `json:"conditional"`
	SoleWriter  bool `json:"sole_writer"`
	// Ignored names the other conditions that the store ignores, which grantd does without.
	Ignored []string `json:"ignored,omitempty"`
}

// Diagnose asks grantd about itself. Only an administrator may name a workspace, since the probe writes there.
func (c *Client) Diagnose(ctx context.Context, req DiagnoseRequest) (Diagnosis, error) {
	return call[Diagnosis](ctx, c, "/v1/diagnose", req)
}
