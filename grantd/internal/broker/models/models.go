// Package models lets a run call Anthropic's, OpenAI's and Google's APIs within its grant's models, rate and budget. It
// reserves the most that a call can cost, and settles on the usage in the reply.
package models

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxRequest is the limit of Anthropic's own API.
	maxRequest = 32 << 20
	// The calls under one root grant wait while their requests take familyMemory. Each counts as at least minRequestMemory,
	// which bounds their number.
	familyMemory     = 2 * maxRequest
	minRequestMemory = familyMemory / 256
	// placeholder is the key that a sandbox has, since the clients do not start without one.
	placeholder = "grantfs-adds-the-key"
)

// Service is the broker.Service for models.
type Service struct {
	broker    *broker.Broker
	records   *records.Records
	providers []Provider
	memory    *lru.Cache[fair.Tenant, *semaphore.Weighted]
	saving    *semaphore.Weighted
	families  *lru.Cache[string, *family]
	seen      *lru.Cache[seenKey, int64]
}

// New returns a service for the configured providers, which it prefers in their order, and for the built-in ones.
func New(b *broker.Broker, r *records.Records, configured []Provider) (s *Service, err error) {
	s = &Service{broker: b, records: r, saving: semaphore.NewWeighted(maxSaving)}
	s.memory, _ = lru.New[fair.Tenant, *semaphore.Weighted](1 << 14) // fails only for a size below 1
	s.families, _ = lru.New[string, *family](1 << 14)
	s.seen, _ = lru.New[seenKey, int64](maxSeen)
	s.providers, err = withBuiltins(configured)
	return s, err
}

// Environment implements broker.Service.
func (s *Service) Environment(ctx context.Context, run *broker.Run, base string) ([]api.Variable, error) {
	if len(run.Claims.Models) == 0 {
		return nil, nil
	}
	var usable []string
	var gemini bool
	for _, protocol := range []wire.API{wire.Anthropic, wire.OpenAI, wire.Gemini} {
		models, err := s.callable(ctx, run, protocol)
		if err != nil {
			return nil, err
		}
		if len(models) > 0 {
			usable, gemini = append(usable, string(protocol)+"="+models[0].model), protocol == wire.Gemini
		}
	}
	variables := []api.Variable{
		{Name: api.ModelsVariable, Value: strings.Join(usable, ",")},
		{Name: "OPENAI_BASE_URL", Value: base + "/" + string(wire.OpenAI)}, {Name: "OPENAI_API_KEY", Value: placeholder},
		{Name: "ANTHROPIC_BASE_URL", Value: base + "/" + string(wire.Anthropic)}, {Name: "ANTHROPIC_API_KEY", Value: placeholder},
	}
	// These names are not reserved, so a run that has no Gemini model here keeps its own values.
	if gemini {
		variables = append(variables, api.Variable{Name: "GOOGLE_GEMINI_BASE_URL", Value: base + "/" + string(wire.Gemini)},
			api.Variable{Name: "GEMINI_API_KEY", Value: placeholder}, api.Variable{Name: "GOOGLE_GENERATIVE_AI_API_KEY", Value: placeholder})
	}
	return variables, nil
}

// apiOf returns the API that a request's path names.
func apiOf(r *http.Request) wire.API {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return wire.API(first)
}

// Serve implements broker.Service.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request, run *broker.Run) error {
	path := wire.Unversioned(r.URL.Path)
	var reply *http.Response
	var err error
	switch route, found := wire.Find(path); {
	case found && r.Method == http.MethodPost:
		var body []byte
		var release func()
		body, release, err = s.read(r, run)
		if err != nil {
			break
		}
		defer release()
		reply, err = s.answer(r, run, route, body)
	case found && r.Method == http.MethodGet:
		// On this status Codex gives up its WebSocket at once, and posts.
		err = failf(http.StatusUpgradeRequired, "", "grantd streams over HTTP, and not over a WebSocket")
	case r.Method == http.MethodGet && path == "/"+string(apiOf(r))+"/models":
		reply, err = s.list(r.Context(), run, apiOf(r))
	case r.Method == http.MethodHead:
		return nil // Claude Code opens its connection early with one
	default:
		asked := r.Method + " " + r.URL.Path
		err = s.refuse(r.Context(), run, asked, failf(http.StatusNotFound,
			"it serves the calls that generate text, embed it, count its tokens and list models", "grantd does not pass on %.200q", asked))
	}
	if err == nil {
		return broker.Relay(w, reply)
	}
	if f, ok := errors.AsType[*failure](err); ok {
		f.write(w, r)
		return nil
	}
	return err
}

// Explain implements broker.Explainer.
func (s *Service) Explain(w http.ResponseWriter, r *http.Request, e *api.Error) {
	f := failf(e.Code.Status(), e.Hint, "%s", e.Message)
	if e.Code == api.CodeUnavailable {
		f.wait = time.Second
	}
	f.write(w, r)
}

// read returns a request's body, and the function that releases the memory that it takes.
func (s *Service) read(r *http.Request, run *broker.Run) (body []byte, release func(), err error) {
	free := semaphore.NewWeighted(familyMemory)
	if earlier, ok, _ := s.memory.PeekOrAdd(fair.Root(run.Claims), free); ok {
		free = earlier
	}
	taken := int64(maxRequest)
	if r.ContentLength >= 0 {
		taken = min(max(r.ContentLength, minRequestMemory), maxRequest)
	}
	if err := free.Acquire(r.Context(), taken); err != nil {
		return nil, nil, err
	}
	body, err = io.ReadAll(io.LimitReader(r.Body, maxRequest+1))
	if err != nil {
		err = failf(http.StatusBadRequest, "", "the request was cut short: %v", err)
	} else if len(body) > maxRequest {
		err = failf(http.StatusRequestEntityTooLarge, "", "the request is over the limit of %v", grant.Size(maxRequest))
	}
	if err != nil {
		free.Release(taken)
		return nil, nil, err
	}
	used := max(int64(len(body)), minRequestMemory)
	free.Release(taken - used)
	return body, func() { free.Release(used) }, nil
}

// answer checks a call, and answers it from a provider or from the record.
func (s *Service) answer(r *http.Request, run *broker.Run, route wire.Route, body []byte) (*http.Response, error) {
	ctx := r.Context()
	req, err := route.Parse(body)
	if err != nil {
		return nil, s.refuse(ctx, run, cmp.Or(req.Model, r.URL.Path), failf(http.StatusBadRequest, "", "cannot make this call: %v", err))
	}
	if err := s.broker.Check(ctx, run, grant.CallModel, req.Model); err != nil {
		return nil, err
	}
	if follows := run.Record.Follows; follows.As == receipt.Replay {
		return s.replay(ctx, run, follows.Run, req)
	}
	return s.forward(r, run, req)
}

// refuse puts a refusal in the run's log, and returns it.
func (s *Service) refuse(ctx context.Context, run *broker.Run, target string, f *failure) error {
	return s.broker.Refuse(ctx, run, receipt.Event{Action: grant.CallModel, Target: target, Reason: f.message}, f)
}
