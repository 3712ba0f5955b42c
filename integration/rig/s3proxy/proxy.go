// Package s3proxy is a proxy for tests that stands before an S3 server and delays, counts and fails its requests.
//
//	p := s3proxy.New(endpoint)
//	defer p.Close()
//	rule := p.Inject(s3proxy.LostReply, s3proxy.Is(s3proxy.Put), s3proxy.Nth(2))
package s3proxy

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy forwards requests unchanged, Host header included, so that their signatures hold.
type Proxy struct {
	// URL is the endpoint to give to clients.
	URL string

	server    *httptest.Server
	transport *http.Transport
	forward   http.Handler
	delay     atomic.Int64

	mu       sync.Mutex
	rules    []*Rule
	requests []Request
}

// Rule is an injected fault.
type Rule struct {
	fault   Fault
	matches []Match
	hits    atomic.Int64
	active  context.Context
	remove  context.CancelFunc
}

// Hits returns how many requests have met the fault.
func (r *Rule) Hits() int { return int(r.hits.Load()) }

// Remove ends the fault and lets the requests that it stalls go on.
func (r *Rule) Remove() { r.remove() }

// New starts a proxy on loopback for the server at endpoint, which is http://HOST:PORT.
func New(endpoint string) *Proxy {
	p := &Proxy{transport: &http.Transport{
		MaxIdleConnsPerHost: 1024,
		DisableCompression:  true,
		DialContext:         new(net.Dialer).DialContext,
	}}
	p.forward = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "http", strings.TrimPrefix(endpoint, "http://")
		},
		Transport:  p.transport,
		BufferPool: new(buffers),
		// A store that is down looks to the client as it would with no proxy.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ErrorLog:     log.New(io.Discard, "", 0),
	}
	p.server = httptest.NewServer(http.HandlerFunc(p.serve))
	p.URL = p.server.URL
	return p
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.server.CloseClientConnections()
	p.Heal()
	p.server.Close()
	p.transport.CloseIdleConnections()
}

// SetDelay adds d to every request from now on.
func (p *Proxy) SetDelay(d time.Duration) { p.delay.Store(int64(d)) }

// Inject applies fault to the requests that pass all of match. Of several rules that would apply, the oldest does.
func (p *Proxy) Inject(fault Fault, match ...Match) *Rule {
	rule := &Rule{fault: fault, matches: match}
	rule.active, rule.remove = context.WithCancel(context.Background())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, rule)
	return rule
}

// Heal removes every rule.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, rule := range p.rules {
		rule.Remove()
	}
	p.rules = nil
}

// Requests returns, in order of arrival, the requests since the last Forget that pass all of match.
func (p *Proxy) Requests(match ...Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r Request) bool { return !matches(r, match) })
}

// Count returns the number of Requests.
func (p *Proxy) Count(match ...Match) int { return len(p.Requests(match...)) }

// Forget empties the record of requests.
func (p *Proxy) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = nil
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	rule := p.record(describe(r))
	time.Sleep(time.Duration(p.delay.Load()))
	if rule == nil {
		p.forward.ServeHTTP(w, r)
		return
	}
	rule.hits.Add(1)
	rule.fault(Exchange{Writer: w, Request: r, Store: p.forward, Removed: rule.active.Done()})
}

// record notes r and returns the rule that applies to it, if any.
func (p *Proxy) record(r Request) *Rule {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, r)
	for _, rule := range p.rules {
		if rule.active.Err() == nil && matches(r, rule.matches) {
			return rule
		}
	}
	return nil
}

// buffers keeps the proxy's own cost out of benchmarks.
type buffers struct{ pool sync.Pool }

const bufferSize = 256 << 10

func (b *buffers) Get() []byte {
	if buf, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buf[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buf []byte) { b.pool.Put((*[bufferSize]byte)(buf)) }
