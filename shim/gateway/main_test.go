package gateway

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

// The tests run in a network namespace with only loopback, so every address is theirs or leads nowhere.
func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

const (
	// opened is the one address that a test's node opens, and shut another on which its servers listen too.
	opened, shut = "127.0.0.2", "127.0.0.3"
	testTimeout  = time.Minute
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ip(t testing.TB, args string) {
	t.Helper()
	if out, err := exec.Command("ip", strings.Fields(args)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v: %s", args, err, out)
	}
}

// fixture is a gateway with a name server of its own.
type fixture struct {
	testing.TB
	*Gateway
	claims  atomic.Pointer[grant.Claims]
	stopped chan struct{}

	mu sync.Mutex
	// answers lists what successive lookups of a name get. The last one repeats.
	answers map[string][]string
	lookups []string
}

func start(t testing.TB, node conf.Node, egress ...string) *fixture {
	f := &fixture{TB: t, stopped: make(chan struct{})}
	f.answers = map[string][]string{"app.test": {opened}, "other.test": {opened}, "inside.test": {shut}}
	f.allow(egress...)
	log, err := audit.Open(filepath.Join(t.TempDir(), "events"))
	check(t, err)
	t.Cleanup(func() { log.Close() })
	if node.Grantd == "" {
		node.Grantd = filepath.Join(t.TempDir(), "absent")
	}
	client, err := node.Dial()
	check(t, err)
	node.EgressAddresses = []netip.Prefix{netip.MustParsePrefix(opened + "/32")}
	f.Gateway = New(Options{Node: node, Claims: f.claims.Load, Log: log, Client: client.As("r1"), Stopped: f.stopped})
	f.dialer.resolver = f.serveNames()
	netns, err := os.Open(threadNetwork)
	check(t, err)
	t.Cleanup(func() {
		f.Close()
		netns.Close()
	})
	check(t, f.Listen(netns))
	return f
}

func (f *fixture) allow(egress ...string) {
	f.claims.Store(&grant.Claims{Egress: egress, MayAsk: true})
}

func (f *fixture) serveNames() *net.Resolver {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(f, err)
	f.Cleanup(func() { conn.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Authoritative = true, true
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				for addr := range strings.FieldsSeq(f.answer(strings.TrimSuffix(q.Name.String(), "."))) {
					m.Answers = append(m.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class},
						Body:   &dnsmessage.AResource{A: netip.MustParseAddr(addr).As4()},
					})
				}
			}
			reply, _ := m.Pack()
			_, _ = conn.WriteTo(reply, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", conn.LocalAddr().String())
	}}
}

func (f *fixture) answer(name string) (addrs string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lookups = append(f.lookups, name)
	if list := f.answers[name]; len(list) > 0 {
		addrs, f.answers[name] = list[0], list[min(1, len(list)-1):]
	}
	return addrs
}

func (f *fixture) resolve(name string, answers ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answers[name] = answers
}

func (f *fixture) lookedUp() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.lookups)
}

// serve answers on a port of every address, and returns a function that lists the addresses at which it was dialled.
func serve(t testing.TB, port int, handler http.HandlerFunc) (dialled func() []string) {
	listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
	check(t, err)
	var mu sync.Mutex
	var addrs []string
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			mu.Lock()
			defer mu.Unlock()
			addrs = append(addrs, conn.LocalAddr().(*net.TCPAddr).IP.String())
		}
	}
	server.Start()
	t.Cleanup(server.Close)
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(addrs)
	}
}

func echoRequest(w http.ResponseWriter, req *http.Request) {
	fmt.Fprint(w, req.Host, " ", req.RequestURI, " ", req.Header.Get("Authorization"), req.Header.Get("Proxy-Authorization"))
}

// client is a connection to the gateway.
type client struct {
	t testing.TB
	*net.TCPConn
	r *bufio.Reader
}

func dial(t testing.TB) *client {
	conn, err := net.Dial("tcp", Address)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return &client{t, conn.(*net.TCPConn), bufio.NewReader(conn)}
}

// send writes a request as it is given, and reads the head of the reply.
func (c *client) send(line string, headers ...string) *http.Response {
	c.t.Helper()
	// A gateway that is full may have answered and closed already.
	_, _ = fmt.Fprintf(c, "%s HTTP/1.1\r\n%s\r\n\r\n", line, strings.Join(append(headers, "Host: other.test"), "\r\n"))
	reply, err := http.ReadResponse(c.r, nil)
	check(c.t, err)
	return reply
}

// expect sends a request and checks the reply's status and how its body ends.
func (c *client) expect(status int, end, line string, headers ...string) *http.Response {
	c.t.Helper()
	reply := c.send(line, headers...)
	body, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != status || !strings.HasSuffix(strings.TrimSpace(string(body)), end) {
		c.t.Errorf("%q: got %d %q, %v; want %d …%q", line, reply.StatusCode, body, err, status, end)
	}
	return reply
}

func tunnelTo(t testing.TB, host string) *client {
	t.Helper()
	c := dial(t)
	if reply := c.send("CONNECT " + host); reply.StatusCode != http.StatusOK {
		t.Fatalf("CONNECT %s: %s", host, reply.Status)
	}
	return c
}

// events ships the log, and counts the occurrences of each kind of event for each host.
func (f *fixture) events() map[string]int64 {
	check(f, f.options.Log.AppendCounts())
	socket := filepath.Join(f.TempDir(), "events")
	listener, err := net.Listen("unix", socket)
	check(f, err)
	shipped := make(chan []receipt.Event, 1)
	receiver := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var events []receipt.Event
		_ = json.NewDecoder(r.Body).Decode(&events) // the caller misses them
		shipped <- events
		fmt.Fprint(w, "{}")
	})}}
	receiver.Start()
	defer receiver.Close()
	client, err := api.New(socket)
	check(f, err)
	check(f, f.options.Log.Ship(f.Context(), client.As("run")))
	close(shipped)
	counts := map[string]int64{}
	for _, e := range <-shipped {
		counts[string(e.Kind)+" "+e.Target] += 1 + e.Repeats
	}
	return counts
}

func same[T any](t testing.TB, what string, got T, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("%s: got %v, want %s", what, got, want)
	}
}
