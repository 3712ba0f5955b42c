package e2b

import (
	"cmp"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/sessions"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

// tokenName names the query parameter and the cookie that hold a sandbox's token, for clients that cannot set a header.
const tokenName = "e2b-traffic-access-token"

// servePort passes a request, which may be for a WebSocket, to a port of a sandbox. The sandbox never sees the token.
func servePort(service *sessions.Service, w http.ResponseWriter, r *http.Request, id string, port uint16) {
	r = r.Clone(r.Context())
	inQuery, inCookie := takeFromQuery(r.URL), takeFromCookies(r.Header)
	if !fromOwnOrigin(r) {
		inCookie = ""
	}
	token := cmp.Or(r.Header.Get(trafficTokenHeader), inQuery, inCookie, r.Header.Get(accessTokenHeader))
	if token == "" {
		envd.WriteStatus(w, http.StatusUnauthorized, "only a sandbox's owner may reach its ports: "+
			"send its trafficAccessToken in the header or the query parameter "+tokenName)
		return
	}
	for _, name := range []string{trafficTokenHeader, accessTokenHeader, idHeader, portHeader} {
		r.Header.Del(name)
	}
	caller := service.As(credentialOf(token))
	if inQuery != "" && r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate" {
		if _, err := caller.Find(r.Context(), id); err != nil {
			fail(w, err)
			return
		}
		moveToCookie(w, r, inQuery)
		return
	}
	conn, err := caller.DialPort(r.Context(), id, port)
	switch code := api.CodeOf(err); {
	case err == nil:
		defer conn.Close()
		forward(w, r, conn)
	case code == api.CodeNotFound, code == api.CodeUnavailable, code == api.CodeConflict:
		// The client must not take this for the answer of the sandbox's own server.
		envd.WriteStatus(w, http.StatusBadGateway, err.Error())
	default:
		fail(w, err)
	}
}

// forward passes one request over conn. The next one gets its own connection, because its token must be checked too.
func forward(w http.ResponseWriter, r *http.Request, conn net.Conn) {
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	proxy := &httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: http.DefaultMaxHeaderBytes,
		},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", "localhost", r.In.URL.RawQuery
			r.SetXForwarded()
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			envd.WriteStatus(w, http.StatusBadGateway, "the sandbox's port gave no reply in HTTP: "+err.Error())
		},
	}
	proxy.ServeHTTP(w, r)
}

// moveToCookie sends a browser to the same page without the token in its address, where the page could read it.
func moveToCookie(w http.ResponseWriter, r *http.Request, token string) {
	http.SetCookie(w, &http.Cookie{Name: tokenName, Value: token, Path: "/", HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode})
	w.Header().Set("Location", "//"+r.Host+r.URL.RequestURI())
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusSeeOther)
}

// fromOwnOrigin reports whether a browser's request comes from the person, or from a page of the same port. SameSite is
// not enough, since all sandboxes are one site.
func fromOwnOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		u, err := url.Parse(origin)
		return err == nil && u.Host == r.Host
	}
	site := r.Header.Get("Sec-Fetch-Site")
	return site != "same-site" && site != "cross-site" || r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
}

// take removes the token from NAME=VALUE pairs, and leaves the others exactly as they were.
func take(pairs, separator string) (rest, token string) {
	kept := slices.DeleteFunc(strings.Split(pairs, separator), func(pair string) bool {
		value, found := strings.CutPrefix(strings.TrimSpace(pair), tokenName+"=")
		if found {
			token = value
		}
		return found
	})
	return strings.TrimSpace(strings.Join(kept, separator)), token
}

func takeFromQuery(u *url.URL) (token string) {
	u.RawQuery, token = take(u.RawQuery, "&")
	token, _ = url.QueryUnescape(token) // one that is damaged is none
	return token
}

func takeFromCookies(header http.Header) string {
	rest, token := take(strings.Join(header.Values("Cookie"), "; "), ";")
	header.Del("Cookie")
	if rest != "" {
		header.Set("Cookie", rest)
	}
	return token
}
