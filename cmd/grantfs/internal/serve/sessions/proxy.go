package sessions

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

// credentialHeaders could hold a caller's credential, which no sandbox may see.
var credentialHeaders = []string{"X-Access-Token", "X-Api-Key", "Cookie", "E2b-Traffic-Access-Token"}

// ServeEnvd passes a call of envd's protocol, with a path such as /files, to a session, which it resumes if need be.
func (c *Caller) ServeEnvd(w http.ResponseWriter, r *http.Request, ref string) {
	c.forward(w, r, ref, control.EnvdPath, func(err error) { envd.WriteError(w, r, err) })
}

// ServeControl is ServeEnvd for a path of the control endpoint.
func (c *Caller) ServeControl(w http.ResponseWriter, r *http.Request, ref string) {
	c.forward(w, r, ref, "", func(err error) { control.Fail(w, err) })
}

func (c *Caller) forward(w http.ResponseWriter, r *http.Request, ref, prefix string, fail func(error)) {
	shim, err := c.Enter(r.Context(), ref)
	if err != nil {
		fail(err)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	proxy := &httputil.ReverseProxy{
		Transport: shim.Transport, FlushInterval: -1, BufferPool: envd.Buffers, ErrorLog: log.New(io.Discard, "", 0),
		ModifyResponse: control.EndRequestFirst(r),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL = &url.URL{Scheme: "http", Host: strings.TrimPrefix(shim.URL, "http://"), Path: prefix + r.In.URL.Path, RawQuery: r.In.URL.RawQuery}
			r.Out.Host = ""
			for _, name := range credentialHeaders {
				r.Out.Header.Del(name)
			}
			// The SDKs name a user with Basic.
			if _, _, basic := r.In.BasicAuth(); !basic {
				r.Out.Header.Del("Authorization")
			}
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			fail(api.Errorf(api.CodeUnavailable, "cannot reach the sandbox: %v", err))
		},
	}
	proxy.ServeHTTP(w, r)
}
