package gateway

import (
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
)

// grantdAt answers in grantd's place, and returns the configuration of a node that calls it.
func grantdAt(t testing.TB, handler http.HandlerFunc) conf.Node {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	check(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return conf.Node{Grantd: socket}
}

func TestOnlyTheBrokerIsForwarded(t *testing.T) {
	start(t, grantdAt(t, echoRequest))
	c := dial(t)
	for _, path := range []string{"/models/openai/v1/models", "/source/a/b.git/info/refs?service=git-upload-pack", "/secrets/X/https%3A%2F%2Fa"} {
		c.expect(200, "grantd /v1/runs/r1/broker"+path, "POST "+path, "Authorization: Bearer placeholder")
		c.expect(200, "grantd /v1/runs/r1/broker"+path, "POST http://"+Address+path)
	}
	for _, path := range []string{
		"/", "/v1/grants", "/modelsx", "/models%2Fx", "/models/../../finish", "/models/%2e%2e/%2E./finish", "/models/..%2F..%2Ffinish",
		"/models/./x", "/models//x", "//models/x", "/source/..",
	} {
		c.expect(404, "a base URL from the environment", "POST "+path)
	}
}
