// Package modelmock stands in for OpenAI, Anthropic and Google on loopback. It speaks their wire formats, and answers each call
// differently, so that a test can tell a replayed answer from a new one.
package modelmock

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
)

// The key and the models that Config names.
const (
	// Secret is the name of the internal secret that must hold a key. Any value will do.
	Secret = "model-key"

	GPT      = "gpt-mock"
	Embedder = "embed-mock"
	Claude   = "claude-mock"
)

// Every answer reports the same usage, which at the prices of Config costs $0.002.
const (
	InputTokens  = 100
	OutputTokens = 20
)

// Request is one that the server has received.
type Request struct {
	Path   string
	Header http.Header
	Body   string
}

// Server is a running stand-in.
type Server struct {
	*httptest.Server

	mu       sync.Mutex
	requests []Request
	handler  http.HandlerFunc
}

// Start returns a server, which must be closed. The text of its Nth answer is "answer N".
func Start() *Server {
	s := new(Server)
	s.Server = httptest.NewServer(http.HandlerFunc(s.serve))
	return s
}

// Config returns the part of grantd's configuration file that names the server as both providers.
func (s *Server) Config() string {
	return fmt.Sprintf(`models:
  - name: mock-openai
    api: openai
    url: %[1]s/v1
    key: %[2]s
    prices:
      %[3]s: {input: 10, cache_read: 1, output: 50, context: 100000, max_output: 1000}
      %[4]s: {input: 20, context: 8192}
  - name: mock-anthropic
    api: anthropic
    url: %[1]s
    key: %[2]s
    prices:
      %[5]s: {input: 10, cache_read: 1, cache_write: 12.5, output: 50, context: 100000, max_output: 1000}
`, s.URL, Secret, GPT, Embedder, Claude)
}

// Requests returns what the server has received, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Override makes handler answer in the server's place, until it is called with nil.
func (s *Server) Override(handler http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = handler
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body := Body(r)
	s.mu.Lock()
	s.requests = append(s.requests, Request{r.URL.RequestURI(), r.Header, body})
	n, handler := len(s.requests), s.handler
	s.mu.Unlock()
	if handler != nil {
		handler(w, r)
		return
	}
	Answer(w, r, fmt.Sprint("answer ", n))
}
