package gateway

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
)

func TestRequestsByMethodAndPath(t *testing.T) {
	f := start(t, conf.Node{}, "GET,POST http://app.test/v1/**")
	dialled := serve(t, 80, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		fmt.Fprint(w, req.Host, " ", req.RequestURI, " ", slices.Sorted(maps.Keys(req.Header)), req.Trailer)
	})
	ways := []string{"http://app.test", "/http/app.test"}
	for _, way := range ways {
		dial(t).expect(403, "grantfs ask --egress 'DELETE http://app.test/v1/a'", "DELETE "+way+"/v1/a?key=1")
		dial(t).expect(403, "grantfs ask --egress 'GET http://app.test/'", "GET "+way)
		for _, path := range []string{"/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin", "//v1/a", `/v1/..\admin`, "/v1/..;/admin"} {
			dial(t).expect(403, "%2E or %25", "GET "+way+path)
		}
		dial(t).expect(403, "without it", "POST "+way+"/v1/a", "X-HTTP-Method-Override: DELETE")
		dial(t).expect(403, "without it", "POST "+way+"/v1/a?_method=DELETE")
	}
	dial(t).expect(403, "--egress other.test", "GET /http/app.test@other.test/v1/a")
	dial(t).expect(400, "", "GET /https/a%zz/")
	dial(t).expect(400, "", "GET /https//v1/a")
	const way = "send them to http://" + Address + "/http/app.test/PATH"
	if reply := dial(t).expect(403, "", "CONNECT app.test:80"); !strings.Contains(reply.Status, way) || !strings.HasSuffix(f.options.Log.Refusals()[0].Reason, way) {
		t.Errorf("the refusal of a tunnel is %q, recorded as %q", reply.Status, f.options.Log.Refusals()[0].Reason)
	}
	same(t, "lookups", f.lookedUp(), "[]")
	same(t, "dialled", dialled(), "[]")

	for _, way := range ways {
		// The test's client always says Host: other.test.
		dial(t).expect(200, "app.test /v1/a%20b?key=1 [Accept] map[]", "GET "+way+"/v1/a%20b?key=1",
			"Accept: */*", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: x", "X-Original-URL: /admin")
		c := dial(t)
		fmt.Fprint(c, "POST "+way+"/v1/a HTTP/1.1\r\nHost: app.test\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n",
			"Trailer: X-Http-Method\r\n\r\n1\r\nx\r\n0\r\nX-Http-Method: DELETE\r\n\r\n")
		if reply, _ := io.ReadAll(c.r); !bytes.HasSuffix(reply, []byte("/v1/a [] map[]")) {
			t.Errorf("with a trailer: %q", reply)
		}
	}
	events := f.events()
	same(t, "requests", events["requested GET http://app.test/v1/a%20b"], "2")
	same(t, "refusals", events["refused DELETE http://app.test/v1/a"], "2")
	same(t, "connections", events["connected app.test:80"], "0")
}

func TestABaseURLKeepsHostsApart(t *testing.T) {
	start(t, conf.Node{}, "app.test")
	serve(t, 80, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Set-Cookie", "session=1")
		w.Header().Set("Location", req.URL.RawQuery)
		w.WriteHeader(http.StatusFound)
	})
	const base = "http://" + Address + "/http/app.test"
	for location, want := range map[string]string{
		"/b?c": base + "/b?c", "http://APP.test:80/b": base + "/b", "../../other.test/b": base + "/other.test/b",
		"//other.test/b": "http://other.test/b", "https://app.test/b": "https://app.test/b",
		"/%2e%2e/other.test/b": "http://app.test:80/%2e%2e/other.test/b",
	} {
		reply := dial(t).expect(302, "", "GET /http/app.test/a?"+location)
		same(t, location, reply.Header.Get("Location")+reply.Header.Get("Set-Cookie"), want)
	}
}

// helloFor returns the first record that a TLS client sends.
func helloFor(t *testing.T, name string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	hello := make([]byte, maxHeader)
	n, err := far.Read(hello)
	check(t, err)
	return hello[:n]
}

// split returns a record's content in records of three bytes.
func split(record []byte) (records []byte) {
	for part := range slices.Chunk(record[recordHeader:], 3) {
		records = slices.Concat(records, record[:3], []byte{0, byte(len(part))}, part)
	}
	return records
}

func TestATunnelsServerNameIsAGrantedHost(t *testing.T) {
	f := start(t, conf.Node{}, "app.test", "app.test:7", "also.test", opened, "GET https://part.test/**")
	const greeting = "the server speaks first\n"
	arrived := make(chan []byte)
	for _, port := range []string{":443", ":7"} {
		listener, err := net.Listen("tcp", opened+port)
		check(t, err)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				fmt.Fprint(conn, greeting)
				all, _ := io.ReadAll(conn)
				conn.Close()
				arrived <- all
			}
		}()
	}
	own, other := helloFor(t, "APP.test"), helloFor(t, "other.test")
	for _, c := range []struct {
		name, host string
		sent       []byte
		passes     bool
	}{
		{"its own name", "app.test:443", append(own, "and more"...), true},
		{"its own name, split", "app.test:443", split(own), true},
		{"another granted name", "app.test:443", helloFor(t, "also.test"), true},
		{"no name for an address", opened + ":443", helloFor(t, ""), true},
		{"no name on another port", "app.test:7", helloFor(t, ""), true},
		{"ssh", "app.test:443", []byte("SSH-2.0-x\r\n"), true},
		{"a MySQL packet of 278 bytes", "app.test:7", []byte{22, 1, 0, 1, 0x8d, 0xa6, 0xff}, true},
		{"a MongoDB message of 790 bytes", "app.test:7", []byte{22, 3, 0, 0, 5, 0, 0, 0}, true},
		{"one byte", "app.test:7", []byte{22}, true},
		{"nothing", "app.test:7", nil, true},
		{"another name", "app.test:443", other, false},
		{"another name on another port", "app.test:7", other, false},
		{"another name for an address", opened + ":443", other, false},
		{"another name, split", "app.test:443", split(other), false},
		{"another name after a warning", "app.test:443", append([]byte{21, 3, 1, 0, 2, 1, 90}, other...), false},
		{"another name after an empty record", "app.test:443", append([]byte{22, 3, 1, 0, 0}, other...), false},
		{"another name in an odd version", "app.test:443", append([]byte{22, 4}, other[2:]...), false},
		{"a name with only certain requests", "app.test:443", helloFor(t, "part.test"), false},
		{"no name", "app.test:443", helloFor(t, ""), false},
		{"half a hello", "app.test:443", own[:100], false},
	} {
		client := tunnelTo(t, c.host)
		line, err := client.r.ReadString('\n')
		check(t, err)
		same(t, c.name, line, greeting)
		_, err = client.Write(c.sent)
		check(t, err)
		if err := client.CloseWrite(); c.passes { // a refusal may already have reset the connection
			check(t, err)
		}
		reply, _ := io.ReadAll(client.r)
		got := <-arrived
		if c.passes && (!bytes.Equal(got, c.sent) || len(reply) > 0) || !c.passes && (len(got) > 0 || !bytes.Equal(reply, accessDenied)) {
			t.Errorf("%s: the server got %d of %d bytes, and the client %q", c.name, len(got), len(c.sent), reply)
		}
	}
	events := f.events()
	same(t, "the other granted name", events["connected also.test:443"], "1")
	same(t, "refusals on port 7", events["refused other.test:7"], "1")
}
