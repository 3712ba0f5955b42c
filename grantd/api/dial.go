package api

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// startupWait is how long a new client waits for the socket of a grantd that was started a moment ago.
const startupWait = 2 * time.Second

// Endpoint says where a grantd is and how to authenticate to it.
type Endpoint struct {
	// Addr is the path of a socket or an https:// URL.
	Addr string
	// CAFile holds the certificates that a remote grantd's must chain to. Empty means the system's.
	CAFile string
	// CredentialFile holds the API key or OIDC token for a remote grantd. It is read again for each call.
	CredentialFile string
}

// Dial returns a client that connects on first use.
func Dial(to Endpoint) (*Client, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute, DisableCompression: true}
	c := &Client{addr: to.Addr, http: &http.Client{Transport: transport}}
	switch {
	case strings.HasPrefix(to.Addr, "https://"):
		c.base, c.credentialFile = strings.TrimSuffix(to.Addr, "/"), to.CredentialFile
		roots, err := LoadCA(to.CAFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
		transport.DialContext = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
		transport.TLSHandshakeTimeout = 10 * time.Second
	case to.Addr == "" || strings.Contains(to.Addr, "://"):
		return nil, fmt.Errorf("grantd's address %q is neither the path of a socket nor an https:// URL", to.Addr)
	default:
		c.base = "http://grantd"
		transport.DialContext = (&socket{path: to.Addr, waitUntil: time.Now().Add(startupWait)}).dial
	}
	return c, nil
}

// New returns a client for the grantd, or the run's socket, at addr.
func New(addr string) (*Client, error) { return Dial(Endpoint{Addr: addr}) }

// LoadCA reads PEM certificates. For the empty path it returns nil, which to crypto/tls means the system's.
func LoadCA(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read ca_file: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("ca_file %s holds no PEM certificate", path)
	}
	return pool, nil
}

type socket struct {
	path      string
	waitUntil time.Time
	reached   atomic.Bool
}

func (s *socket) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", s.path)
		if err == nil {
			s.reached.Store(true)
			return conn, nil
		}
		absent := errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
		if !absent || s.reached.Load() || time.Now().After(s.waitUntil) {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *Client) authenticate(req *http.Request) error {
	if c.bearer != nil {
		req.Header.Set("Authorization", "Bearer "+*c.bearer)
	}
	if c.credentialFile == "" {
		return nil
	}
	credential, err := os.ReadFile(c.credentialFile)
	if err != nil {
		return fmt.Errorf("cannot read credential_file: %w", err)
	}
	req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(credential)))
	return nil
}

func (c *Client) unreachable(ctx context.Context, cause error) *Error {
	if ctx.Err() != nil {
		return &Error{Code: CodeUnavailable, Message: fmt.Sprintf("gave up waiting for grantd or the store behind it: %v", cause)}
	}
	e := &Error{
		Code:    CodeUnavailable,
		Message: fmt.Sprintf("cannot reach grantd at %s: %v", c.addr, cause),
		Hint:    "start it with `grantd serve`, or set GRANTD_ADDR",
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](cause); ok {
		e.Hint = "name the certificate's authority as ca_file in the node's configuration"
	}
	return e
}
