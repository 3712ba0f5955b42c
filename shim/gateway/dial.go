package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/grantd/conf"
)

const (
	// dialTimeout is that of Go's default HTTP transport.
	dialTimeout = 30 * time.Second
	// screenTimeout is short because a node behind a company proxy may get no answer for outside names.
	screenTimeout = 2 * time.Second
)

// dialer reaches hosts from the node's network. Its callers have checked the host against the grant.
type dialer struct {
	open     []netip.Prefix
	resolver *net.Resolver
	// pending bounds the dials under way, which http.Transport lets outlive their requests.
	pending *semaphore.Weighted
	// proxy is the company proxy, and chains tells whether a host is reached through it.
	proxy          *url.URL
	chains         func(hostPort string) bool
	credentialFile string
}

func newDialer(node conf.Node) *dialer {
	proxy, _ := url.Parse(string(node.EgressProxy)) // checked when the configuration was read
	choose := (&httpproxy.Config{HTTPProxy: proxy.String(), NoProxy: strings.Join(node.EgressNoProxy, ",")}).ProxyFunc()
	return &dialer{
		open: node.EgressAddresses, resolver: net.DefaultResolver, pending: semaphore.NewWeighted(maxConnections), proxy: proxy,
		credentialFile: node.EgressProxyCredentialFile,
		chains: func(hostPort string) bool {
			chosen, _ := choose(&url.URL{Scheme: "http", Host: hostPort}) // fails only under CGI
			return chosen != nil
		},
	}
}

func (d *dialer) dial(ctx context.Context, hostPort string, control func(_, _ string, _ syscall.RawConn) error) (net.Conn, error) {
	if !d.pending.TryAcquire(1) {
		return nil, errBusy
	}
	defer d.pending.Release(1)
	return (&net.Dialer{Timeout: dialTimeout, Resolver: d.resolver, Control: control}).DialContext(ctx, "tcp", hostPort)
}

// direct connects to one of the addresses of a host that pass the address rules.
func (d *dialer) direct(ctx context.Context, _, hostPort string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	return d.dial(ctx, net.JoinHostPort(rooted(host), port), address.Control(d.open))
}

// rooted adds a final dot, so that the node's search domains cannot turn a granted name into another. A single-label
// name needs the search domains, and gets no dot.
func rooted(host string) string {
	if _, err := netip.ParseAddr(host); err != nil && strings.Contains(host, ".") {
		return host + "."
	}
	return host
}

// toProxy connects to the company proxy, whose address is the operator's choice.
func (d *dialer) toProxy(ctx context.Context, _, _ string) (net.Conn, error) {
	return d.dial(ctx, address.HostPort(d.proxy), nil)
}

// screen applies the address rules to a host that the company proxy will dial, if the node can resolve it.
func (d *dialer) screen(ctx context.Context, host string) error {
	ctx, cancel := context.WithTimeout(ctx, screenTimeout)
	defer cancel()
	addrs, _ := d.resolver.LookupNetIP(ctx, "ip", rooted(host))
	for _, addr := range addrs {
		if err := address.Check(addr, d.open); err != nil {
			return err
		}
	}
	return nil
}

// tunnel connects to a destination, by way of the company proxy if it has one.
func (d *dialer) tunnel(ctx context.Context, to destination) (*prefixedConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	hostPort := to.host.String()
	if !to.chained {
		conn, err := d.direct(ctx, "tcp", hostPort)
		if err != nil {
			return nil, err
		}
		return &prefixedConn{stream: conn.(stream)}, nil
	}
	login, err := d.login()
	if err != nil {
		return nil, err
	}
	conn, err := d.toProxy(ctx, "tcp", hostPort)
	if err != nil {
		return nil, err
	}
	if d.proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: d.proxy.Hostname(), MinVersion: tls.VersionTLS12})
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	early, err := connect(conn, login, hostPort)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the node's egress_proxy: %w", login.conceal(err))
	}
	return &prefixedConn{conn.(stream), early}, nil
}

// connect asks a proxy for a tunnel, and returns what it has read of the tunnel's first bytes.
func connect(conn net.Conn, login login, hostPort string) (early []byte, err error) {
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: hostPort}, Host: hostPort, Header: http.Header{}}
	login.addTo(req.Header)
	if err := req.Write(conn); err != nil {
		return nil, err
	}
	r := bufio.NewReader(io.LimitReader(conn, maxHeader))
	reply, err := http.ReadResponse(r, req)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	return r.Peek(r.Buffered())
}
