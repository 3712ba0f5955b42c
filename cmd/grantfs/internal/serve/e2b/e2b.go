// Package e2b serves E2B's API on sessions, for its SDKs: the calls about sandboxes, and the routing of requests to a
// sandbox's envd and ports. Like the rest of the service it keeps no state, and leaves every decision to grantd.
package e2b

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/sessions"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

// DefaultImage is the image for a caller who names no template, unless the service has another. The programs that use
// the SDKs mostly expect Python, git and a compiler.
const DefaultImage = "docker.io/library/python:3"

const maxRequest = 1 << 20

// Handler serves E2B's API, and passes other requests to next.
func Handler(service *sessions.Service, defaultImage string, next http.Handler) http.Handler {
	mux := http.NewServeMux()
	handle := func(serve func(*call) error, patterns ...string) {
		for _, pattern := range patterns {
			mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				caller := service.As(credentialOf(r.Header.Get("X-Api-Key")))
				if err := serve(&call{caller, w, r, r.PathValue("id"), defaultImage}); err != nil {
					fail(w, err)
				}
			})
		}
	}
	handle((*call).create, "POST /sandboxes", "POST /v2/sandboxes")
	handle((*call).list, "GET /sandboxes", "GET /v2/sandboxes")
	handle((*call).show, "GET /sandboxes/{id}")
	handle((*call).kill, "DELETE /sandboxes/{id}")
	handle((*call).connect, "POST /sandboxes/{id}/connect", "POST /v2/sandboxes/{id}/connect")
	handle((*call).resume, "POST /sandboxes/{id}/resume")
	handle((*call).setTimeout, "POST /sandboxes/{id}/timeout")
	handle((*call).pause, "POST /sandboxes/{id}/pause")
	handle((*call).metrics, "GET /sandboxes/{id}/metrics")
	handle((*call).snapshot, "POST /sandboxes/{id}/snapshots")
	handle((*call).fork, "POST /sandboxes/{id}/fork")
	handle((*call).listSnapshots, "GET /snapshots")
	handle((*call).removeSnapshot, "DELETE /templates/{id}")
	for _, u := range unsupportedPaths {
		handle(func(*call) error { return unsupported(u.what, u.instead) }, u.patterns...)
	}
	mux.Handle("/", next)
	return route(service, mux)
}

// unsupportedPaths are the other parts of the API that the SDKs call.
var unsupportedPaths = []struct {
	patterns      []string
	what, instead string
}{
	{[]string{"PUT /sandboxes/{id}/network"}, "changing a sandbox's network", "give the settings when you create it"},
	{[]string{"/sandboxes/{id}/", "/v2/sandboxes/{id}/"}, "this call about a sandbox", "`grantfs runs show` and `grantfs logs` say what it did"},
	{
		[]string{"/templates", "/templates/", "/v2/templates", "/v2/templates/", "/v3/templates", "/v3/templates/"},
		"building or managing templates", "a template is a container image or a snapshot, so push an image and give its name",
	},
	{[]string{"/volumes", "/volumes/", "/volumecontent/"}, "volumes", "to keep files between sandboxes, name a workspace in " + workspaceKey},
	{[]string{"/secrets", "/secrets/"}, "the SDK's secrets", "store one with `grantfs secret set`, and name it in " + scopeKey},
	{[]string{"/files"}, "the URLs of uploadUrl and downloadUrl, which name no sandbox", "use files.write and files.read"},
}

// call is one call about sandboxes.
type call struct {
	caller *sessions.Caller
	w      http.ResponseWriter
	r      *http.Request
	// id is the sandbox or snapshot in the path.
	id           string
	defaultImage string
}

// read decodes a request's body, which may be empty.
func read[T any](c *call) (req T, err error) {
	err = json.NewDecoder(http.MaxBytesReader(c.w, c.r.Body, maxRequest)).Decode(&req)
	if err != nil && !errors.Is(err, io.EOF) {
		return req, api.Errorf(api.CodeInvalid, "cannot read the request, which must be JSON of at most %d MiB: %v", maxRequest>>20, err)
	}
	return req, nil
}

// done answers a call that has no result.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// unsupportedError refuses a part of E2B's API that grantfs lacks.
type unsupportedError struct{ error }

func unsupported(what, instead string) error {
	return unsupportedError{api.WithHint(fmt.Errorf("grantfs does not support %s", what), instead)}
}

func statusOf(err error) int {
	if _, ok := errors.AsType[unsupportedError](err); ok {
		return http.StatusNotImplemented
	}
	return api.CodeOf(err).Status()
}

func fail(w http.ResponseWriter, err error) { envd.WriteStatus(w, statusOf(err), err.Error()) }
