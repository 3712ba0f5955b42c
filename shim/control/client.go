package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// idleTimeout lets an idle sandbox cost the service nothing.
	idleTimeout = time.Minute
	// pingAfter is how long a connection may be silent before it is checked, so that calls to a dead node end.
	pingAfter = 20 * time.Second
	// maxReply is more than any reply but a stream needs.
	maxReply = 64 << 20
)

// NewTransport returns a transport for URLs of the form http://SANDBOX/PATH.
func NewTransport(dial func(ctx context.Context, sandbox string) (net.Conn, error)) *http.Transport {
	t := &http.Transport{IdleConnTimeout: idleTimeout, DisableCompression: true}
	t.Protocols, t.HTTP2 = HTTP2()
	t.HTTP2.SendPingTimeout, t.HTTP2.PingTimeout = pingAfter, time.Minute
	t.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		sandbox, _, _ := net.SplitHostPort(address) // the transport always adds a port
		return dial(ctx, sandbox)
	}
	return t
}

// Client calls the endpoint at URL. A failure to reach it has api.CodeUnavailable, and the end of the sandbox
// api.CodeNotFound.
type Client struct {
	Transport http.RoundTripper
	URL       string
}

// Send makes a request, and turns any reply but a success into an *api.Error.
func (c Client) Send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path, body)
	if err != nil {
		return nil, err
	}
	resp, err := c.Transport.RoundTrip(req)
	if err != nil {
		return nil, unreachable(err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	failure, err := Decode[*api.Error](resp)
	if err != nil || failure == nil || failure.Code == "" {
		return nil, api.Errorf(api.CodeInternal, "%s answered %s", req.URL.Host, resp.Status)
	}
	return nil, failure
}

func unreachable(err error) error {
	if api.CodeOf(err) != "" || errors.Is(err, context.Canceled) {
		return err
	}
	return api.Errorf(api.CodeUnavailable, "cannot reach the sandbox: %v", err)
}

// Decode reads a reply that is one JSON value.
func Decode[Out any](resp *http.Response) (out Out, err error) {
	defer resp.Body.Close()
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxReply)).Decode(&out); err != nil {
		return out, unreachable(err)
	}
	return out, nil
}

// Call posts in as JSON, and decodes the reply.
func Call[Out, In any](ctx context.Context, c Client, path string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	resp, err := c.Send(ctx, http.MethodPost, path, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	return Decode[Out](resp)
}

func do[In any](ctx context.Context, c Client, path string, in In) error {
	_, err := Call[struct{}](ctx, c, path, in)
	return err
}

// Wake puts off a session's idle pause. If one is under way, it waits for that and fails.
func (c Client) Wake(ctx context.Context) error { return do(ctx, c, wakePath, struct{}{}) }

// Begin starts a session's own command.
func (c Client) Begin(ctx context.Context) error { return do(ctx, c, beginPath, struct{}{}) }

// Command returns a session's own command, with the image's entry point.
func (c Client) Command(ctx context.Context) ([]string, error) {
	return Call[[]string](ctx, c, CommandPath, struct{}{})
}

// Hold keeps a session from being idle until ctx ends or the connection breaks.
func (c Client) Hold(ctx context.Context) error { return do(ctx, c, HoldPath, struct{}{}) }

// Stop ends the sandbox, and returns once its run has finished.
func (c Client) Stop(ctx context.Context, req StopRequest) (receipt.Exit, error) {
	return Call[receipt.Exit](ctx, c, stopPath, req)
}

// Pause stores a session's files, and returns once its run has finished.
func (c Client) Pause(ctx context.Context) error { return do(ctx, c, pausePath, struct{}{}) }

// Snapshot stores a copy of a session's files.
func (c Client) Snapshot(ctx context.Context, req SnapshotRequest) error {
	return do(ctx, c, snapshotPath, req)
}

// SetTimeout moves a session's deadline to timeout from now. With zero it has none.
func (c Client) SetTimeout(ctx context.Context, timeout time.Duration) error {
	return do(ctx, c, timeoutPath, timeout)
}

// Sync publishes the sandbox's changes, and then shows it those that others have made.
func (c Client) Sync(ctx context.Context) (api.Synced, error) {
	return Call[api.Synced](ctx, c, SyncPath, struct{}{})
}

// Usage returns what the sandbox uses.
func (c Client) Usage(ctx context.Context) (Usage, error) {
	return Call[Usage](ctx, c, UsagePath, struct{}{})
}

// ShareMemory tells a child's shim how many bytes its parent's has left, and returns how many it keeps itself.
func (c Client) ShareMemory(ctx context.Context, left int64) (used int64, err error) {
	return Call[int64](ctx, c, memoryPath, left)
}

// ApplyLayer unpacks an OCI layer, compressed or not, into the root of a session that has run nothing yet.
func (c Client) ApplyLayer(ctx context.Context, layer io.Reader) error {
	resp, err := c.Send(ctx, http.MethodPost, LayerPath, layer)
	if err == nil {
		_, err = Decode[struct{}](resp)
	}
	return err
}

// DialPort connects to an exposed port on the sandbox's loopback. ctx bounds only the dial.
func (c Client) DialPort(ctx context.Context, port uint16) (*Conn, error) {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	from, to := io.Pipe()
	resp, err := c.Send(life, http.MethodPost, PortsPath+strconv.Itoa(int(port)), from)
	if err != nil {
		end()
		return nil, err
	}
	return &Conn{Reader: resp.Body, to: to, end: end}, nil
}

// Conn is a connection to a port. It is a net.Conn without deadlines.
type Conn struct {
	io.Reader
	to  *io.PipeWriter
	end context.CancelFunc
}

func (c *Conn) Write(p []byte) (int, error) { return c.to.Write(p) }

// CloseWrite ends the bytes for the server, which can still answer.
func (c *Conn) CloseWrite() error { return c.to.Close() }

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.end()
	return c.to.CloseWithError(net.ErrClosed)
}

// LocalAddr implements net.Conn.
func (*Conn) LocalAddr() net.Addr { return &net.TCPAddr{} }

// RemoteAddr implements net.Conn.
func (*Conn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// SetDeadline implements net.Conn.
func (*Conn) SetDeadline(time.Time) error { return errors.ErrUnsupported }

// SetReadDeadline implements net.Conn.
func (*Conn) SetReadDeadline(time.Time) error { return errors.ErrUnsupported }

// SetWriteDeadline implements net.Conn.
func (*Conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
