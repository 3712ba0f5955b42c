package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
)

func TestProgramsThatUseNoProxy(t *testing.T) {
	f := start(t, conf.Node{}, "app.test:8001", "inside.test:8001", "GET http://other.test:8001/open/**")
	check(t, f.ServeNames())
	dialled := serve(t, 8001, echoRequest)
	serve(t, 8002, echoRequest)
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", nameServer+":53")
	}}
	client := &http.Client{Timeout: testTimeout, Transport: &http.Transport{DialContext: (&net.Dialer{Resolver: resolver}).DialContext, DisableKeepAlives: true}}
	for _, c := range [][2]string{
		{"http://App.test.:8001/a", "8001 /a"},
		{"http://app.test:8002/", "connection reset"},
		{"http://inside.test:8001/", "connection reset"},
		{"http://other.test:8001/open/b", "other.test:8001 /open/b"},
		{"http://other.test:8001/shut", "grantfs: cannot"},
		{"http://secret.refused.test.:8001/", "no such host"},
	} {
		var got []byte
		reply, err := client.Get(c[0])
		if err == nil {
			got, err = io.ReadAll(reply.Body)
			reply.Body.Close()
		}
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), c[1]) {
			t.Errorf("%s: got %s, want %s", c[0], got, c[1])
		}
	}
	// Some clients look a name up and then give the proxy the address.
	addrs, err := resolver.LookupHost(t.Context(), "app.test.")
	check(t, err)
	dial(t).expect(http.StatusOK, "app.test:8001 /c", "GET http://"+addrs[0]+":8001/c")

	same(t, "the server was dialled at", dialled(), "[127.0.0.2 127.0.0.2 127.0.0.2]")
	same(t, "the node looked up", f.lookedUp(), "[app.test inside.test other.test app.test]")
	same(t, "events", f.events(), "map[connected app.test:8001:2 connected inside.test:8001:1 refused GET http://other.test:8001/shut:1 "+
		"refused app.test:8002:1 refused inside.test:8001:1 refused secret.refused.test:1 requested GET http://other.test:8001/open/b:1]")
}
