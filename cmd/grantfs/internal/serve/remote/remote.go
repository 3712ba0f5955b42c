// Package remote is the client of the sandbox service.
package remote

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
)

const (
	// InfoPath answers with an Info, and needs no credential.
	InfoPath = "/v1/service"
	// credentialTTL is short, because a client renews its credential when half of that has passed.
	credentialTTL = time.Hour
	// holdAgain is the pause before a broken hold is taken again.
	holdAgain = 200 * time.Millisecond
)

// Info describes a service.
type Info struct {
	// URL is where the SDKs find it.
	URL string `json:"url"`
}

// Client calls the service as whoever this process is to grantd. Its methods are those of sessions.Caller.
type Client struct {
	grantd    *api.Client
	url       string
	transport *http.Transport

	mu         sync.Mutex
	credential string
	renew      time.Time
}

// Dial returns a client for the node's service. It connects on first use.
func Dial(node conf.Node, grantd *api.Client) (*Client, error) {
	if !strings.Contains(node.Serve, "://") {
		return Over(grantd, func(ctx context.Context) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", node.Serve)
			return conn, unreachable(node, err)
		}), nil
	}
	roots, err := api.LoadCA(node.CAFile)
	if err != nil {
		return nil, err
	}
	c := Over(grantd, nil)
	c.url = strings.TrimSuffix(node.Serve, "/")
	c.transport.Protocols.SetHTTP2(true)
	c.transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	c.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, address)
		return conn, unreachable(node, err)
	}
	return c, nil
}

func unreachable(node conf.Node, err error) error {
	if err == nil {
		return nil
	}
	return &api.Error{
		Code: api.CodeUnavailable, Message: fmt.Sprintf("cannot reach the sandbox service at %s: %v", node.Serve, err),
		Hint: "start it with `grantfs serve`, or set serve in the node's configuration",
	}
}

// Over returns a client for a service that dial connects to.
func Over(grantd *api.Client, dial func(context.Context) (net.Conn, error)) *Client {
	transport := control.NewTransport(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) })
	return &Client{grantd: grantd, url: "http://service", transport: transport}
}

func (c *Client) currentCredential(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Round drops the monotonic clock, which stands still while a laptop sleeps.
	if now := time.Now().Round(0); now.After(c.renew) {
		fresh, err := c.grantd.Credential(ctx, credentialTTL)
		if err != nil {
			return "", err
		}
		c.credential, c.renew = fresh.Credential, now.Add(credentialTTL/2)
	}
	return c.credential, nil
}

// RoundTrip implements http.RoundTripper, and adds the credential.
func (c *Client) RoundTrip(req *http.Request) (*http.Response, error) {
	credential, err := c.currentCredential(req.Context())
	if err != nil {
		return nil, err
	}
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+credential)
	return c.transport.RoundTrip(req)
}

// Info describes the service. If that has an https address in the node's configuration, the URL is that one.
func (c *Client) Info(ctx context.Context) (Info, error) {
	info, err := control.Call[Info](ctx, control.Client{Transport: c.transport, URL: c.url}, InfoPath, struct{}{})
	if strings.HasPrefix(c.url, "https://") {
		info.URL = c.url
	}
	return info, err
}

// Create starts a session.
func (c *Client) Create(ctx context.Context, req api.NewSession) (api.Launch, error) {
	return control.Call[api.Launch](ctx, control.Client{Transport: c, URL: c.url}, "/v1/sessions", req)
}

// Records returns a client for grantd's records of the caller's sessions.
func (c *Client) Records(ctx context.Context) (*api.SessionClient, error) {
	credential, err := c.currentCredential(ctx)
	return c.grantd.Sessions(credential), err
}

// Sandbox returns a session's control endpoint, as far as the service passes that on: ports, Command, Hold, ApplyLayer, Sync,
// Pause and Stop. Each call but Pause resumes the session if need be.
func (c *Client) Sandbox(ref string) control.Client {
	return control.Client{Transport: c, URL: c.url + api.SessionPath(ref)}
}

// Stop ends a sandbox.
func (c *Client) Stop(ctx context.Context, ref string, req control.StopRequest) (receipt.Exit, error) {
	return c.Sandbox(ref).Stop(ctx, req)
}

// Commands returns a client that runs commands in a session.
func (c *Client) Commands(ref string) *envd.Client {
	return envd.NewClient(&http.Client{Transport: c}, c.Sandbox(ref).URL+control.EnvdPath)
}

// Hold keeps a session from being idle until ctx ends or the session does, through restarts of the service.
func (c *Client) Hold(ctx context.Context, ref string) {
	for ctx.Err() == nil && api.CodeOf(c.Sandbox(ref).Hold(ctx)) != api.CodeNotFound {
		time.Sleep(holdAgain)
	}
}
