// Package serve is `grantfs serve`: the listeners of the sandbox service, and its own API.
package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/e2b"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/serve/sessions"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/control"
)

const (
	// DefaultListen is on loopback, where a credential needs no TLS.
	DefaultListen = "127.0.0.1:7480"
	sweepEvery    = time.Minute
	// drainTimeout lets calls that are about to end do so. Streams are cut, and their clients connect again.
	drainTimeout = 3 * time.Second
)

// Options say where the service listens, and what it works with.
type Options struct {
	Grantd   *api.Client
	Launcher launch.Launcher
	// Socket is the path of a socket, or empty for none.
	Socket string
	// Listen is a TCP address. Any but a loopback one needs CertFile and KeyFile.
	Listen, CertFile, KeyFile string
	// DefaultImage is for an SDK's caller who names no template.
	DefaultImage string
}

// NewServer returns a server for HTTP/1.1 and HTTP/2, with or without TLS.
func NewServer(handler http.Handler) *http.Server {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	server.Protocols, server.HTTP2 = control.HTTP2()
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	return server
}

// Run serves until ctx ends. That ends no sandbox.
func Run(ctx context.Context, o Options) error {
	tcp, url, err := o.listenTCP()
	if err != nil {
		return err
	}
	defer tcp.Close()
	listeners := []net.Listener{tcp}
	if o.Socket != "" {
		socket, err := listenSocket(o.Socket)
		if err != nil {
			return err
		}
		defer socket.Close()
		listeners = append(listeners, socket)
	}
	service := sessions.New(o.Grantd, o.Launcher)
	server := NewServer(e2b.Handler(service, o.DefaultImage, Handler(service, url)))
	group, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		group.Go(func() error { return server.Serve(listener) })
	}
	slog.Info("serving", "url", url, "socket", o.Socket)
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // it does nothing outside systemd
	sweep(ctx, o.Launcher)
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(draining) != nil {
		_ = server.Close()
	}
	if err := group.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// sweep removes ended sandboxes until ctx ends.
func sweep(ctx context.Context, launcher launch.Launcher) {
	for {
		if err := launcher.Sweep(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot remove ended sandboxes", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepEvery):
		}
	}
}

func (o Options) listenTCP() (listener net.Listener, url string, err error) {
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, "", errors.New("give both --tls-cert and --tls-key")
	}
	listener, err = net.Listen("tcp", o.Listen)
	if err != nil {
		return nil, "", api.WithHint(fmt.Errorf("cannot listen: %w", err), "if the service is not running already, choose another address with --listen")
	}
	address := listener.Addr().(*net.TCPAddr)
	switch {
	case o.CertFile != "":
		// The files are read for each connection, so that a renewed certificate needs no restart.
		load := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(o.CertFile, o.KeyFile)
			return &pair, err
		}
		if _, err := load(nil); err != nil {
			return nil, "", errors.Join(fmt.Errorf("cannot use the certificate: %w", err), listener.Close())
		}
		config := &tls.Config{GetCertificate: load, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
		return tls.NewListener(listener, config), "https://" + address.String(), nil
	case !address.IP.IsLoopback():
		_ = listener.Close() // nothing has connected
		return nil, "", api.WithHint(fmt.Errorf("cannot listen on %s without TLS: callers' credentials would cross the network in the clear", o.Listen),
			"give --tls-cert and --tls-key")
	}
	return listener, "http://" + address.String(), nil
}

// listenSocket makes a socket that every user can reach, since each call has its own credential.
func listenSocket(path string) (net.Listener, error) {
	if conn, err := net.Dial("unix", path); err == nil {
		return nil, errors.Join(fmt.Errorf("another service listens at %s", path), conn.Close())
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(path) // if this fails, so does the listen
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, fmt.Errorf("cannot listen: %w", err)
	}
	return listener, os.Chmod(path, 0o666)
}

// InProcess serves a client in this process alone, and returns what connects to it.
func InProcess(grantd *api.Client, launcher launch.Launcher) func(context.Context) (net.Conn, error) {
	service := sessions.New(grantd, launcher)
	service.Private = true
	server := NewServer(Handler(service, ""))
	return func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() { _ = server.Serve(control.Accepted(far)) }() // the connection is served on after this returns
		return near, nil
	}
}
