package gateway

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/grant"
)

// intercept sends every connection to a placeholder address, on whatever port, to the gateway.
func (g *Gateway) intercept() error {
	listener, err := inside(g.netns, func() (*net.TCPListener, error) {
		return net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	})
	if err != nil {
		return err
	}
	err = errors.Join(addToLoopback(g.netns, placeholders), g.redirect(listener.Addr().(*net.TCPAddr).AddrPort().Port()))
	if err != nil {
		listener.Close()
		return fmt.Errorf("without a proxy it takes nf_tables with NAT in the node's kernel: %w", err)
	}
	go func() { _ = g.server.Serve(interceptor{boundedListener{listener, g.ctx, g.connections, reset}, g}) }() // until Close
	return nil
}

func (g *Gateway) redirect(port uint16) error {
	nft, err := nftables.New(nftables.WithNetNSFd(int(g.netns.Fd())))
	if err != nil {
		return err
	}
	table := nft.AddTable(&nftables.Table{Family: nftables.TableFamilyINet, Name: "grantfs"})
	chain := nft.AddChain(&nftables.Chain{
		Table: table, Name: "names", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityNATDest,
	})
	nft.FlushChain(chain)
	rule := append(sentTo(placeholders), meta(expr.MetaKeyL4PROTO, unix.IPPROTO_TCP)...)
	rule = append(rule, &expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)}, &expr.Redir{RegisterProtoMin: 1})
	nft.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: rule})
	return nft.Flush()
}

// reset ends a connection that carries no known protocol in the one way that its client cannot take for a reply.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // it is closed in any case
	conn.Close()
}

// originalHost returns where a redirected connection was going.
func originalHost(conn *net.TCPConn) (host grant.Host, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return host, err
	}
	var option *unix.IPv6Mreq // it has the size of a sockaddr_in, for which the library has no getsockopt
	closed := raw.Control(func(fd uintptr) { option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := cmp.Or(closed, err); err != nil {
		return host, err
	}
	sockaddr := option.Multiaddr
	return grant.Host{Name: netip.AddrFrom4([4]byte(sockaddr[4:8])).String(), Port: binary.BigEndian.Uint16(sockaddr[2:4])}, nil
}

// interceptor makes tunnels of redirected connections. It returns only those whose requests the gateway must read, because
// the grant allows some plain HTTP requests to their host and not all.
type interceptor struct {
	boundedListener
	gateway *Gateway
}

// interceptedConn is a connection that carries plain HTTP for a host.
type interceptedConn struct {
	net.Conn
	host grant.Host
}

func (l interceptor) Accept() (net.Conn, error) {
	g := l.gateway
	for {
		conn, err := l.accept()
		if err != nil {
			return nil, err
		}
		host, err := originalHost(conn.TCPConn)
		c, ungranted := g.grant()
		if err != nil || ungranted != nil {
			conn.Close()
			continue
		}
		host = g.names.named(host)
		if rule := c.rules.Check(grant.Connect, host.String(), false).Rule; rule.Kind == grant.NoTunnel && strings.HasPrefix(rule.Pattern, "http:") {
			return interceptedConn{conn, host}, nil
		}
		go func() {
			defer conn.Close()
			upstream, host, failed := g.open(&http.Request{Method: http.MethodConnect, URL: &url.URL{Host: host.String()}})
			if failed != nil {
				reset(conn.TCPConn)
				return
			}
			g.join(&prefixedConn{stream: conn}, upstream, host)
		}()
	}
}

type interceptedKey struct{}

// noteInterception is the server's ConnContext.
func noteInterception(ctx context.Context, conn net.Conn) context.Context {
	if intercepted, ok := conn.(interceptedConn); ok {
		return context.WithValue(ctx, interceptedKey{}, intercepted.host)
	}
	return ctx
}

// asProxyRequest gives a request on an intercepted connection the URL with which it would have been sent to a proxy.
func asProxyRequest(req *http.Request) {
	if host, ok := req.Context().Value(interceptedKey{}).(grant.Host); ok {
		req.URL.Scheme, req.URL.Host = "http", host.String()
	}
}
