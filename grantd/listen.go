package grantd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/server"
)

const (
	// shutdownTimeout is how long calls have to finish. A commit that is cut off is finished when its node repeats it.
	shutdownTimeout = 20 * time.Second
	// ackTimeout is how long a remote node may leave data unanswered. Without it, the watch of a node that lost
	// power would stay open, and its run alive, for a quarter of an hour.
	ackTimeout = time.Minute
)

func (d *Daemon) listen(ctx context.Context) ([]net.Listener, error) {
	socket, err := listenUnix(ctx, d.config.Socket)
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot listen on %s: %w", d.config.Socket, err), "name another place with --socket")
	}
	d.closeLater(socket)
	if d.config.TLS.Listen == "" {
		return []net.Listener{socket}, nil
	}
	remote, err := d.listenTLS(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot serve TLS on %s: %w", d.config.TLS.Listen, err)
	}
	d.closeLater(remote)
	d.URL = "https://" + remote.Addr().String()
	d.log.Info("listening", "url", d.URL)
	return []net.Listener{socket, remote}, nil
}

func (d *Daemon) closeLater(l net.Listener) {
	d.onClose(func() error {
		_ = l.Close() // the HTTP server has closed it already, unless the start failed
		return nil
	})
}

func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > limit {
		return nil, fmt.Errorf("a socket's path can have at most %d bytes", limit)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
		return nil, errors.Join(errors.New("another grantd is listening there"), conn.Close())
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	// Anyone may connect. What a caller may then do follows from its peer credentials and the policy.
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (d *Daemon) listenTLS(ctx context.Context) (net.Listener, error) {
	c := d.config.TLS
	certificate, err := reloading(d, "certificate", d.loadCertificate, c.CertFile, c.KeyFile)
	if err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var optionErr error
		err := raw.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(ackTimeout.Milliseconds()))
		})
		return errors.Join(err, optionErr)
	}}
	config.SetMultipathTCP(false) // Multipath TCP lacks that option
	l, err := config.Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return nil, err
	}
	return tls.NewListener(l, &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate(), nil },
		MinVersion:     tls.VersionTLS12,
	}), nil
}

// serve returns a web server that takes calls on listeners until the daemon closes.
func (d *Daemon) serve(handler http.Handler, listeners []net.Listener) *http.Server {
	// Clients dial spare connections, and Shutdown would wait five seconds for one that has yet to send a request.
	var unused sync.Map
	web := &http.Server{
		Handler:     handler,
		ConnContext: server.ConnContext,
		ConnState: func(conn net.Conn, state http.ConnState) {
			unused.Delete(conn)
			if state == http.StateNew {
				unused.Store(conn, nil)
				if socket, ok := conn.(*net.UnixConn); ok {
					// Unlike TCP's, this buffer does not grow, and a large read would wait at every 200 KiB.
					_ = socket.SetWriteBuffer(512 << 10)
				}
			}
		},
		ErrorLog:          slog.NewLogLogger(d.log.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    2 * grant.MaxTokenSize,
		ReadHeaderTimeout: 2 * time.Minute, // both longer than a client keeps a connection that it is not using
		IdleTimeout:       2 * time.Minute,
	}
	web.RegisterOnShutdown(func() {
		for conn := range unused.Range {
			_ = conn.(net.Conn).Close() // it may have closed meanwhile
		}
	})
	for _, l := range listeners {
		go func() { d.fail(web.Serve(l)) }()
	}
	d.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		if err := web.Shutdown(ctx); err != nil {
			d.log.Warn("breaking off the calls that have not finished", "error", err)
			return web.Close()
		}
		return nil
	})
	return web
}
