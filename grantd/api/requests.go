package api

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// How long a scope request stays open, unless it says otherwise, and at most.
const (
	DefaultWait = 5 * time.Minute
	MaxWait     = 24 * time.Hour
)

// AskRequest asks for more scope for a run's grant.
type AskRequest struct {
	// ID comes from NewID. Asking again under it waits for the same request.
	ID string `json:"id"`
	// Scope is what to add. Its TTL counts from the approval.
	Scope  grant.Scope `json:"scope"`
	Reason string      `json:"reason"`
	// Wait is how long the request stays open.
	Wait grant.Duration `json:"wait,omitempty"`
}

// RequestState is where a scope request stands.
type RequestState string

// The states of a scope request.
const (
	RequestPending  RequestState = "pending"
	RequestApproved RequestState = "approved"
	RequestDenied   RequestState = "denied"
	// RequestUnanswered means that nobody decided before the deadline, which is a refusal.
	RequestUnanswered RequestState = "unanswered"
)

// ScopeRequest is the ledger's record of an AskRequest.
type ScopeRequest struct {
	ID        string          `json:"id"`
	Run       string          `json:"run"`
	Grant     string          `json:"grant"`
	Workspace grant.Workspace `json:"workspace"`
	User      string          `json:"user"`
	Agent     string          `json:"agent"`
	Scope     grant.Scope     `json:"scope"`
	Reason    string          `json:"reason"`
	State     RequestState    `json:"state"`
	Asked     time.Time       `json:"asked"`
	Deadline  time.Time       `json:"deadline"`
	// DecidedBy is a caller's name, or "policy".
	DecidedBy string `json:"decided_by,omitempty"`
	Answer    string `json:"answer,omitempty"`
}

// Decision goes with an approval or a denial.
type Decision struct {
	// Answer is shown to the agent that asked.
	Answer string `json:"answer,omitempty"`
}

// Ask files a scope request and returns it once it is no longer pending. After an approval the run's watch brings the
// wider grant, which Token also returns.
func (r *RunClient) Ask(ctx context.Context, req AskRequest) (ScopeRequest, error) {
	return call[ScopeRequest](ctx, r.c, r.path("ask"), req)
}

// Token returns the run's grant as now in force.
func (r *RunClient) Token(ctx context.Context) (string, error) {
	minted, err := get[Minted](ctx, r.c, r.path("token"))
	return minted.Token, err
}

// Requests lists the pending scope requests that the caller may see, newest first; with all, past ones too.
func (c *Client) Requests(ctx context.Context, all bool) ([]ScopeRequest, error) {
	return get[[]ScopeRequest](ctx, c, "/v1/requests?all="+strconv.FormatBool(all))
}

// Approve widens a grant as asked by the pending request whose id is or starts with ref.
func (c *Client) Approve(ctx context.Context, ref, answer string) (ScopeRequest, error) {
	return call[ScopeRequest](ctx, c, "/v1/requests/"+url.PathEscape(ref)+"/approve", Decision{Answer: answer})
}

// Deny refuses the pending request whose id is or starts with ref.
func (c *Client) Deny(ctx context.Context, ref, answer string) (ScopeRequest, error) {
	return call[ScopeRequest](ctx, c, "/v1/requests/"+url.PathEscape(ref)+"/deny", Decision{Answer: answer})
}
