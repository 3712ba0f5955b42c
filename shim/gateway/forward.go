package gateway

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/shim/buffers"
)

func newTransport(dial func(ctx context.Context, network, hostPort string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: dial, TLSHandshakeTimeout: dialTimeout, DisableCompression: true, MaxResponseHeaderBytes: maxHeader,
		MaxIdleConns: maxIdle, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleTimeout,
	}
}

// toHost answers a plain proxy request. A redirect goes back to the client, whose next request is checked afresh.
func (g *Gateway) toHost(w http.ResponseWriter, req *http.Request, adapt func(http.RoundTripper) http.RoundTripper) {
	// TRACE echoes a request's headers, among which would be the company proxy's password.
	if address.DefaultPort(req.URL.Scheme) == "" || req.Method == http.MethodTrace {
		failf(http.StatusBadRequest, "open a tunnel with CONNECT",
			"the gateway does not forward %.20s for %.20s URLs", req.Method, req.URL.Scheme).write(w)
		return
	}
	if conn := g.ownServer(req.URL); conn != nil {
		defer conn.Close()
		once := newTransport(func(context.Context, string, string) (net.Conn, error) { return conn, nil })
		forward(w, req, once, func(*http.Request) {}, badGateway)
		return
	}
	to, failed := g.admit(req.Context(), address.HostPort(req.URL), req)
	if failed != nil {
		failed.write(w)
		return
	}
	var transport http.RoundTripper = g.direct
	if to.chained {
		transport = g.chained
	}
	forward(w, req, adapt(transport), func(out *http.Request) {
		// The host is dialled and named as it was checked, whatever the client's own Host header said.
		out.URL.Host = to.host.String()
		out.Host = strings.TrimSuffix(out.URL.Host, ":"+address.DefaultPort(out.URL.Scheme))
	}, func(err error) *failure { return g.dialFailure(to, err) })
}

// services are the parts of grantd's broker.
var services = []string{"/models/", "/source/", "/secrets/"}

// toBroker passes a call to grantd. The node usually calls as grantd's administrator, so no path may lead out of the
// broker.
func (g *Gateway) toBroker(w http.ResponseWriter, req *http.Request) {
	below := func(service string) bool { return strings.HasPrefix(req.URL.EscapedPath()+"/", service) }
	dots := func(segment string) bool { return segment == "." || segment == ".." }
	path := req.URL.Path
	if !slices.ContainsFunc(services, below) || strings.Contains(req.URL.EscapedPath(), "//") ||
		slices.ContainsFunc(strings.Split(path, "/"), dots) {
		failf(http.StatusNotFound, "use it as an HTTP proxy, or use a base URL from the environment",
			"the gateway serves nothing at %.100q", path).write(w)
		return
	}
	forward(w, req, g.options.Client.Broker(), func(*http.Request) {}, badGateway)
}

func badGateway(err error) *failure {
	return &failure{http.StatusBadGateway, err}
}

// forward streams a request and its reply, both at once, and passes on each part as it arrives.
func forward(w http.ResponseWriter, req *http.Request, via http.RoundTripper, aim func(*http.Request), explain func(error) *failure) {
	// Otherwise net/http takes the request's body away from the transport as soon as the reply begins.
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/1 supports it
	defer req.Body.Close()
	(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // ReverseProxy drops parameters that it cannot parse
			aim(r.Out)
		},
		Transport: via, FlushInterval: -1, BufferPool: pool, ErrorLog: quiet,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { explain(err).write(w) },
	}).ServeHTTP(w, req)
}

var pool = buffers.New(32 << 10)
