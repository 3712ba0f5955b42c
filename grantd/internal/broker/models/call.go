package models

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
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
	*request
	*account
	ctx         context.Context
	run         *broker.Run
	rates       rates
	bound       grant.Money
	reservation *ledger.Reservation

	meter meter
	// unbilled means that the provider is known to have done no work.
	unbilled bool
	// reply is what the client has been given. Its body stops growing once it is past maxReply.
	reply   recorded
	settled bool
}

// forward makes a call. Closing the reply's body settles it, if reading has not.
func (s *Service) forward(r *http.Request, run *broker.Run, req *request) (*http.Response, error) {
	c := &call{Service: s, request: req, ctx: r.Context(), run: run}
	// Other betas take effect through the body. This one widens the context, and raises the price.
	if strings.Contains(strings.ToLower(strings.Join(r.Header["Anthropic-Beta"], ",")), "context-1m") {
		return nil, s.refuse(c.ctx, run, req.model, failf(http.StatusBadRequest, "", "cannot make this call: the beta context-1m: %v", errUnbounded))
	}
	var err error
	c.account, err = s.choose(c.ctx, run, req)
	if err != nil {
		return nil, err
	}
	price := c.Prices[req.model]
	c.rates, c.bound, err = price.quote(req)
	if err != nil {
		return nil, s.refuse(c.ctx, run, req.model, failf(http.StatusForbidden, "add it in grantd's configuration", "cannot call the model %s: %v", req.model, err))
	}
	body, err := req.outgoing(price)
	if err != nil {
		return nil, err
	}
	if err := c.reserve(); err != nil {
		return nil, err
	}
	reply, err := c.send(only(r.Header, requestHeaders), body)
	if err != nil {
		c.settle(false)
	}
	return reply, err
}

func (c *call) reserve() (err error) {
	c.reservation, err = c.broker.Ledger.Calls.Reserve(c.ctx, c.run.ID, c.run.Claims, c.event(), time.Now())
	if over, ok := errors.AsType[*ledger.OverBudget](err); ok {
		f := failf(http.StatusPaymentRequired, "send less, set a lower limit on output tokens, or mint with a larger --budget",
			"cannot call the model %s: the call could cost %v, and %v", c.model, c.bound, over)
		// The reason has no amounts, so that repeats are counted.
		reason := "the call could pass the budget of grant " + over.Grant.ShortID()
		return c.broker.Refuse(c.ctx, c.run, receipt.Event{Action: grant.CallModel, Target: c.model, Reason: reason}, f)
	}
	if over, ok := errors.AsType[*ledger.OverRate](err); ok {
		f := failf(http.StatusTooManyRequests, "wait, or mint with a higher --rate", "cannot call the model %s: %v", c.model, over)
		f.wait = over.Wait
		return c.refuse(c.ctx, c.run, c.model, f)
	}
	return err
}

func (c *call) send(header http.Header, body []byte) (*http.Response, error) {
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	header.Set("Content-Type", "application/json")
	out := &http.Request{Method: http.MethodPost, Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body))}
	credential := http.Header{"Authorization": {"Bearer " + c.key}}
	if c.API == Anthropic {
		credential = http.Header{"X-Api-Key": {c.key}}
	}
	reply, err := c.broker.Send(out.WithContext(httptrace.WithClientTrace(c.ctx, trace)),
		broker.Upstream{URL: broker.Under(c.base, &url.URL{Path: c.path}), Header: credential, Masked: []string{c.key}})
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
		c.meter.whole(body)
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

// event describes the call as far as it has got.
func (c *call) event() receipt.Event {
	detail := &receipt.Call{Provider: c.Name, Payer: c.payer.String(), Status: c.reply.status, Request: c.digest}
	switch t := c.meter.tokens; {
	case c.meter.counted():
		detail.InputTokens, detail.OutputTokens, detail.Cost = t.input(), int64(t.output), int64(c.rates.cost(t))
	case !c.unbilled && !c.free:
		detail.Cost, detail.Estimated = int64(c.bound), true
	}
	return modelEvent(c.model, detail)
}

func modelEvent(model string, detail *receipt.Call) receipt.Event {
	return receipt.Event{Kind: receipt.Model, Action: grant.CallModel, Target: model, Call: detail}
}

// settle charges for the call and, if its reply is complete, records that. A failure leaves the reservation in place,
// and does not take from the client what has been paid for.
func (c *call) settle(complete bool) {
	if c.settled {
		return
	}
	c.settled = true
	e := c.event()
	if complete {
		if len(c.reply.body) <= maxReply {
			e.Call.Response = c.reply.digest()
		}
		e.Reason = c.save(c.ctx, c.run, c.digest, c.reply)
	}
	if cost := grant.Money(e.Call.Cost); cost > c.bound {
		c.broker.Log.Warn("a provider reported more tokens than a call could use; check its context",
			"run", c.run.ID, "provider", c.Name, "model", c.model)
		e.Reason = strings.TrimSuffix(fmt.Sprintf("the provider billed more than the %v reserved; %s", c.bound, e.Reason), "; ")
	}
	if err := c.broker.Ledger.Calls.Settle(c.ctx, c.reservation, e); err != nil {
		c.broker.Log.Error("cannot settle a model call", "run", c.run.ID, "error", err)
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
		s.unread, data, s.err = readEvent(s.events)
		onlyUsage, last := c.meter.event(data)
		// A client that did not ask for this chunk may expect a choice in every one.
		if onlyUsage && !c.usageWanted {
			s.unread = nil
		}
		c.addToReply(s.unread)
		if last {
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
