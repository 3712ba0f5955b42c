package console

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/console/session"
	"github.com/grantfs/grantfs/grantd/report"
)

const (
	// maxForm has room for a page's worth of the longest paths.
	maxForm = 4 << 20
	// ioTimeout is how long a browser has to send a form, or to take a reply.
	ioTimeout = time.Minute
)

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(report.Templates().Funcs(template.FuncMap{
	"ago": humanize.Time, "left": report.TimeLeft, "text": report.SafeContent, "clip": report.Clip, "command": report.Command,
	"scope": report.Scope, "status": report.Status, "statusClass": report.StatusClass, "link": link, "effect": report.Effect,
	"unspent": func(g api.Grant) grant.Money { return max(g.Claims.Budget-g.Spent, 0) },
	// A form would change the line ends in a path, so it gets paths escaped.
	"escape": url.QueryEscape,
}).ParseFS(templateFiles, "templates/*.html"))

// link returns the address of a view. query has names and values in turn, and those with no value are left out.
func link(view string, query ...string) template.URL {
	values := url.Values{}
	for i := 0; i+1 < len(query); i += 2 {
		if query[i+1] != "" {
			values.Set(query[i], query[i+1])
		}
	}
	return template.URL(strings.TrimSuffix("#/"+view+"?"+values.Encode(), "?"))
}

// site is the console at one address.
type site struct {
	*Console
	sessions *session.Store
}

// A handler answers a request whose form has been parsed, or returns the error to answer it with.
type handler func(http.ResponseWriter, *http.Request) error

func (s *site) serve(w http.ResponseWriter, r *http.Request, handle handler) {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(ioTimeout)) // fails only if the read does
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	err := r.ParseForm()
	_ = control.SetReadDeadline(time.Time{})
	if err != nil {
		err = api.Errorf(api.CodeInvalid, "cannot read the form: %v", err)
	} else {
		err = handle(w, r)
	}
	if err == nil || r.Context().Err() != nil {
		return
	}
	failure := s.explain(err)
	status := failure.Code.Status()
	if errors.Is(err, session.ErrUnknown) {
		status = http.StatusUnauthorized
	}
	_ = render(w, status, "failure", failure) // fails only if the browser has gone
}

// explain returns what a person is told about an error. The text of an unexpected one goes only to the log.
func (c *Console) explain(err error) *api.Error {
	if api.CodeOf(err) != "" {
		return api.Flatten(err)
	}
	c.Log.Error("the console failed", "error", err)
	return &api.Error{Code: api.CodeInternal, Message: "grantd failed unexpectedly", Hint: "see grantd's log"}
}

// render replies with a template, or with nothing if that fails.
func render[T any](w http.ResponseWriter, status int, name string, data T) error {
	var page bytes.Buffer
	if err := templates.ExecuteTemplate(&page, name, data); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout)) // fails only if the write does
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // fails only if the browser has gone
	return nil
}

// visit is a request of someone who has signed in.
type visit struct {
	*Console
	ctx     context.Context
	request *http.Request
	form    url.Values
	viewer  auth.Identity
	client  *api.Client
}

func sessionSecret(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func (s *site) visit(r *http.Request) (*visit, error) {
	id, err := s.sessions.Identify(r.Context(), sessionSecret(r))
	if err != nil {
		return nil, err
	}
	return &visit{Console: s.Console, ctx: r.Context(), request: r, form: r.Form, viewer: id, client: s.Client(id)}, nil
}

// view makes a handler that renders what load returns.
func view[T any](s *site, template string, load func(*visit) (T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		v, err := s.visit(r)
		if err != nil {
			return err
		}
		data, err := load(v)
		if err != nil {
			return err
		}
		return render(w, http.StatusOK, template, data)
	}
}
