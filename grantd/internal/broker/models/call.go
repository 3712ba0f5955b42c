package models

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// Only these headers pass. Others select or reveal the payer's projects and limits.
var (
	requestHeaders = []string{"Accept", "User-Agent", "Anthropic-Version", "Anthropic-Beta"}
	replyHeaders   = []string{"Content-Type", "Request-Id", "X-Request-Id", "Retry-After", "Retry-After-Ms", "X-Should-Retry"}
)

func only(h http.Header, names []string) http.Header {
	out := http.Header{}
	for _, name := range names {
		if values := h[name]; values != nil {
			out[name] = values
		}
	}
	return out
}

// call is a request on its way to a provider and back, with money reserved for it.
type call struct {
	*Service
	*wire.Request
	*account
	offer
	ctx    context.Context
	run    *broker.Run
	family *family
	header http.Header
	found  wire.Findings
	// limit is on the output tokens of each choice.
	limit       int64
	reservation *ledger.Reservation

	meter wire.Meter
	// unbilled means that the provider is known to have done no work.
	unbilled bool
	// reply is what the client has been given. Its body stops growing once it is past maxReply.
	reply   recorded
	settled bool
}

// forward makes a call. Closing the reply's body settles it, if reading has not.
func (s *Service) forward(r *http.Request, run *broker.Run, req *wire.Request) (reply *http.Response, err error) {
	c := &call{Service: s, Request: req, ctx: r.Context(), run: run, family: s.familyOf(run.Claims), header: only(r.Header, requestHeaders)}
	c.offer, c.account, err = s.choose(c.ctx, run, req)
	if err != nil {
		return nil, err
	}
	c.found, err = req.Screen(wire.Rules{Tools: c.Tools, Allow: c.Allow, Refuse: c.Refuse}, c.recall)
	if err != nil {
		return nil, s.refuse(c.ctx, run, req.Model, failf(http.StatusBadRequest, "", "cannot make this call: %v", err))
	}
	if req.Generates() && c.price.Output == nil {
		return nil, s.refuse(c.ctx, run, req.Model, failf(http.StatusForbidden, "add it in grantd's configuration",
			"cannot call the model %s: its price has no output, so it can only make embeddings", req.Model))
	}
	if strings.Contains(strings.ToLower(strings.Join(r.Header["Anthropic-Beta"], ",")), "context-1m") {
		c.price.Context = max(c.price.Context, 1_000_000)
	}
	if err := c.reserve(); err != nil {
		return nil, err
	}
	reply, err = c.send()
	if err != nil {
		c.settle(false)
	}
	return reply, err
}

// post sends a body to the provider with the payer's key.
func (c *call) post(ctx context.Context, to wire.Route, body []byte) (*http.Response, error) {
	c.header.Set("Content-Type", "application/json")
	out := &http.Request{Method: http.MethodPost, Header: c.header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body))}
	credential := map[wire.API]http.Header{
		wire.OpenAI: {"Authorization": {"Bearer " + c.key}}, wire.Anthropic: {"X-Api-Key": {c.key}}, wire.Gemini: {"X-Goog-Api-Key": {c.key}},
	}[to.API]
	return c.broker.Send(out.WithContext(ctx), broker.Upstream{URL: broker.Under(c.base, to.URL()), Header: credential, Masked: []string{c.key}})
}

func (c *call) send() (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	reply, err := c.post(httptrace.WithClientTrace(c.ctx, trace), c.Route, c.Outgoing(c.limit, !c.byOpenAI))
	if err != nil {
		c.unbilled = !connected.Load()
		return nil, err
	}
	c.reply = recorded{status: reply.StatusCode, contentType: reply.Header.Get("Content-Type")}
	c.unbilled = rejectedEarly(reply.StatusCode)
	reply.Header = only(reply.Header, replyHeaders)
	switch {
	case reply.StatusCode == http.StatusUnauthorized: // its text would show part of the key
		err = failf(http.StatusBadGateway, "set it again with: grantfs secret set "+c.Key+" --internal --"+c.payer.String(),
			"the provider %s does not accept the key of %s", c.Name, c.payer)
	case reply.StatusCode/100 == 3:
		err = failf(http.StatusBadGateway, "correct its url in grantd's configuration", "the provider %s answered with a redirect", c.Name)
	case strings.HasPrefix(c.reply.contentType, "text/event-stream"):
		reply.Body, reply.ContentLength = &stream{call: c, body: reply.Body, events: bufio.NewReader(reply.Body)}, -1
	default:
		err = c.readWhole(reply)
	}
	if err != nil {
		return nil, errors.Join(err, reply.Body.Close())
	}
	return reply, nil
}

// rejectedEarly reports whether a status means that the model never ran. After a timeout or a server's fault it may have.
func rejectedEarly(status int) bool {
	const clientClosed, overloaded = 499, 529
	return 300 <= status && status < clientClosed && status != http.StatusRequestTimeout ||
		status == http.StatusServiceUnavailable || status == overloaded
}

// readWhole reads and settles a reply that is not a stream, before the client has any of it.
func (c *call) readWhole(reply *http.Response) error {
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReply+1))
	if err != nil {
		return err
	}
	c.addToReply(body)
	if len(body) <= maxReply {
		c.meter.Whole(body)
	}
	c.settle(true)
	reply.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), reply.Body), reply.Body}
	return nil
}

func (c *call) addToReply(part []byte) {
	if len(c.reply.body) <= maxReply {
		c.reply.body = append(c.reply.body, part...)
	}
}

// stream passes on each server-sent event as it ends. It settles before the last, so that the client's next call, or
// its run's end, finds the reservation released.
type stream struct {
	call   *call
	body   io.Closer
	events *bufio.Reader
	unread []byte
	err    error
}

func (s *stream) Read(p []byte) (int, error) {
	c := s.call
	for len(s.unread) == 0 {
		if s.err != nil {
			return 0, s.err
		}
		var data []byte
		s.unread, data, s.err = wire.ReadEvent(s.events)
		onlyUsage, last := c.meter.Event(data)
		// A client that did not ask for this chunk may expect a choice in every one.
		if onlyUsage && !c.UsageWanted {
			s.unread = nil
		}
		c.addToReply(s.unread)
		if last || errors.Is(s.err, io.EOF) && c.meter.Complete() {
			c.settle(true)
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *stream) Close() error {
	defer s.call.settle(false)
	return s.body.Close()
}
