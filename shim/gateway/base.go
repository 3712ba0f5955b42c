package gateway

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/address"
)

// baseURL returns where on the gateway an origin such as https://example.com is found. Clients send https through a
// proxy only in a tunnel, so this is how they let the gateway see their requests.
func baseURL(origin string) string {
	return "http://" + Address + "/" + strings.Replace(origin, "://", "/", 1)
}

func isForBaseURL(req *http.Request) bool {
	path := req.URL.EscapedPath()
	return strings.HasPrefix(path, "/https/") || strings.HasPrefix(path, "/http/")
}

// fromBaseURL answers a request for /SCHEME/HOST/PATH as it would one to the proxy for SCHEME://HOST/PATH.
func (g *Gateway) fromBaseURL(w http.ResponseWriter, req *http.Request) {
	to, err := url.Parse(strings.Replace(req.URL.EscapedPath()[1:], "/", "://", 1))
	if err != nil {
		failf(http.StatusBadRequest, "write "+baseURL("https://HOST/PATH"),
			"%.100q names no host", req.URL.Path).write(w)
		return
	}
	to.RawQuery, req.URL = req.URL.RawQuery, to
	g.toHost(w, req, func(via http.RoundTripper) http.RoundTripper { return baseURLTransport{via} })
}

// baseURLTransport adapts replies for a client to which all base URLs look like one site.
type baseURLTransport struct{ http.RoundTripper }

// RoundTrip implements http.RoundTripper. A redirect to another host is not pointed back at the gateway, and no cookie
// is set, or the client would take one host's credentials to another.
func (r baseURLTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.RoundTripper.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	resp.Header.Del("Set-Cookie")
	if to, err := resp.Location(); err == nil {
		location := to.String()
		climbs := slices.Contains(strings.Split(to.Path, "/"), "..") // resolving keeps escaped dots, which a client may then decode
		if to.Scheme == req.URL.Scheme && strings.EqualFold(address.HostPort(to), req.URL.Host) && !climbs {
			location = baseURL(to.Scheme+"://"+req.Host) + to.RequestURI()
		}
		resp.Header.Set("Location", location)
	}
	return resp, nil
}
