package serve

import (
	"context"
	"net/http"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/remote"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/sessions"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
)

// Handler returns the service's own API, which package remote calls. url is where the SDKs find the service.
func Handler(service *sessions.Service, url string) http.Handler {
	mux := http.NewServeMux()
	callerOf := func(r *http.Request) *sessions.Caller {
		return service.As(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	}
	// handle serves a route of one caller, and of the session that the path names if it does.
	handle := func(pattern string, handler func(c *sessions.Caller, ref string) http.Handler) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { handler(callerOf(r), r.PathValue("ref")).ServeHTTP(w, r) })
	}
	const session = "/v1/sessions/{ref}"
	mux.Handle("POST "+remote.InfoPath, control.Handler(func(context.Context, struct{}) (remote.Info, error) { return remote.Info{URL: url}, nil }))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	handle("POST /v1/sessions", func(c *sessions.Caller, _ string) http.Handler { return control.Handler(c.Create) })
	handle("POST "+session+"/stop", func(c *sessions.Caller, ref string) http.Handler {
		return control.Handler(func(ctx context.Context, req control.StopRequest) (receipt.Exit, error) { return c.Stop(ctx, ref, req) })
	})
	handle("POST "+session+"/pause", func(c *sessions.Caller, ref string) http.Handler {
		return control.Handler(func(ctx context.Context, _ struct{}) (struct{}, error) {
			_, err := c.Pause(ctx, ref)
			return struct{}{}, err
		})
	})
	// within passes on what follows a prefix of the path.
	within := func(prefix string, serve func(c *sessions.Caller, w http.ResponseWriter, r *http.Request, ref string)) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			ref, inner := r.PathValue("ref"), r.Clone(r.Context())
			inner.URL.Path, inner.URL.RawPath = strings.TrimPrefix(r.URL.Path, "/v1/sessions/"+ref+prefix), ""
			serve(callerOf(r), w, inner, ref)
		}
	}
	mux.Handle(session+control.EnvdPath+"/", within(control.EnvdPath, (*sessions.Caller).ServeEnvd))
	for _, path := range []string{control.PortsPath + "{port}", control.CommandPath, control.HoldPath, control.LayerPath, control.SyncPath} {
		mux.Handle("POST "+session+path, within("", (*sessions.Caller).ServeControl))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		control.Fail(w, api.Errorf(api.CodeInvalid, "the sandbox service has no %s %.200q", r.Method, r.URL.Path))
	})
	return mux
}
