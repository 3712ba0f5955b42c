// Package server is grantd's HTTP API. It decides who may do what with grants and runs, and passes every action on a
// workspace to the gate.
package server

import (
	"context"
	_ "embed" // for the API's description
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gitdirs"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/metrics"
	"github.com/grantfs/grantfs/grantd/internal/rollback"
)

//go:embed openapi.yaml
var description []byte

// Options are what a server is made of.
type Options struct {
	Ledger  *ledger.Ledger
	Gate    *gate.Gate
	Log     *slog.Logger
	Metrics *metrics.Metrics
	Broker  *broker.Broker
	Guard   *rollback.Guard
	GitDirs gitdirs.Finder
	// Policy returns the policy that is now in force.
	Policy func() *auth.Policy
	// Services are what sandboxes reach through their gateways, by the first segment of the path.
	Services map[string]broker.Service
	// Store identifies the S3 service to nodes.
	Store string
	// SpoolDir holds uploads of unknown length while they arrive.
	SpoolDir string
	// LostAfter is how long a run's node may be silent before the run is marked lost.
	LostAfter time.Duration
	// History is how long the gate keeps replaced versions.
	History time.Duration
}

// Server handles grantd's API. The ledger holds its state; what it keeps in memory can be rebuilt.
type Server struct {
	Options
	mux      *http.ServeMux
	keys     atomic.Pointer[keyring]
	compiled *lru.Cache[string, *authority]
	origins  *lru.Cache[captureID, origin]
	presence presence
	draining chan struct{}
}

// New returns a server. The ledger must have a signing key.
func New(opts Options) (*Server, error) {
	compiled, err := lru.New[string, *authority](rememberedTokens)
	if err != nil {
		return nil, err
	}
	origins, err := lru.New[captureID, origin](rememberedCaptures)
	if err != nil {
		return nil, err
	}
	s := &Server{Options: opts, mux: http.NewServeMux(), compiled: compiled, origins: origins, draining: make(chan struct{})}
	for pattern, handle := range s.routes() {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, handle) })
	}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, noRoute) })
	return s, nil
}

// A handler answers a call, or returns the error to answer it with.
type handler func(*call) error

func (s *Server) routes() map[string]handler {
	known := s.identified
	return map[string]handler{
		"GET /v1/openapi.yaml": describe,
		"GET /v1/keys":         s.publicKeys,
		"POST /v1/keys/rotate": known(s.rotateKeys),
		"POST /v1/diagnose":    known(withJSON(s.diagnose)),

		"POST /v1/grants":              known(withJSON(s.mint)),
		"GET /v1/grants":               known(s.listGrants),
		"POST /v1/grants/delegate":     known(withJSON(s.delegate)),
		"POST /v1/grants/status":       known(s.grantStatus),
		"GET /v1/grants/{ref}":         known(s.showGrant),
		"POST /v1/grants/{ref}/revoke": known(s.revoke),
		"POST /v1/grants/{ref}/extend": known(withJSON(s.extend)),

		"GET /v1/secrets":         known(s.listSecrets),
		"POST /v1/secrets":        known(withJSON(s.setSecret)),
		"POST /v1/secrets/remove": known(withJSON(s.removeSecret)),

		"GET /v1/requests":                known(s.listRequests),
		"POST /v1/requests/{ref}/approve": known(withJSON(s.approve)),
		"POST /v1/requests/{ref}/deny":    known(withJSON(s.deny)),

		"POST /v1/runs":              known(withJSON(s.startRun)),
		"GET /v1/runs":               known(s.listRuns),
		"GET /v1/runs/{run}":         known(s.showRun),
		"GET /v1/runs/{run}/events":  known(s.events),
		"GET /v1/runs/{run}/receipt": known(s.showReceipt),
		"GET /v1/runs/{run}/private": known(s.showPrivate),
		"POST /v1/runs/refused":      known(withJSON(s.refuseStart)),

		// A node can wind a run up whatever has become of its grant.
		"POST /v1/runs/{run}/commit": s.asRun(s.confirmed(s.commit)),
		"PUT /v1/runs/{run}/private": s.asRun(notReplaying(s.keepPrivate)),
		"POST /v1/runs/{run}/events": s.asRun(s.report),
		"POST /v1/runs/{run}/finish": s.asRun(s.finish),
		"GET /v1/runs/{run}/watch":   s.asRun(s.watch),

		"POST /v1/runs/{run}/list":     s.asRun(s.inForce(streamed(s.Gate.View.List))),
		"POST /v1/runs/{run}/search":   s.asRun(s.inForce(streamed(s.Gate.Search.Search))),
		"POST /v1/runs/{run}/reindex":  s.asRun(s.inForce(streamed(s.Gate.Reindex.Reindex))),
		"POST /v1/runs/{run}/stat":     s.asRun(s.inForce(s.stat)),
		"POST /v1/runs/{run}/read":     s.asRun(s.inForce(s.read)),
		"POST /v1/runs/{run}/reach":    s.asRun(s.inForce(s.reach)),
		"POST /v1/runs/{run}/pin":      s.asRun(s.inForce(s.pin)),
		"POST /v1/runs/{run}/held":     s.asRun(s.inForce(s.onHeld(s.Gate.Review.Held))),
		"POST /v1/runs/{run}/apply":    s.asRun(s.inForce(notReplaying(s.onHeld(s.Gate.Review.Apply)))),
		"POST /v1/runs/{run}/discard":  s.asRun(s.inForce(notReplaying(s.onHeld(s.Gate.Review.Discard)))),
		"GET /v1/runs/{run}/grant":     s.asRun(s.inForce(s.showRunsGrant)),
		"GET /v1/runs/{run}/token":     s.asRun(s.inForce(token)),
		"POST /v1/runs/{run}/delegate": s.asRun(s.inForce(notReplaying(s.delegateAsRun))),
		"POST /v1/runs/{run}/ask":      s.asRun(s.inForce(notReplaying(s.ask))),

		"POST /v1/runs/{run}/environment":           s.asRun(s.inForce(unfinished(s.environment))),
		"POST /v1/runs/{run}/secrets/{name}":        s.asRun(s.inForce(unfinished(s.secret))),
		"/v1/runs/{run}/broker/{service}/{path...}": s.explained(s.asRun(s.inForce(unfinished(s.forward)))),

		"POST /v1/runs/{run}/published": s.asRun(s.inForce(s.published)),
		"POST /v1/runs/{run}/undo":      s.asRun(s.inForce(notReplaying(s.undo))),
		"POST /v1/runs/{run}/compare":   s.asRun(s.inForce(s.compare)),

		"GET /v1/workspace/list":                s.inWorkspace(s.listFiles),
		"GET /v1/workspace/search":              s.inWorkspace(s.searchFiles),
		"GET /v1/workspace/files/{path...}":     s.inWorkspace(s.getFile),
		"PUT /v1/workspace/files/{path...}":     s.inWorkspace(s.putFile),
		"DELETE /v1/workspace/files/{path...}":  s.inWorkspace(s.deleteFile),
		"GET /v1/workspace/artifacts":           s.inWorkspace(s.listArtifacts),
		"GET /v1/workspace/artifacts/{name...}": s.inWorkspace(s.getArtifact),
		"PUT /v1/workspace/artifacts/{name...}": s.inWorkspace(s.putArtifact),
	}
}

// ServeHTTP implements http.Handler. The http.Server's ConnContext must be this package's.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The mux would redirect a/../b to b, and the request would then act on a file that it did not name.
	if !isClean(r.URL.EscapedPath()) {
		s.serve(w, r, func(*call) error {
			return api.Errorf(api.CodeInvalid, `the path %.200q has an empty, "." or ".." segment`, r.URL.Path)
		})
		return
	}
	s.mux.ServeHTTP(w, r)
}

// Drain ends the calls that would otherwise wait for ever, so that a shutdown can finish. Their clients call again.
func (s *Server) Drain() { close(s.draining) }

var errDraining = &api.Error{Code: api.CodeUnavailable, Message: "grantd is shutting down"}

func describe(c *call) error {
	c.w.Header().Set("Content-Type", "application/yaml")
	_, err := c.Write(description)
	return err
}

func noRoute(c *call) error {
	return api.WithHint(api.Errorf(api.CodeNotFound, "the API has no %s %.200q", c.r.Method, c.r.URL.Path), "see GET /v1/openapi.yaml")
}

type peerKey struct{}

// ConnContext lets the calls on a unix socket find out who is at its other end.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return ctx
	}
	return context.WithValue(ctx, peerKey{}, sync.OnceValues(func() (auth.Identity, error) { return auth.Peer(socket) }))
}

// identified lets through the calls whose caller is known.
func (s *Server) identified(next handler) handler {
	return func(c *call) error {
		policy := s.Policy()
		identify, local := c.ctx.Value(peerKey{}).(func() (auth.Identity, error))
		if !local {
			identify = func() (auth.Identity, error) { return policy.Bearer(c.ctx, c.r.Header.Get("Authorization")) }
		}
		id, err := identify()
		if api.CodeOf(err) == api.CodeDenied {
			c.w.Header().Set("WWW-Authenticate", "Bearer")
			return &statusError{http.StatusUnauthorized, err}
		}
		if err != nil {
			return err
		}
		c.caller = policy.Caller(id)
		return next(c)
	}
}
