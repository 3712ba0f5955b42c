package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/grantfs/grantfs/grantd/grant"
)

// tunnel answers CONNECT.
func (g *Gateway) tunnel(w http.ResponseWriter, req *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	upstream, host, failed := g.open(req)
	if failed != nil {
		failed.writeRaw(conn)
		return
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		upstream.Close()
		return
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	g.join(&prefixedConn{conn.(stream), early}, upstream, host)
}

// join carries a tunnel's bytes until both directions have ended, and closes upstream.
func (g *Gateway) join(client, upstream *prefixedConn, host grant.Host) {
	defer upstream.Close()
	defer context.AfterFunc(g.ctx, func() { upstream.Close() })()
	var back sync.WaitGroup
	back.Go(func() { relay(client, upstream) })
	// The other direction is already open, because in some protocols the server speaks first.
	if host == (grant.Host{}) || g.admitHello(client, host) {
		relay(upstream, client)
	} else {
		upstream.Close()
	}
	back.Wait()
}

// open connects to the host that a CONNECT names. It returns the zero host for a server of the sandbox's own.
func (g *Gateway) open(req *http.Request) (*prefixedConn, grant.Host, *failure) {
	if conn := g.ownServer(req.URL); conn != nil {
		return conn, grant.Host{}, nil
	}
	to, failed := g.admit(g.ctx, req.URL.Host, req)
	if failed != nil {
		return nil, to.host, failed
	}
	upstream, err := g.dialer.tunnel(g.ctx, to)
	if err != nil {
		return nil, to.host, g.dialFailure(to, err)
	}
	return upstream, to.host, nil
}

// relay copies one direction of a tunnel. Its end is passed on, and leaves the other direction open; an error ends
// both. It does not splice, which would take four more descriptors and megabytes of pipe for each tunnel.
func relay(to, from *prefixedConn) {
	if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
		to.Close()
		from.Close()
	}
}

// stream is a connection of which one direction can end first, as with TCP and TLS.
type stream interface {
	net.Conn
	CloseWrite() error
}

// prefixedConn is a connection whose first bytes were read together with an HTTP header, or to be checked.
type prefixedConn struct {
	stream
	early []byte
}

func (r *prefixedConn) Read(p []byte) (int, error) {
	if len(r.early) == 0 {
		return r.stream.Read(p)
	}
	n := copy(p, r.early)
	r.early = r.early[n:]
	return n, nil
}
