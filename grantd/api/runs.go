package api

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// NewID returns a random id for a run or a cut. Clients choose ids, so that a repeated call is harmless.
func NewID() string {
	var id [10]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}

// RunKind says through what a run uses its grant.
type RunKind string

// The kinds of run.
const (
	KindSandbox RunKind = "sandbox"
	KindMount   RunKind = "mount"
	KindAPI     RunKind = "api"
)

// RunInfo is what a node says about a run that it starts.
type RunInfo struct {
	Kind      RunKind  `json:"kind"`
	Node      string   `json:"node,omitempty"`
	Image     string   `json:"image,omitempty"`
	Command   []string `json:"command,omitempty"`
	Container string   `json:"container,omitempty"`
	Pod       string   `json:"pod,omitempty"`
	// View is the id of another run. This run then sees the workspace as that one does, held changes included, as far
	// as its own grant allows.
	View string `json:"view,omitempty"`
}

// StartRequest presents a grant.
type StartRequest struct {
	ID    string `json:"id"`
	Token string `json:"token"`
	// Agent is the audience for which the caller vouches. If it is empty the caller presents the token as itself.
	Agent string `json:"agent,omitempty"`
	RunInfo
}

// Started is the reply to a StartRequest.
type Started struct {
	// Token is the grant now in force, which is newer than the one presented if that was extended or widened.
	Token string `json:"token"`
	// Store identifies the S3 service, for cache keys.
	Store string `json:"store"`
	// Seq is the number of the last notice before the run began.
	Seq int64 `json:"seq"`
}

// RunState is where a run stands.
type RunState string

// The states of a run.
const (
	StateRunning  RunState = "running"
	StateFinished RunState = "finished"
	// StateLost means that the run's node has gone silent. The node may still come back and finish it.
	StateLost RunState = "lost"
)

// Run is the ledger's record of a run.
type Run struct {
	ID        string          `json:"id"`
	Grant     string          `json:"grant"`
	Workspace grant.Workspace `json:"workspace"`
	User      string          `json:"user"`
	Agent     string          `json:"agent"`
	RunInfo
	State   RunState      `json:"state"`
	Started time.Time     `json:"started"`
	Ended   time.Time     `json:"ended,omitzero"`
	Exit    *receipt.Exit `json:"exit,omitempty"`
	// Holding, if set, is why every further cut of the run is held.
	Holding string `json:"holding,omitempty"`
}

// RunFilter narrows a list of runs.
type RunFilter struct {
	Container string
	Limit     int
}

// StartRun verifies a grant and records a run under it.
func (c *Client) StartRun(ctx context.Context, req StartRequest) (Started, error) {
	return call[Started](ctx, c, "/v1/runs", req)
}

// Runs lists the runs that the caller may see, newest first.
func (c *Client) Runs(ctx context.Context, f RunFilter) ([]Run, error) {
	query := url.Values{"container": {f.Container}, "limit": {strconv.Itoa(f.Limit)}}
	return get[[]Run](ctx, c, "/v1/runs?"+query.Encode())
}

// FindRun returns the run that ref names: an id, the start of one, or "last".
func (c *Client) FindRun(ctx context.Context, ref string) (Run, error) {
	return get[Run](ctx, c, "/v1/runs/"+url.PathEscape(ref))
}

// Events streams a run's log.
func (c *Client) Events(ctx context.Context, run string, each func(receipt.Event) error) error {
	resp, err := c.send(ctx, http.MethodGet, c.As(run).path("events"), nil)
	if err != nil {
		return err
	}
	return readLines(resp, each)
}
