// Package console serves the web console. It has no authority of its own: it calls grantd's API as the person who has
// signed in, and renders the replies with the templates of package report.
//
// A browser loads one static page, whose script fetches each view as HTML. The session's secret travels in a header, and
// never in a cookie, which a browser would also send to every other port of the host, such as one that a sandbox exposes.
package console

import (
	"context"
	"embed"
	"io"
	"io/fs"
	"log/slog"
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/console/session"
	"github.com/grantfs/grantfs/grantd/report"
)

// Path is where a site serves the console.
const Path = "/console/"

//go:embed static
var static embed.FS

// securityHeaders go with every reply. A page runs the one script, loads nothing from elsewhere, and cannot be framed or
// kept hold of by the window that opened it.
var securityHeaders = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types console",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"X-Content-Type-Options":       "nosniff",
	"Cache-Control":                "no-store",
}

// Options are what a console is made of.
type Options struct {
	// Client returns a client that calls the API as someone.
	Client func(auth.Identity) *api.Client
	// Policy returns the policy that is now in force.
	Policy func() *auth.Policy
	Log    *slog.Logger
}

// Console is safe for concurrent use.
type Console struct {
	Options
	readers *readers
	gains   *lru.Cache[gainsKey, gains]
}

// New returns a console, whose Upkeep the caller has to run.
func New(opts Options) (*Console, error) {
	r, err := newReaders(opts.Policy, opts.Log)
	if err != nil {
		return nil, err
	}
	known, err := lru.New[gainsKey, gains](cachedGains)
	return &Console{opts, r, known}, err
}

// Upkeep ends the runs through which nobody reads any more, and all of them once ctx has ended.
func (c *Console) Upkeep(ctx context.Context) { c.readers.upkeep(ctx) }

// Handler serves the console below Path, for the sessions of one store.
func (c *Console) Handler(sessions *session.Store) http.Handler {
	s := &site{Console: c, sessions: sessions}
	files, _ := fs.Sub(static, "static") // fails only for a malformed name
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(files))
	mux.HandleFunc("GET /report.css", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/css; charset=utf-8")
		_, _ = io.WriteString(w, report.Style) // fails only if the browser has gone
	})
	for pattern, handle := range map[string]handler{
		"GET /sign-in":         s.signInPage,
		"POST /sign-in/link":   s.redeemLink,
		"POST /sign-in/begin":  s.beginLogin,
		"POST /sign-in/finish": s.finishLogin,
		"POST /sign-out":       s.signOut,
		"GET /watch":           s.watch,

		"GET /views/nav":        view(s, "nav", loadNav),
		"GET /views/inbox":      view(s, "inbox", loadInbox),
		"GET /views/runs":       view(s, "runs", loadRuns),
		"GET /views/runs/{run}": view(s, "run", loadRun),
		"GET /views/fork":       view(s, "fork", loadFork),
		"GET /views/grants":     view(s, "grants", loadGrants),
		"GET /views/files":      view(s, "workspace", loadFiles),

		"POST /do/approve": decision(s, approve),
		"POST /do/deny":    decision(s, deny),
		"POST /do/merge":   decision(s, mergeWork),
		"POST /do/discard": decision(s, discardWork),
		"POST /do/undo":    decision(s, undo),
		"POST /do/extend":  decision(s, extend),
		"POST /do/revoke":  decision(s, revoke),
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, handle) })
	}
	guarded := http.NewCrossOriginProtection().Handler(http.StripPrefix(Path[:len(Path)-1], mux))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		guarded.ServeHTTP(w, r)
	})
}
