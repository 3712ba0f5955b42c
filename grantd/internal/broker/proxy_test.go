package broker_test

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

var stars = strings.Repeat("*", len(value))

func TestInjection(t *testing.T) {
	t.Parallel()
	world := newWorld(t)
	for name, test := range map[string]func(*testing.T){
		"the request":     func(t *testing.T) { testRequest(world.in(t)) },
		"other places":    func(t *testing.T) { testOtherPlaces(world.in(t)) },
		"echoes":          func(t *testing.T) { testEchoes(world.in(t)) },
		"streams":         func(t *testing.T) { testStreams(world.in(t)) },
		"an early answer": func(t *testing.T) { testEarlyAnswer(world.in(t)) },
		"a user's choice": func(t *testing.T) { testUnvetted(world.in(t)) },
	} {
		t.Run(name, test)
	}
}

func testRequest(w *world) {
	seen := make(chan string, 1)
	server := w.upstream(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Header.Del("User-Agent")
		seen <- fmt.Sprintln(r.Method, r.Host, r.RequestURI, r.Header, string(body))
		out.WriteHeader(http.StatusTeapot)
	})
	host := server.Listener.Addr().String()
	// The node is remote, so that its own credential travels with the request.
	alice := w.Remote("alice")
	w.set(platform, "db", value, api.SecretUse{As: api.Injected, Upstream: server.URL + "/api/", Header: "x-token: a {} b"})
	start := api.StartRequest{ID: api.NewID(), Token: w.mint(alice, "", naming("db")), RunInfo: api.RunInfo{Kind: api.KindMount}}
	w.check(errOf(alice.StartRun(w.ctx, start)))
	run := alice.As(start.ID)
	for path, want := range map[string]string{"": "/api", "/": "/api/", "/a%2Fb/c%20d?q=%26&r=;": "/api/a%2Fb/c%20d?q=%26&r=;"} {
		w.want(w.send(run, "PATCH", "/secrets/db"+path, strings.NewReader("body"),
			"X-Token", "mine", "Authorization", "mine", "Cookie", "a=b", "Range", "bytes=0-3", "Accept-Encoding", "br",
			"Connection", "X-Token, X-Hop", "X-Hop", "1", "X-Forwarded-Host", "other.example", "X-Kept", "yes"), http.StatusTeapot, "")
		want = fmt.Sprintf("PATCH %s %s map[Accept-Encoding:[identity] Content-Length:[4] X-Kept:[yes] X-Token:[a %s b]] body\n", host, want, value)
		if got := <-seen; got != want {
			w.t.Errorf("the upstream got %s, want %s", got, want)
		}
	}
	w.want(w.send(run, "TRACE", "/secrets/db/", nil), 400, "TRACE")
	w.want(w.send(run, "GET", "/secrets/up/", nil), 403, "--secret up")
	w.want(w.send(run, "GET", "/nothing/x", nil), 404, "no service")
	server.Close()
	w.want(w.send(run, "GET", "/secrets/db/", nil), 503, "the call to "+host+" failed")
}

func testOtherPlaces(w *world) {
	var strays atomic.Int64
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	defer other.Close()
	server := w.upstream(func(out http.ResponseWriter, r *http.Request) {
		out.Header().Set("Location", r.URL.Query().Get("to"))
		out.WriteHeader(http.StatusFound)
	})
	run := w.Run(w.Mint(naming("up")))
	for to, want := range map[string]string{
		other.URL + "/api/x":       other.URL + "/api/x",
		server.URL + "/api/x?y=1":  "/secrets/up/x?y=1",
		"next":                     "/secrets/up/next",
		"/api2":                    server.URL + "/api2",
		"/api/../admin":            server.URL + "/admin",
		"/models/x":                server.URL + "/models/x",
		other.URL + "/?k=" + value: other.URL + "/?k=" + stars,
	} {
		w.want(w.send(run, "GET", "/secrets/up/go?to="+url.QueryEscape(to), nil), http.StatusFound, "Location: "+want+"\r\n")
	}
	host := other.Listener.Addr().String()
	for _, path := range []string{"/../x", "/%2e%2E/x", "/..%2Fx", "/%252e%252e/x", "/..;/x", "/..%5Cx", "/..%00/x", "/a/./b", "//" + host} {
		w.want(w.send(run, "GET", "/secrets/up"+path, nil), 400, "segment")
	}
	w.want(w.send(run, "GET", "/secrets/up@"+host+"/", nil), 400, "a secret's name")
	w.want(w.send(run, "GET", "/secrets/up/@"+host, nil, "Host", host), http.StatusFound, "")
	if n := strays.Load(); n > 0 {
		w.t.Errorf("another host got %d requests", n)
	}
	w.wantUses(run, map[string]int64{"secret up: added to a request for " + server.Listener.Addr().String() + ", from platform": 8})
}

func testEchoes(w *world) {
	quoted, err := json.Marshal(value)
	w.check(err)
	w.upstream(func(out http.ResponseWriter, r *http.Request) {
		h, control := out.Header(), http.NewResponseController(out)
		switch strings.TrimPrefix(r.URL.Path, "/api/") {
		case "plain":
			h.Set("X-Echo", r.Header.Get("Authorization"))
			h.Set("Set-Cookie", "session=VALUE")
			out.WriteHeader(http.StatusEarlyHints)
			fmt.Fprint(out, "<", value, ">", string(quoted), url.QueryEscape(value), html.EscapeString(value))
		case "bytes":
			for _, c := range []byte("<" + value + ">") {
				fmt.Fprintf(out, "%c", c)
				_ = control.Flush()
			}
			h.Set(http.TrailerPrefix+"X-Echo", value)
		case "gzip":
			h["Content-Encoding"] = r.URL.Query()["as"]
			z := gzip.NewWriter(out)
			fmt.Fprint(z, "<", value, ">")
			_ = z.Close()
		case "raw":
			conn, _, _ := control.Hijack()
			fmt.Fprint(conn, r.URL.Query().Get("start"), value, "\r\n\r\n")
			_ = conn.Close()
		}
	})
	run := w.Run(w.Mint(naming("up")))
	for _, path := range []string{"plain", "bytes", "gzip?as=gzip"} {
		w.want(w.send(run, "GET", "/secrets/up/"+path, nil, "Accept-Encoding", "gzip"), 200, "<"+stars+">")
	}
	w.want(w.send(run, "HEAD", "/secrets/up/gzip?as=gzip", nil), 200, "")
	for _, query := range []string{"as=br", "as=gzip&as=gzip"} {
		w.want(w.send(run, "GET", "/secrets/up/gzip?"+query, nil), 503, "not to compress")
	}
	w.want(w.send(run, "GET", "/secrets/up/raw", nil), 503, "malformed")
	upgrade := url.QueryEscape("HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n")
	w.want(w.send(run, "GET", "/secrets/up/raw?start="+upgrade, nil), 503, "another protocol")
}

// testStreams has each side wait for the other's last part, so that it hangs if anything buffers.
func testStreams(w *world) {
	ended := make(chan struct{}, 2)
	w.upstream(func(out http.ResponseWriter, r *http.Request) {
		defer func() { ended <- struct{}{} }()
		control := http.NewResponseController(out)
		_, _ = control.EnableFullDuplex(), control.Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); _ = control.Flush() {
			if lines.Text() == "fail" {
				_ = control.SetReadDeadline(time.Now())
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(out, lines.Text())
		}
	})
	token := w.Mint(naming("up"))
	claims, err := grant.Parse(token)
	w.check(err)
	run := w.Run(token)
	for _, end := range []func(io.Writer){
		func(in io.Writer) { fmt.Fprintln(in, "fail") },
		func(io.Writer) { w.check(errOf(w.Client.Revoke(w.ctx, claims.ID))) },
	} {
		body, in := io.Pipe()
		resp := w.send(run, "POST", "/secrets/up/", body)
		for _, part := range []string{"one", "two"} {
			fmt.Fprintln(in, part)
			w.check(errOf(io.ReadFull(resp.Body, make([]byte, len(part)))))
		}
		end(in)
		if rest, err := io.ReadAll(resp.Body); err == nil {
			w.t.Errorf("a broken stream ended as if whole, with %q", rest)
		}
		<-ended
		w.check(in.Close())
	}
	w.want(w.send(run, "GET", "/secrets/up/", nil), 403, "revoked")
}

// A refusal arrives though the body never ends, and its connection is not used again.
func testEarlyAnswer(w *world) {
	body, in := io.Pipe()
	defer in.Close()
	resp := w.send(w.Run(w.Mint(naming())), "POST", "/secrets/up/", body)
	w.want(resp, 403, "--secret up")
	if !resp.Close {
		w.t.Error("the connection stays open with a body unread")
	}
}

func testUnvetted(w *world) {
	bob := w.Remote("bob")
	w.check(w.trySet(bob, api.Owner{}, "mine", value, api.SecretUse{As: api.Injected, Upstream: "http://127.0.0.1:9"}))
	scope := naming("mine")
	w.want(w.send(w.Run(w.mint(bob, "", scope)), "GET", "/secrets/mine/", nil), 403, "--egress 127.0.0.1:9")
	scope.Egress = []string{"127.0.0.1:9"}
	w.want(w.send(w.Run(w.mint(bob, "", scope)), "GET", "/secrets/mine/", nil), 403, "a loopback address")
}

// BenchmarkInjection times a small request through grantd and straight to the upstream, by turns, and reports the
// difference of the medians.
func BenchmarkInjection(b *testing.B) {
	w := newWorld(b)
	server := w.upstream(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "{}") })
	run := w.Run(w.Mint(naming("up")))
	timed := func(via http.RoundTripper) time.Duration {
		req, err := http.NewRequestWithContext(w.ctx, http.MethodGet, server.URL+"/secrets/up/x", nil)
		w.check(err)
		start := time.Now()
		resp, err := via.RoundTrip(req)
		w.check(err)
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil || resp.StatusCode != http.StatusOK {
			b.Fatal(resp.Status, err)
		}
		return time.Since(start)
	}
	var direct, brokered []time.Duration
	for b.Loop() {
		direct, brokered = append(direct, timed(server.Client().Transport)), append(brokered, timed(run.Broker()))
	}
	slices.Sort(direct)
	slices.Sort(brokered)
	b.ReportMetric(float64((brokered[b.N/2] - direct[b.N/2]).Microseconds()), "added-µs")
}
