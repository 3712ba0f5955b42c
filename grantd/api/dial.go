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

	"github.com/grantfs/grantfs/grantd/conf"
)

// startupWait is how long a new client waits for the socket of a grantd that was started a moment ago.
const startupWait = 2 * time.Second

// Dial returns a client for the grantd that a node's configuration names. It connects on first use.
func Dial(node conf.Node) (*Client, error) {
	transport := &http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute, DisableCompression: true}
	c := &Client{addr: node.Grantd, http: &http.Client{Transport: transport}}
	switch {
	case strings.HasPrefix(node.Grantd, "https://"):
		c.base, c.credentialFile = strings.TrimSuffix(node.Grantd, "/"), node.CredentialFile
		roots, err := LoadCA(node.CAFile)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
		transport.DialContext = (&net.Dialer{Timeout: 10 * time.Second}).DialContext
		transport.TLSHandshakeTimeout = 10 * time.Second
	case node.Grantd == "" || strings.Contains(node.Grantd, "://"):
		return nil, fmt.Errorf("grantd's address %q is neither the path of a socket nor an https:// URL", node.Grantd)
	default:
		c.base = "http://grantd"
		transport.DialContext = (&socket{path: node.Grantd, patience: time.Now().Add(startupWait)}).dial
	}
	return c, nil
}

// New returns a client for the grantd, or the run's socket, at addr.
func New(addr string) (*Client, error) { return Dial(conf.Node{Grantd: addr}) }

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
	path     string
	patience time.Time
	reached  atomic.Bool
}

func (s *socket) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", s.path)
		if err == nil {
			s.reached.Store(true)
			return conn, nil
		}
		absent := errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
		if !absent || s.reached.Load() || time.Now().After(s.patience) {
			return nil, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *Client) authenticate(req *http.Request) error {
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
