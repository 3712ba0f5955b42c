package podtls

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"net"
	"slices"
	"time"
)

const (
	// maxHandshakes bounds what strangers can make the shim hold. Past it the oldest handshake is dropped, so that
	// idle connections cannot keep the service out.
	maxHandshakes    = 64
	handshakeTimeout = 30 * time.Second
	// acceptPause is the wait after a failure to accept, such as for lack of file descriptors.
	acceptPause = 100 * time.Millisecond
)

// listener hands out only the connections that have proved to be the service's.
type listener struct {
	net.Listener
	config   *tls.Config
	verified chan net.Conn
	open     context.Context
	close    context.CancelFunc
}

// Listen takes over a TCP listener in a pod that has the annotation.
func Listen(tcp net.Listener, annotation string) (net.Listener, error) {
	keys, err := base64.RawURLEncoding.DecodeString(annotation)
	if err != nil || len(keys) != ed25519.SeedSize+ed25519.PublicKeySize {
		return nil, errors.Join(errors.New("the pod's control keys are not as grantfs serve writes them"), tcp.Close())
	}
	config, err := pinned(ed25519.NewKeyFromSeed(keys[:ed25519.SeedSize]), keys[ed25519.SeedSize:])
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	l := &listener{Listener: tcp, config: config, verified: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(context.Background())
	go l.acceptAll()
	return l, nil
}

// handshake is one that may be under way. Its context ends with it.
type handshake struct {
	ctx context.Context
	end context.CancelFunc
}

func (l *listener) acceptAll() {
	var pending []handshake
	for l.open.Err() == nil {
		conn, err := l.Listener.Accept()
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		pending = slices.DeleteFunc(pending, func(h handshake) bool { return h.ctx.Err() != nil })
		if len(pending) == maxHandshakes {
			pending[0].end()
		}
		var h handshake
		h.ctx, h.end = context.WithTimeout(l.open, handshakeTimeout)
		pending = append(pending, h)
		go l.verify(h, tls.Server(conn, l.config))
	}
}

func (l *listener) verify(h handshake, conn *tls.Conn) {
	err := conn.HandshakeContext(h.ctx)
	h.end()
	if err == nil {
		select {
		case l.verified <- plainConn{conn}:
			return
		case <-l.open.Done():
		}
	}
	_ = conn.Close() // nothing was sent on it
}

// Accept implements net.Listener.
func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.verified:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *listener) Close() error {
	l.close()
	return l.Listener.Close()
}
