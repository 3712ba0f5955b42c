package control

import "net"

// Accepted returns a listener for one connection that has been made. A server that is given it serves that connection on
// after Serve has returned.
func Accepted(conn net.Conn) net.Listener { return &accepted{conn} }

type accepted struct{ conn net.Conn }

func (l *accepted) Accept() (net.Conn, error) {
	conn := l.conn
	if conn == nil {
		return nil, net.ErrClosed
	}
	l.conn = nil
	return conn, nil
}

func (*accepted) Close() error   { return nil }
func (*accepted) Addr() net.Addr { return &net.UnixAddr{} }
