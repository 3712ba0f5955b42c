package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/spool"
)

// Limits on the JSON of one request.
const (
	maxRequest = 1 << 20   // for calls that any caller can make
	maxBatch   = 32 << 20  // for a run's calls, which name many paths
	maxCut     = 512 << 20 // for the first line of a commit
)

// Limits on the length of a list of records.
const (
	defaultListed = 1000
	maxListed     = 100_000
)

// codeAbandoned counts a call whose client hung up, as every watch's does. No client sees it.
const codeAbandoned api.Code = "abandoned"

// call is one request and its reply. It reads the request's body and writes the reply's.
type call struct {
	ctx     context.Context
	r       *http.Request
	w       http.ResponseWriter
	control *http.ResponseController
	client  *spool.Client
	clients *clients
	caller  *auth.Caller
	arrived time.Time
	// run is the id of the run as which the call is made, once that is known.
	run string
	// limited is set if the caller's credential is for one session alone, and ownNode as in api.NewSession.
	limited, ownNode bool
	// begun is set once the reply's status can no longer change.
	begun bool
	// fail, if it is set, answers a failure in place of the API's JSON.
	fail func(*api.Error)
	// failure is set by failCall.
	failure atomic.Pointer[error]
}

// callKey finds a call in its context.
type callKey struct{}

// failCall makes the call that ctx belongs to fail. It is for a check that could not be made and cannot return an
// error, so that the reply would silently lack something.
func failCall(ctx context.Context, err error) {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		c.failure.CompareAndSwap(nil, &err)
	}
}

// failureOr returns the error that failCall recorded, or else err.
func (c *call) failureOr(err error) error {
	if cause := c.failure.Load(); cause != nil {
		return *cause
	}
	return err
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request, handle handler) {
	c := &call{clients: s.clients, r: r, w: w, control: http.NewResponseController(w), arrived: time.Now()}
	c.ctx, c.client = s.clients.disk.Open(context.WithValue(r.Context(), callKey{}, c), conn{c})
	defer c.client.Close()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	var code api.Code
	end := s.Metrics.Call(cmp.Or(r.Pattern, "/"))
	defer func() { end(code) }() // the reverse proxy ends a broken reply with a panic
	err := c.failureOr(handle(c))
	if err == nil {
		return
	}
	failure, status := c.explain(err)
	code = failure.Code
	if r.Context().Err() != nil {
		code = codeAbandoned
	}
	s.logFailure(c, code, err)
	switch {
	case c.begun:
	case c.fail != nil:
		c.fail(failure)
	default:
		_ = c.replyWith(status, failure) // fails only if the client has gone
	}
}

// logFailure logs the failures that are an operator's to fix. The others are the caller's, who has been told.
func (s *Server) logFailure(c *call, code api.Code, err error) {
	log := s.Log.With("route", c.r.Pattern)
	if c.run != "" {
		log = log.With("run", c.run)
	}
	switch {
	case code == api.CodeInternal:
		log.Error("a call failed", "path", c.r.URL.Path, "error", err)
	case code == api.CodeUnavailable && !errors.Is(err, errDraining):
		log.Warn("a call has to be repeated", "error", err)
	}
}

// identifyAs notes who the caller is, or now is.
func (c *call) identifyAs(caller *auth.Caller) {
	if c.caller == nil {
		c.actFor(fair.Tenant{Caller: caller.Name})
	}
	c.caller = caller
}

// actFor makes the rest of the call count against a tenant.
func (c *call) actFor(t fair.Tenant) { c.ctx = c.client.For(c.ctx, t) }

func (c *call) Read(p []byte) (int, error) { return c.client.Read(p) }

func (c *call) Write(p []byte) (int, error) {
	c.begin(http.StatusOK)
	return c.client.Write(p)
}

func (c *call) flush() error {
	c.begin(http.StatusOK)
	return c.client.Flush()
}

// begin fixes the reply's status and header, unless that has been done. The body goes out from another goroutine.
func (c *call) begin(status int) {
	if !c.begun {
		c.begun = true
		c.w.WriteHeader(status)
	}
}

func (c *call) reply(body any) error {
	if err := c.failureOr(nil); err != nil {
		return err
	}
	return c.replyWith(http.StatusOK, body)
}

func (c *call) replyWith(status int, body any) error {
	c.w.Header().Set("Content-Type", "application/json")
	if c.client.GaveWay() {
		c.w.Header().Set("Connection", "close")
	}
	c.begin(status)
	return json.NewEncoder(c).Encode(body)
}

// decode reads a body that is one JSON value of at most limit bytes, or is empty for the zero value.
func decode[T any](c *call, limit int64) (T, error) {
	// Reading to the end also lets the HTTP server notice when the client hangs up.
	body, err := c.receive(io.LimitReader(c, limit))
	if err != nil {
		return *new(T), err
	}
	in, dec, err := decodeFirst[T](io.MultiReader(body, c), limit)
	if err == nil && dec.More() {
		err = api.Errorf(api.CodeInvalid, "the request holds more than one JSON value")
	}
	return in, err
}

// decodeFirst reads the JSON value with which the body starts. An unknown field is an error, because a misspelt "deny"
// must not go unnoticed.
func decodeFirst[T any](body io.Reader, limit int64) (in T, dec *json.Decoder, err error) {
	limited := &io.LimitedReader{R: body, N: limit}
	dec = json.NewDecoder(limited)
	dec.DisallowUnknownFields()
	switch err := dec.Decode(&in); {
	case api.CodeOf(err) != "":
		return in, nil, err
	case err != nil && limited.N == 0:
		tooLarge := api.Errorf(api.CodeInvalid, "the request's JSON is over the limit of %s", humanize.IBytes(uint64(limit)))
		return in, nil, &statusError{http.StatusRequestEntityTooLarge, tooLarge}
	case err != nil && !errors.Is(err, io.EOF):
		return in, nil, api.Errorf(api.CodeInvalid, "the request is malformed: %.300s", err)
	}
	return in, dec, nil
}

// withJSON makes a handler of a function from a request's JSON to the reply's.
func withJSON[In, Out any](f func(*call, In) (Out, error)) handler {
	return func(c *call) error {
		return exchange(c, maxRequest, func(in In) (Out, error) { return f(c, in) })
	}
}

func exchange[In, Out any](c *call, limit int64, f func(In) (Out, error)) error {
	in, err := decode[In](c, limit)
	if err != nil {
		return err
	}
	out, err := f(in)
	if err != nil {
		return err
	}
	return c.reply(out)
}

// stream replies with one line for each item that produce sends, and a last line that says how it ended. A failure
// before the first item is an ordinary error reply.
func stream[T any](c *call, produce func(send func(T) error) error) error {
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	enc := json.NewEncoder(c)
	err := c.failureOr(produce(func(item T) error { return enc.Encode(api.Line[T]{Item: &item}) }))
	if err == nil {
		return enc.Encode(api.Line[T]{End: true})
	}
	if c.begun {
		failure, _ := c.explain(err)
		_ = enc.Encode(api.Line[T]{Error: failure}) // fails only if the client has gone
	}
	return err
}

// flushing makes send deliver each item at once, for a client that acts on one while it waits for the next.
func flushing[T any](c *call, send func(T) error) func(T) error {
	return func(item T) error {
		if err := send(item); err != nil {
			return err
		}
		return c.flush()
	}
}

// number returns a query parameter that is a count, or 0 if it is absent.
func (c *call) number(name string) (int, error) {
	text := cmp.Or(c.r.URL.Query().Get(name), "0")
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, api.Errorf(api.CodeInvalid, "%s must be a whole number, not %.40q", name, text)
	}
	return n, nil
}

// flag returns a query parameter that is true or false, or false if it is absent.
func (c *call) flag(name string) (bool, error) {
	text := cmp.Or(c.r.URL.Query().Get(name), "false")
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, api.Errorf(api.CodeInvalid, "%s must be true or false, not %.40q", name, text)
	}
	return on, nil
}

// limit returns how many records to list.
func (c *call) limit() (int, error) {
	n, err := c.number("limit")
	if n > maxListed {
		return 0, api.Errorf(api.CodeInvalid, "limit can be at most %d", maxListed)
	}
	return cmp.Or(n, defaultListed), err
}

// viewer returns whose grants and runs the caller may see.
func (c *call) viewer() ledger.Viewer {
	return ledger.Viewer{Name: c.caller.Name, All: c.caller.Is(auth.Auditor)}
}

func isClean(urlPath string) bool {
	clean := path.Clean(urlPath)
	return urlPath == clean || urlPath == clean+"/"
}
