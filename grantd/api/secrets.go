package api

import (
	"context"
	"net/url"
	"time"
)

// OwnerKind is a sort of owner of secrets.
type OwnerKind string

// The owners of secrets. Of several secrets with one name, a run gets that of the first.
const (
	OwnerUser     OwnerKind = "user"
	OwnerAgent    OwnerKind = "agent"
	OwnerPlatform OwnerKind = "platform"
)

// Owner is whose a secret is.
type Owner struct {
	Kind OwnerKind `json:"kind"`
	// Name is empty for the platform. In a request, a user with no name is the caller.
	Name string `json:"name,omitempty"`
}

// String returns "platform", or the kind and the name.
func (o Owner) String() string {
	if o.Name == "" {
		return string(o.Kind)
	}
	return string(o.Kind) + " " + o.Name
}

// Projection says how a secret reaches a run.
type Projection string

// The projections.
const (
	OnDemand Projection = "on-demand" // the sandbox may ask for it
	InEnv    Projection = "env"       // it is in a variable, and the sandbox may also ask for it
	Injected Projection = "injected"  // grantd adds it to requests for one upstream
	Internal Projection = "internal"  // grantd uses it for models or source, and no grant reaches it
)

// SecretRef identifies a stored secret.
type SecretRef struct {
	Owner Owner  `json:"owner"`
	Name  string `json:"name"`
}

// SecretUse is what an owner says about how a secret may be used.
type SecretUse struct {
	As Projection `json:"as"`
	// Variable holds the value for InEnv, and for Injected the URL that stands for the upstream.
	Variable string `json:"variable,omitempty"`
	// Upstream is the URL under which lie all requests that get an injected secret.
	Upstream string `json:"upstream,omitempty"`
	// Header is the line that those requests get, with {} for the value.
	Header string `json:"header,omitempty"`
}

// Secret describes a stored secret, and never holds its value.
type Secret struct {
	SecretRef
	SecretUse
	SetBy string `json:"set_by"`
	// Vetted says that an administrator set it, and so chose its upstream.
	Vetted  bool      `json:"vetted,omitempty"`
	Updated time.Time `json:"updated"`
}

// MaxSecretSize is the most bytes in a secret's value.
const MaxSecretSize = 64 << 10

// SetSecretRequest creates or replaces a secret.
type SetSecretRequest struct {
	SecretRef
	SecretUse
	Value []byte `json:"value"`
}

// SecretValue is a secret as a run gets it.
type SecretValue struct {
	Value []byte `json:"value"`
}

// SetSecret stores a secret. Runs that are under way get it from their next use on.
func (c *Client) SetSecret(ctx context.Context, req SetSecretRequest) (Secret, error) {
	return call[Secret](ctx, c, "/v1/secrets", req)
}

// Secrets lists the secrets that the caller may set, or all of them for an auditor.
func (c *Client) Secrets(ctx context.Context) ([]Secret, error) {
	return get[[]Secret](ctx, c, "/v1/secrets")
}

// RemoveSecret removes a secret.
func (c *Client) RemoveSecret(ctx context.Context, ref SecretRef) (SecretRef, error) {
	return call[SecretRef](ctx, c, "/v1/secrets/remove", ref)
}

// Secret returns the value of a secret that the run's grant names, if its owner lets a sandbox hold it.
func (r *RunClient) Secret(ctx context.Context, name string) ([]byte, error) {
	secret, err := call[SecretValue](ctx, r.c, r.path("secrets/"+url.PathEscape(name)), struct{}{})
	return secret.Value, err
}
