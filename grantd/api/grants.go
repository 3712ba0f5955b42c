package api

import (
	"context"
	"net/url"
	"strconv"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// MintRequest asks for a grant.
type MintRequest struct {
	Workspace grant.Workspace `json:"workspace"`
	// Agent is the audience. If it is empty the grant is for the caller's own use.
	Agent string      `json:"agent,omitempty"`
	Scope grant.Scope `json:"scope"`
	// Fit narrows the scope to what the caller may mint, where otherwise it would be refused.
	Fit bool `json:"fit,omitempty"`
	// ExistingFork refuses a scope whose fork would have to be made.
	ExistingFork bool `json:"existing_fork,omitempty"`
	// CheckDenies adds a note for each deny pattern that hides nothing in a short listing of the workspace.
	CheckDenies bool `json:"check_denies,omitempty"`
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

// Delegation describes a child grant.
type Delegation struct {
	Agent string      `json:"agent"`
	Scope grant.Scope `json:"scope"`
}

// DelegateRequest asks for a child of the grant whose token is Parent. The caller must be that grant's audience.
type DelegateRequest struct {
	Parent string `json:"parent"`
	Delegation
}

// Delegate returns a child grant, which can do no more than its parent.
func (c *Client) Delegate(ctx context.Context, req DelegateRequest) (Minted, error) {
	return call[Minted](ctx, c, "/v1/grants/delegate", req)
}

// Delegate returns a child of the run's grant.
func (r *RunClient) Delegate(ctx context.Context, child Delegation) (Minted, error) {
	return call[Minted](ctx, r.c, r.path("delegate"), child)
}

// GrantState says whether a grant can be used.
type GrantState string

// The states of a grant.
const (
	GrantLive    GrantState = "live"
	GrantExpired GrantState = "expired"
	GrantRevoked GrantState = "revoked"
)

// Grant is the ledger's record of a grant. It holds no token.
type Grant struct {
	// Claims are those now in force, after any extension or approved request.
	Claims  *grant.Claims `json:"claims"`
	State   GrantState    `json:"state"`
	Revoked *Revocation   `json:"revoked,omitempty"`
	// Running counts the runs that are using the grant.
	Running int `json:"running"`
	// Spent is what the grant and its descendants have spent on models, or reserved. A list of grants leaves it out.
	Spent grant.Money `json:"spent_usd,omitempty"`
}

// Revocation says how a grant came to be revoked.
type Revocation = receipt.Revocation

// GrantFilter narrows a list of grants.
type GrantFilter struct {
	// All includes expired and revoked grants.
	All   bool
	Limit int
}

// Grants lists the grants that the caller may see, newest first.
func (c *Client) Grants(ctx context.Context, f GrantFilter) ([]Grant, error) {
	query := url.Values{"all": {strconv.FormatBool(f.All)}, "limit": {strconv.Itoa(f.Limit)}}
	return get[[]Grant](ctx, c, "/v1/grants?"+query.Encode())
}

func grantPath(ref string) string { return "/v1/grants/" + url.PathEscape(ref) }

// FindGrant returns the grant, among those that the caller may see, whose id is or starts with ref.
func (c *Client) FindGrant(ctx context.Context, ref string) (Grant, error) {
	return get[Grant](ctx, c, grantPath(ref))
}

// Grant returns the record of the run's grant.
func (r *RunClient) Grant(ctx context.Context) (Grant, error) {
	return get[Grant](ctx, r.c, r.path("grant"))
}

// StatusRequest asks what has become of a token.
type StatusRequest struct {
	Token string `json:"token"`
}

// GrantStatus returns the record of a token that grantd signed. Anyone who holds the token may ask.
func (c *Client) GrantStatus(ctx context.Context, token string) (Grant, error) {
	return call[Grant](ctx, c, "/v1/grants/status", StatusRequest{Token: token})
}

// Revoke ends the grant that ref names, as for FindGrant, and all its descendants. It may be repeated.
func (c *Client) Revoke(ctx context.Context, ref string) (Grant, error) {
	return call[Grant](ctx, c, grantPath(ref)+"/revoke", RevokeRequest{})
}

// RevokeRequest has the options of a revocation.
type RevokeRequest struct {
	// Unshared means that nobody else ever had the token, so the revocation need not outlast a restore of the ledger.
	Unshared bool `json:"unshared,omitempty"`
}

// Release is Revoke for a grant whose token the caller has kept to itself. It makes no request to the store.
func (c *Client) Release(ctx context.Context, ref string) error {
	_, err := call[Grant](ctx, c, grantPath(ref)+"/revoke", RevokeRequest{Unshared: true})
	return err
}

// ExtendRequest asks for a grant to last for TTL from now.
type ExtendRequest struct {
	TTL grant.Duration `json:"ttl"`
}

// Extend makes the live grant that ref names, as for FindGrant, last for ttl from now. Its earlier tokens go on
// working, and stand for the one returned.
func (c *Client) Extend(ctx context.Context, ref string, ttl grant.Duration) (Minted, error) {
	return call[Minted](ctx, c, grantPath(ref)+"/extend", ExtendRequest{TTL: ttl})
}

// Keys returns the public keys with which grants verify. The first is the one that signs new grants.
func (c *Client) Keys(ctx context.Context) (grant.KeySet, error) {
	return get[grant.KeySet](ctx, c, "/v1/keys")
}

// RotateKeys makes grantd sign with a new key, and returns the keys as Keys does. Earlier keys go on verifying.
func (c *Client) RotateKeys(ctx context.Context) (grant.KeySet, error) {
	return call[grant.KeySet](ctx, c, "/v1/keys/rotate", struct{}{})
}
