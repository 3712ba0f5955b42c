// Package broker makes calls for runs with credentials that their sandboxes never hold. It has the one reverse proxy
// and the store of secrets; models and source are services built on them.
package broker

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/vault"
)

// Run is the run for which a call is made. Its grant was in force when the call began.
type Run struct {
	ID     string
	Claims *grant.Claims
	Rules  *grant.Rules
	// Record is the run as the ledger has it, and Gate as the gate knows it.
	Record *ledger.Run
	Gate   *access.Run
}

// Service is something that a sandbox reaches under one base URL of its gateway.
type Service interface {
	// Serve answers a request, whose URL is what follows the base URL and has no "." or ".." segment in any spelling.
	// The request's context ends when the grant does. An error is sent as the API's are, or through Explainer.
	// If the reply has begun, it breaks the connection, so that the client cannot take a part for the whole.
	Serve(w http.ResponseWriter, r *http.Request, run *Run) error
	// Environment returns the variables by which the run's programs find the service, given its base URL, which has no
	// slash at the end.
	Environment(ctx context.Context, run *Run, base string) ([]api.Variable, error)
}

// Explainer is a Service whose clients show only errors of their own protocol.
type Explainer interface {
	// Explain answers a request that failed in Serve or before it, as under a grant that has ended.
	Explain(w http.ResponseWriter, r *http.Request, failure *api.Error)
}

// Broker is what services share. It keeps nothing about a run in memory.
type Broker struct {
	Ledger *ledger.Ledger
	Log    *slog.Logger

	vault *vault.Vault
	// trusted reaches the upstreams that an operator chose, and public only those on public addresses.
	trusted, public *http.Transport
}

// New returns a broker whose secrets are encrypted by the vault that OpenVault returned.
func New(l *ledger.Ledger, log *slog.Logger, v *vault.Vault) *Broker {
	b := &Broker{Ledger: l, Log: log, vault: v, trusted: newTransport(nil), public: newTransport(address.Control(nil))}
	b.trusted.Proxy = http.ProxyFromEnvironment
	return b
}

// Close closes the idle connections to upstreams.
func (b *Broker) Close() {
	b.trusted.CloseIdleConnections()
	b.public.CloseIdleConnections()
}
