package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// threadNetwork is the calling thread's network namespace. /proc/self would be the main thread's, which may be visiting
// a sandbox.
const threadNetwork = "/proc/thread-self/ns/net"

// listenIn listens on Address in a network namespace. A socket stays in the namespace in which it was made.
func listenIn(netns *os.File) (listener *net.TCPListener, err error) {
	var visit sync.WaitGroup
	visit.Go(func() {
		runtime.LockOSThread()
		var home *os.File
		if home, err = os.Open(threadNetwork); err != nil {
			return
		}
		defer home.Close()
		if err = unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET); err != nil {
			return
		}
		listener, err = net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(Address)))
		// A thread that cannot return stays locked, and so ends with this goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	})
	visit.Wait()
	return listener, err
}

// boundedListener turns away connections beyond maxConnections, and closes all when ctx ends. Unlike http.Server, it
// keeps track of those that have become tunnels.
type boundedListener struct {
	*net.TCPListener
	ctx   context.Context
	slots *semaphore.Weighted
}

func (l boundedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if !l.slots.TryAcquire(1) {
			errBusy.writeRaw(conn) // fits in the socket's buffer, so it does not block
			conn.Close()
			continue
		}
		stop := context.AfterFunc(l.ctx, func() { conn.Close() })
		return &boundedConn{conn, sync.OnceFunc(func() {
			stop()
			l.slots.Release(1)
		})}, nil
	}
}

var errBusy = &failure{
	status:  http.StatusServiceUnavailable,
	message: fmt.Sprintf("the sandbox has %d connections through the gateway, which is the limit", maxConnections),
	hint:    "close some, or make fewer requests at once",
}

type boundedConn struct {
	*net.TCPConn
	release func()
}

func (c *boundedConn) Close() error {
	c.release()
	return c.TCPConn.Close()
}
