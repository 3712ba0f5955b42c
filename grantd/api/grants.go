package api

import (
	"context"

	"github.com/grantfs/grantfs/grantd/grant"
)

// MintRequest asks for a grant.
type MintRequest struct {
	Workspace grant.Workspace `json:"workspace"`
	// Agent is the audience. If it is empty the grant is for the caller's own use.
	Agent string      `json:"agent,omitempty"`
	Scope grant.Scope `json:"scope"`
	// Fit narrows the scope to what the caller may mint, where otherwise it would be refused.
	Fit bool `json:"fit,omitempty"`
}

// Minted is a new grant.
type Minted struct {
	Token string `json:"token"`
	// Notes tell the caller where the grant differs from what was typed.
	Notes []string `json:"notes,omitempty"`
}

// Mint returns a new root grant.
func (c *Client) Mint(ctx context.Context, req MintRequest) (Minted, error) {
	return call[Minted](ctx, c, "/v1/grants", req)
}

// Keys returns the public keys with which grants verify.
func (c *Client) Keys(ctx context.Context) (grant.KeySet, error) {
	return get[grant.KeySet](ctx, c, "/v1/keys")
}
