package run

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/net/netutil"

	"github.com/grantfs/grantfs/fusefs/drain"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// SandboxSocket is where a sandbox finds its run's socket.
const SandboxSocket = "/run/grantfs/run.sock"

// SandboxRoutes is the path on that socket below which Options.Routes answers.
const SandboxRoutes = "/v1/runs/" + api.Self + "/sandbox/"

// These bound the memory that a sandbox can make its node use.
const (
	maxConnections = 64
	maxRequest     = 1 << 20
	maxStreams     = 8
)

const (
	// whoami shows the latest maxRefusals, and waits spendTimeout for grantd to say what has been spent.
	maxRefusals  = 20
	spendTimeout = 2 * time.Second
)

// serve answers the run's socket until the server is shut down, and delays a shutdown of the machine until then.
//
// The node is usually grantd's administrator, so nothing is passed through: each call is decoded, and made afresh as
// this run.
func (r *Run) serve(routes http.Handler) (*http.Server, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPath(r.dir.lock)})
	if err != nil {
		return nil, fmt.Errorf("cannot make the run's socket: %w", err)
	}
	listener.SetUnlinkOnClose(false)
	// Any user of the sandbox may call. On the node, the directory keeps others out.
	if err := os.Chmod(r.Socket, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	r.delay, err = drain.NewDelay(r.ID)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	mux := http.NewServeMux()
	handle(mux, "whoami", r.whoami)
	handle(mux, "sync", func(ctx context.Context, _ struct{}) (api.Synced, error) { return r.Sync(ctx) })
	handle(mux, "forks", func(ctx context.Context, _ struct{}) ([]api.Fork, error) { return r.client.Forks(ctx) })
	handle(mux, "forks/merge", r.merge)
	handle(mux, "forks/remove", func(ctx context.Context, req api.RemoveForkRequest) (struct{}, error) {
		return struct{}{}, r.client.RemoveFork(ctx, req)
	})
	handle(mux, "delegate", r.client.Delegate)
	handle(mux, "ask", r.ask)
	mux.HandleFunc("POST /v1/runs/"+api.Self+"/secrets/{name}", func(w http.ResponseWriter, req *http.Request) {
		value, err := r.secret(req.Context(), req.PathValue("name"))
		reply(w, value, err)
	})
	if r.record.Kind == api.KindMount {
		handle(mux, "unmount", r.unmount)
	}
	if routes != nil {
		mux.Handle(SandboxRoutes, routes)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		fail(w, &api.Error{Code: api.CodeDenied, Message: "a run's socket answers only whoami, sync, delegate, ask, spawn, secret get, and fork ls, merge and rm"})
	})
	server := &http.Server{
		Handler:           http.MaxBytesHandler(mux, maxRequest),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       10 * time.Second,
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: maxStreams},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() {
		defer r.delay.Release()
		_ = server.Serve(netutil.LimitListener(listener, maxConnections))
	}()
	return server, nil
}

func handle[In, Out any](mux *http.ServeMux, verb string, f func(context.Context, In) (Out, error)) {
	mux.HandleFunc("POST /v1/runs/"+api.Self+"/"+verb, func(w http.ResponseWriter, req *http.Request) {
		var in In
		dec := json.NewDecoder(req.Body)
		dec.DisallowUnknownFields()
		if err := dec.Decode(&in); err != nil {
			fail(w, &api.Error{Code: api.CodeInvalid, Message: "cannot read the request: " + err.Error()})
			return
		}
		out, err := f(req.Context(), in)
		reply(w, out, err)
	})
}

func reply[Out any](w http.ResponseWriter, out Out, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	_ = json.NewEncoder(w).Encode(out) // fails only if the caller has gone
}

func fail(w http.ResponseWriter, err error) {
	failure, ok := errors.AsType[*api.Error](err)
	if !ok || failure.Code == "" {
		failure = api.Flatten(err)
		failure.Code = api.CodeInternal
	}
	w.WriteHeader(failure.Code.Status())
	_ = json.NewEncoder(w).Encode(failure)
}

func (r *Run) whoami(ctx context.Context, _ struct{}) (api.Identity, error) {
	refusals := r.log.Refusals()
	// The kernel looks a name up before it creates it, so a refused write comes with a refused read. Show only the write.
	changes := map[string]bool{}
	for _, e := range refusals {
		changes[e.Path] = changes[e.Path] || e.Action != grant.Read
	}
	refusals = slices.DeleteFunc(refusals, func(e receipt.Event) bool { return e.Action == grant.Read && changes[e.Path] })
	refusals = refusals[:min(len(refusals), maxRefusals)]
	me := api.Identity{Run: r.ID, Claims: r.Claims(), Stop: r.stopReason(), Refusals: refusals}
	if me.Claims.Budget > 0 {
		// The rest is worth having without grantd.
		ctx, cancel := context.WithTimeout(ctx, spendTimeout)
		defer cancel()
		if g, err := r.client.Grant(ctx); err == nil {
			me.Spent = &g.Spent
		}
	}
	return me, nil
}

// ask answers an approval only once the workspace shows the wider grant.
func (r *Run) ask(ctx context.Context, req api.AskRequest) (api.ScopeRequest, error) {
	decided, err := r.client.Ask(ctx, req)
	if err != nil || decided.State != api.RequestApproved {
		return decided, err
	}
	if err := r.renew(ctx); err != nil {
		return decided, err
	}
	return decided, r.view.refresh(ctx, r.Claims)
}

// merge merges forks into what the run has written so far, and answers once the workspace shows the result.
func (r *Run) merge(ctx context.Context, req api.MergeRequest) (api.Merged, error) {
	if err := r.PublishAll(ctx, true); err != nil {
		return api.Merged{}, err
	}
	merged, err := r.client.Merge(ctx, req)
	if err == nil && merged.Done {
		err = r.Refresh(ctx)
	}
	return merged, err
}

func (r *Run) unmount(_ context.Context, req api.UnmountRequest) (receipt.Exit, error) {
	if err := r.unmountIdle(); err != nil && !req.Force {
		return receipt.Exit{}, &api.Error{
			Code:    api.CodeConflict,
			Message: fmt.Sprintf("cannot unmount %s: %v", r.Mountpoint, err),
			Hint:    "leave it and close its files (`fuser -vm DIR` lists who has not), or use --force",
		}
	}
	signal(r.unmounted)
	<-r.finished
	return r.exit, nil
}
