package e2b

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/sessions"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/shim/envd"
)

// The headers that address a sandbox, and that hold a credential for it.
const (
	idHeader           = "E2b-Sandbox-Id"
	portHeader         = "E2b-Sandbox-Port"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2b-Traffic-Access-Token"
)

// sandboxHost matches what getHost returns: a port, a session's id and the service's own name.
var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-([0-9a-f]{20})\.`)

// route passes a request that names a sandbox to its envd or to one of its ports, and any other to next. The host name
// counts first, so that a page from one sandbox reaches nothing else at its own origin.
func route(service *sessions.Service, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, portText := r.Header.Get(idHeader), cmp.Or(r.Header.Get(portHeader), strconv.Itoa(envd.Port))
		if match := sandboxHost.FindStringSubmatch(r.Host); match != nil {
			id, portText = match[2], match[1]
		}
		if id == "" {
			next.ServeHTTP(w, r)
			return
		}
		switch port, err := grant.ParsePort(portText); {
		case err != nil:
			fail(w, api.Errorf(api.CodeInvalid, "%v", err))
		case port != envd.Port:
			servePort(service, w, r, id, port)
		case r.URL.Path == "/health":
			health(service.As(r.Header.Get(accessTokenHeader)), w, r, id)
		default:
			service.As(r.Header.Get(accessTokenHeader)).ServeEnvd(w, r, id)
		}
	})
}

// health answers whether a sandbox is running. Passing the question on would resume a paused one.
func health(caller *sessions.Caller, w http.ResponseWriter, r *http.Request, id string) {
	s, err := caller.FindSettled(r.Context(), id)
	if err == nil && stateOf(s) != running {
		err = api.Errorf(api.CodeNotFound, "sandbox %s is not running", s.ID)
	}
	if err != nil {
		envd.WriteError(w, r, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
