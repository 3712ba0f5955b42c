package gateway

import (
	"context"
	"net"
	"net/http"
	"sync"

	"golang.org/x/sync/semaphore"
)

// boundedListener turns away connections beyond maxConnections, and closes all when ctx ends. Unlike http.Server, it
// keeps track of those that have become tunnels.
type boundedListener struct {
	*net.TCPListener
	ctx   context.Context
	slots *semaphore.Weighted
	// turnAway closes a connection for which there is no slot.
	turnAway func(*net.TCPConn)
}

func (l boundedListener) Accept() (net.Conn, error) {
	conn, err := l.accept()
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (l boundedListener) accept() (*boundedConn, error) {
	for {
		conn, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if !l.slots.TryAcquire(1) {
			l.turnAway(conn)
			continue
		}
		stop := context.AfterFunc(l.ctx, func() { conn.Close() })
		return &boundedConn{conn, sync.OnceFunc(func() {
			stop()
			l.slots.Release(1)
		})}, nil
	}
}

var errBusy = failf(http.StatusServiceUnavailable, "close some, or make fewer requests at once",
	"the sandbox has %d connections through the gateway, which is the limit", maxConnections)

func answerBusy(conn *net.TCPConn) {
	errBusy.writeRaw(conn) // fits in the socket's buffer, so it does not block
	conn.Close()
}

type boundedConn struct {
	*net.TCPConn
	release func()
}

func (c *boundedConn) Close() error {
	c.release()
	return c.TCPConn.Close()
}
