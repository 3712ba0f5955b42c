package gateway

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
)

func TestCompanyProxy(t *testing.T) {
	file := filepath.Join(t.TempDir(), "login")
	check(t, os.WriteFile(file, []byte("me:p@ss\n"), 0o600))
	f := start(t, conf.Node{EgressProxy: "http://" + shut + ":3128", EgressProxyCredentialFile: file, EgressNoProxy: []string{"other.test"}}, "*.test", shut)
	const credential = "Basic bWU6cEBzcw=="
	serve(t, 80, echoRequest)
	var tunnelled atomic.Bool
	dialled := serve(t, 3128, func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.Header.Get("Proxy-Authorization") != credential || req.Host == "banned.test:443":
			w.WriteHeader(http.StatusProxyAuthRequired)
		case req.URL.Path == "/broken":
			http.Error(w, "<"+url.QueryEscape(credential)+">", http.StatusBadGateway)
		case req.Method == http.MethodConnect:
			tunnelled.Store(req.Host == "secure.test:443")
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\ngreetings from ", req.Host)
		default:
			fmt.Fprint(w, "proxied ", req.RequestURI)
		}
	})

	dial(t).expect(403, "--egress app.example", "CONNECT app.example:443")
	dial(t).expect(403, "in its configuration", "CONNECT inside.test:443")
	dial(t).expect(403, "in its configuration", "GET http://inside.test/")
	dial(t).expect(403, "in its configuration", "GET http://"+shut+"/")
	dial(t).expect(400, "CONNECT", "TRACE http://app.test/")
	dial(t).expect(200, "other.test /", "GET http://other.test/")
	same(t, "the proxy was dialled", dialled(), "[]")
	same(t, "lookups", f.lookedUp(), "[inside.test inside.test other.test]")

	dial(t).expect(200, "proxied http://app.test/a", "GET http://APP.test./a", "Proxy-Authorization: Basic mine")
	dial(t).expect(502, "egress_proxy: it answered 407 Proxy Authentication Required", "CONNECT banned.test:443")
	greeting, err := io.ReadAll(tunnelTo(t, "Unknown.test:443").r)
	check(t, err)
	same(t, "the tunnel", string(greeting), "greetings from unknown.test:443")

	dial(t).expect(502, "<Basic+****************>", "GET http://app.test/broken")
	dial(t).expect(502, "", "GET https://secure.test/") // the greeting is not TLS
	if !tunnelled.Load() {
		t.Error("the proxy got no login for an https URL")
	}

	check(t, os.WriteFile(file, []byte("only-a-password"), 0o600))
	dial(t).expect(502, "it must be one line, USER:PASSWORD", "CONNECT app.test:443")
	dial(t).expect(502, "it must be one line, USER:PASSWORD", "GET http://app.test/")
}

// No other test verifies a certificate, which matters because the system's authorities are read only once.
func TestCompanyProxyOverTLS(t *testing.T) {
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\nproxied ", req.RequestURI)
	}))
	defer proxy.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", authority)
	start(t, conf.Node{EgressProxy: conf.Proxy(proxy.URL)}, "app.test")
	dial(t).expect(200, "proxied http://app.test/", "GET http://app.test/")
	dial(t).expect(200, "proxied app.test:443", "CONNECT app.test:443")
}
