package envd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/cenkalti/backoff/v5"

	"github.com/grantfs/grantfs/grantd/api"
)

// MaxAbsence is how long a command outlives the connection to its owner, and so how long the owner tries to get back.
const MaxAbsence = 30 * time.Second

// Client runs commands in a session.
type Client struct {
	start       *connect.Client[StartRequest, EventResponse]
	connect     *connect.Client[PositionRequest, EventResponse]
	acknowledge *connect.Client[PositionRequest, Empty]
	input       *connect.Client[InputRequest, Empty]
	closeStdin  *connect.Client[ProcessRequest, Empty]
	signal      *connect.Client[SignalRequest, Empty]
	update      *connect.Client[UpdateRequest, Empty]
}

// NewClient returns a client of the server at baseURL. It sends no credential: that is up to httpClient's transport.
func NewClient(httpClient *http.Client, baseURL string) *Client {
	url := strings.TrimSuffix(baseURL, "/")
	opts := connect.WithClientOptions(connect.WithCodec(jsonCodec), connect.WithReadMaxBytes(MaxMessage))
	return &Client{
		start:       connect.NewClient[StartRequest, EventResponse](httpClient, url+ProcessStart, opts),
		connect:     connect.NewClient[PositionRequest, EventResponse](httpClient, url+ProcessConnect, opts),
		acknowledge: connect.NewClient[PositionRequest, Empty](httpClient, url+ProcessAcknowledge, opts),
		input:       connect.NewClient[InputRequest, Empty](httpClient, url+ProcessSendInput, opts),
		closeStdin:  connect.NewClient[ProcessRequest, Empty](httpClient, url+ProcessCloseStdin, opts),
		signal:      connect.NewClient[SignalRequest, Empty](httpClient, url+ProcessSendSignal, opts),
		update:      connect.NewClient[UpdateRequest, Empty](httpClient, url+ProcessUpdate, opts),
	}
}

// Command is a command for Run. Only Args is required.
type Command struct {
	Args []string
	// Env has NAME=VALUE entries, which are laid over the session's.
	Env       []string
	Dir, User string
	// Stdin is read until it ends or the command does. Run does not wait for a Read that is under way.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal, if set, gives the command a terminal of that size. All output then goes to Stdout.
	Terminal *Size
	Resize   <-chan Size
	// Signals go to the command's process group.
	Signals <-chan syscall.Signal
	// Extra becomes StartRequest.Extra.
	Extra json.RawMessage
}

func (c Command) request() (*StartRequest, error) {
	if len(c.Args) == 0 {
		return nil, api.Errorf(api.CodeInvalid, "there is no command to run")
	}
	req := &StartRequest{
		Process: ProcessConfig{Cmd: Text(c.Args[0]), Cwd: Text(c.Dir), Envs: map[string]Text{}},
		Stdin:   new(c.Stdin != nil), ID: rand.Text(), User: c.User, Extra: c.Extra,
	}
	for _, arg := range c.Args[1:] {
		req.Process.Args = append(req.Process.Args, Text(arg))
	}
	for _, entry := range c.Env {
		name, value, ok := strings.Cut(entry, "=")
		if !ok || !utf8.ValidString(name) {
			return nil, api.Errorf(api.CodeInvalid, "cannot set the variable %q: it must be NAME=VALUE, with a name in UTF-8", name)
		}
		req.Process.Envs[name] = Text(value)
	}
	if c.Terminal != nil {
		req.PTY = &PTY{Size: *c.Terminal}
	}
	return req, nil
}

// Run runs a command to its end and returns its status: 128+N after signal N, and, as in a shell, 127 or 126 if the
// program is missing or cannot be run. It reconnects after a broken connection, and loses no input or output. If ctx
// ends, or Stdin, Stdout or Stderr fails, it kills the command and returns the cause. A refusal is an *api.Error.
func (c *Client) Run(ctx context.Context, cmd Command) (status int, err error) {
	req, err := cmd.request()
	if err != nil {
		return 0, err
	}
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	r := &run{client: c, cmd: cmd, process: Selector{ID: req.ID}, started: make(chan struct{}), acks: make(chan int64, 1)}
	return r.do(ctx, req)
}

// retry calls try until it succeeds, is refused for good, or has failed for MaxAbsence.
func retry(ctx context.Context, try func() error) error {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: time.Second}
	_, err := backoff.Retry(ctx, func() (Empty, error) {
		err := try()
		if finalRefusal(err) != nil {
			return Empty{}, backoff.Permanent(err)
		}
		return Empty{}, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(MaxAbsence))
	return err
}

// call repeats a call until it is answered or ctx ends. The stream of output decides when a server is gone for good.
func call[Req any](ctx context.Context, procedure *connect.Client[Req, Empty], req *Req) error {
	for ctx.Err() == nil {
		err := retry(ctx, func() error {
			_, err := procedure.CallUnary(ctx, connect.NewRequest(req))
			return err
		})
		if err == nil {
			return nil
		}
		if e := finalRefusal(err); e != nil {
			return e
		}
	}
	return ctx.Err()
}
