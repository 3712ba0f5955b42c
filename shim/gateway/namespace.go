package gateway

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/address"
)

// threadNetwork is the calling thread's network namespace. /proc/self would be the main thread's, which may be in a
// sandbox's namespace at that moment.
const threadNetwork = "/proc/thread-self/ns/net"

// inside makes a socket in a network namespace, where it then stays. open must not use another goroutine.
func inside[Socket any](netns *os.File, open func() (Socket, error)) (socket Socket, err error) {
	var visit sync.WaitGroup
	visit.Go(func() {
		runtime.LockOSThread()
		var home *os.File
		home, err = os.Open(threadNetwork)
		if err != nil {
			return
		}
		defer home.Close()
		err = enter(netns)
		if err != nil {
			return
		}
		socket, err = open()
		// A thread that cannot return stays locked, and so ends with this goroutine.
		if enter(home) == nil {
			runtime.UnlockOSThread()
		}
	})
	visit.Wait()
	return socket, err
}

// ListenIn listens at a TCP address in a network namespace.
func ListenIn(netns *os.File, address string) (net.Listener, error) {
	return inside(netns, func() (net.Listener, error) { return net.Listen("tcp", address) })
}

// enter moves the calling thread. Control keeps a concurrent Close from giving the descriptor to something else.
func enter(netns *os.File) error {
	raw, err := netns.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(closed, err)
}

// loopback has the addresses of the hosts in no_proxy.
var loopback = map[string][]string{"localhost": {"127.0.0.1", "::1"}, "127.0.0.1": {"127.0.0.1"}, "::1": {"::1"}}

// ownServer connects to the sandbox's own server at a URL, or returns nil if it has none there. That needs no egress
// rule, and serves the clients that ignore no_proxy, such as BusyBox's wget.
func (g *Gateway) ownServer(u *url.URL) *prefixedConn {
	if conn := g.dialInside(g.ctx, u.Hostname(), address.Port(u)); conn != nil {
		return &prefixedConn{stream: conn}
	}
	return nil
}

// dialInside connects to a port on the sandbox's loopback, or returns nil.
func (g *Gateway) dialInside(ctx context.Context, host, port string) *net.TCPConn {
	for _, addr := range loopback[host] {
		conn, err := inside(g.netns, func() (net.Conn, error) {
			// Given one address, a Dialer makes its socket on the calling goroutine.
			return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(addr, port))
		})
		if err == nil {
			return conn.(*net.TCPConn)
		}
	}
	return nil
}
