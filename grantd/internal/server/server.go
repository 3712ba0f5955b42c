// Package server is grantd's HTTP API. It decides who may do what with grants and runs, and passes every action on a
// workspace to the gate.
//
// routes.go lists every route. Each subject has a small type that holds only what its handlers need.
package server

import (
	"context"
	_ "embed" // for the API's description
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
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
	// Builtin says that it is grantd's own store.
	Builtin bool
	// SpoolDir holds bytes that are on their way to or from slow clients.
	SpoolDir string
	// Sandboxes is where a session that names no workspace gets one.
	Sandboxes grant.Workspace
	// LostAfter is how long a run's node may be silent before the run is marked lost.
	LostAfter time.Duration
	// History is how long the gate keeps replaced versions.
	History time.Duration
	// Retention is how long a run is kept after its end, or 0 for ever.
	Retention time.Duration
}

// Server handles grantd's API. The ledger holds its state; what it keeps in memory can be rebuilt.
type Server struct {
	Options
	mux      *http.ServeMux
	clients  *clients
	presence *presence
	draining chan struct{}
	links    ConsoleLinks

	// These are what the handlers share. Each uses only those above it.
	keys     *signingKeys
	grants   *grantStore
	captures *capturePolicy
	runs     *runStore
	minter   *minter
	sealer   *sealer
	output   *outputAPI
	remover  *remover
	updates  *updateAPI
	sessions *sessionRuns
}

// New returns a server. The ledger must have a signing key.
func New(opts Options) (*Server, error) {
	compiled, err := lru.New[string, *compiledGrant](tokenCacheSize)
	if err != nil {
		return nil, err
	}
	origins, err := lru.New[captureID, origin](originCacheSize)
	if err != nil {
		return nil, err
	}
	s := &Server{Options: opts, mux: http.NewServeMux(), presence: new(presence), draining: make(chan struct{})}
	s.clients = newClients(s.SpoolDir)
	s.keys = &signingKeys{ledger: s.Ledger, log: s.Log}
	s.grants = &grantStore{guard: s.Guard, keys: s.keys, ledger: s.Ledger, compiled: compiled}
	s.captures = &capturePolicy{grants: s.grants, ledger: s.Ledger, records: s.Gate.Records, origins: origins}
	s.runs = &runStore{captures: s.captures, grants: s.grants, ledger: s.Ledger, presence: s.presence}
	s.minter = &minter{
		captures: s.captures, gitDirs: s.GitDirs, grants: s.grants, keys: s.keys, ledger: s.Ledger, log: s.Log,
		policy: s.Policy, view: s.Gate.View,
	}
	s.sealer = &sealer{
		spoolDir: s.SpoolDir,
		keys:     s.keys, ledger: s.Ledger, log: s.Log, lostAfter: s.LostAfter, records: s.Gate.Records, runs: s.runs,
	}
	s.remover = &remover{gate: s.Gate, keys: s.keys, ledger: s.Ledger, log: s.Log, runs: s.runs, sealer: s.sealer}
	identify := s.identified(func(*call) error { return nil })
	s.output = &outputAPI{
		captures: s.captures, draining: s.draining, grants: s.grants, identify: identify, ledger: s.Ledger,
		locks: s.Gate.Locks, records: s.Gate.Records, runs: s.runs,
	}
	s.updates = &updateAPI{draining: s.draining, grants: &grantAPI{ledger: s.Ledger}, identify: identify, ledger: s.Ledger}
	s.sessions = &sessionRuns{records: s.Gate.Records, sessionAPI: &sessionAPI{
		credentials: &credentials{keys: s.keys, policy: s.Policy}, grants: s.grants, history: s.Gate.History, ledger: s.Ledger,
		minter: s.minter, runs: s.runs, workspaces: s.Sandboxes,
	}}
	for pattern, handle := range s.routes() {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, handle) })
	}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, noRoute) })
	return s, nil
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
		c.identifyAs(policy.Caller(id))
		return next(c)
	}
}
