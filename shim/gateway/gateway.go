// Package gateway is a sandbox's only way onto a network. One port on the sandbox's loopback is both an HTTP proxy for
// the grant's hosts and the base URL of those hosts and of grantd's broker. Programs that use no proxy reach it
// through its name server.
package gateway

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Address is where a sandbox finds its gateway. It is fixed because the environment is written before the namespace
// exists, and lies above the kernel's ephemeral ports.
const Address = "127.0.0.1:61080"

// These bound the descriptors and memory that a sandbox can make its node hold, and are well above what package
// managers and browsers use.
const (
	maxConnections = 512
	maxIdle        = 64 // connections to hosts, kept for the next plain request
	maxHeader      = 64 << 10
	headerTimeout  = time.Minute
	idleTimeout    = 90 * time.Second
)

// quiet drops net/http's complaints, with which a sandbox could fill the node's log.
var quiet = log.New(io.Discard, "", 0)

// Environment returns the variables that lead programs to the proxy. A grant with no hosts gets them too, so that a
// refusal explains itself and a later widening takes effect. An open network needs none.
func Environment(claims *grant.Claims) []string {
	if claims.Network == grant.OpenNetwork {
		return nil
	}
	var env []string
	for _, v := range [][2]string{
		{"http_proxy", "http://" + Address}, {"https_proxy", "http://" + Address}, {"all_proxy", "http://" + Address},
		{"no_proxy", "localhost,127.0.0.1,::1"},
	} {
		env = append(env, v[0]+"="+v[1], strings.ToUpper(v[0])+"="+v[1])
	}
	return env
}

// Options are what a gateway needs of its run.
type Options struct {
	Node conf.Node
	// Claims returns the grant now in force.
	Claims func() *grant.Claims
	Log    *audit.Log
	Client *api.RunClient
	// Stopped closes the gateway when it is closed.
	Stopped <-chan struct{}
}

// Gateway serves one run.
type Gateway struct {
	options Options
	// ctx ends when the gateway closes, and with it every connection.
	ctx   context.Context
	close context.CancelFunc

	netns       *os.File
	compiled    atomic.Pointer[compiled]
	dialer      *dialer
	names       *names
	connections *semaphore.Weighted
	// direct and chained carry plain requests, without and with the company proxy.
	direct  *http.Transport
	chained chain
	server  *http.Server
}

// New returns a gateway that does not listen yet. The caller must Close it.
func New(o Options) *Gateway {
	g := &Gateway{options: o, dialer: newDialer(o.Node), names: newNames(), connections: semaphore.NewWeighted(maxConnections)}
	g.ctx, g.close = context.WithCancel(context.Background())
	g.direct, g.chained = newTransport(g.dialer.direct), newChain(g.dialer)
	g.server = &http.Server{
		Handler:           http.HandlerFunc(g.route),
		BaseContext:       func(net.Listener) context.Context { return g.ctx },
		ConnContext:       noteInterception,
		MaxHeaderBytes:    maxHeader,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          quiet,
	}
	go func() {
		select {
		case <-o.Stopped:
			g.Close()
		case <-g.ctx.Done():
		}
	}()
	return g
}

// Listen serves Address in a network namespace, which the caller keeps open while the sandbox lives.
func (g *Gateway) Listen(netns *os.File) error {
	g.netns = netns
	listener, err := inside(netns, func() (*net.TCPListener, error) {
		return net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(Address)))
	})
	if err != nil {
		return fmt.Errorf("cannot open the gateway on the sandbox's loopback: %w", err)
	}
	go func() { _ = g.server.Serve(boundedListener{listener, g.ctx, g.connections, answerBusy}) }() // until Close
	return nil
}

// Close ends every request and tunnel. It may be repeated, and does nothing to a nil gateway.
func (g *Gateway) Close() {
	if g == nil {
		return
	}
	g.close()
	g.server.Close()
	g.direct.CloseIdleConnections()
	g.chained.CloseIdleConnections()
}

func (g *Gateway) route(w http.ResponseWriter, req *http.Request) {
	asProxyRequest(req)
	switch {
	case req.Method == http.MethodConnect:
		g.tunnel(w, req)
	case req.URL.Host != "":
		g.toHost(w, req, func(via http.RoundTripper) http.RoundTripper { return via })
	case isForBaseURL(req):
		g.fromBaseURL(w, req)
	default:
		g.toBroker(w, req)
	}
}
