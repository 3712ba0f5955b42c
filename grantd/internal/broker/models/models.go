// Package models lets a run call OpenAI's and Anthropic's APIs within its grant's models, rate and budget. It passes on
// only calls whose cost it can bound, reserves that bound, and settles on the usage in the reply.
package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxRequest is the limit of Anthropic's own API.
	maxRequest = 32 << 20
	// A run's calls wait while its requests take runMemory. Each counts as at least minRequestMemory, which bounds their number.
	runMemory        = 2 * maxRequest
	minRequestMemory = runMemory / 256
	// placeholder is the key that a sandbox has, since the clients do not start without one.
	placeholder = "grantfs-adds-the-key"
)

// Service is the broker.Service for models.
type Service struct {
	broker    *broker.Broker
	records   *records.Records
	providers []Provider
	memory    *lru.Cache[string, *semaphore.Weighted]
	saving    *semaphore.Weighted
}

// New returns a service for the providers, which it prefers in their order, or what is wrong with one of them.
func New(b *broker.Broker, r *records.Records, providers []Provider) (*Service, error) {
	s := &Service{broker: b, records: r, providers: slices.Clone(providers), saving: semaphore.NewWeighted(maxSaving)}
	for i := range s.providers {
		if err := s.providers[i].check(); err != nil {
			return nil, fmt.Errorf("cannot use the model provider %.100q: %w", providers[i].Name, err)
		}
	}
	var err error
	s.memory, err = lru.New[string, *semaphore.Weighted](1 << 14)
	return s, err
}

// Environment implements broker.Service.
func (s *Service) Environment(_ context.Context, run *broker.Run, base string) ([]api.Variable, error) {
	if len(run.Claims.Models) == 0 {
		return nil, nil
	}
	return []api.Variable{
		{Name: "OPENAI_BASE_URL", Value: base + "/" + string(OpenAI)}, {Name: "OPENAI_API_KEY", Value: placeholder},
		{Name: "ANTHROPIC_BASE_URL", Value: base + "/" + string(Anthropic)}, {Name: "ANTHROPIC_API_KEY", Value: placeholder},
	}, nil
}

// Serve implements broker.Service.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request, run *broker.Run) error {
	route := r.Method + " " + r.URL.Path
	var reply *http.Response
	var err error
	switch e := endpoints[route]; {
	case e != nil:
		var body []byte
		var release func()
		body, release, err = s.read(r, run)
		if err != nil {
			break
		}
		defer release()
		reply, err = s.answer(r, run, e, body)
	case route == "GET /openai/models":
		reply, err = s.list(r.Context(), run)
	default:
		err = s.refuse(r.Context(), run, route, failf(http.StatusNotFound,
			"it serves OpenAI's chat completions, responses, embeddings and model list, and Anthropic's messages and token counts",
			"grantd does not pass on %.200q", route))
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
	free := semaphore.NewWeighted(runMemory)
	if earlier, ok, _ := s.memory.PeekOrAdd(run.ID, free); ok {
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
func (s *Service) answer(r *http.Request, run *broker.Run, e *endpoint, body []byte) (*http.Response, error) {
	ctx := r.Context()
	req, err := e.parse(body)
	if err != nil {
		return nil, s.refuse(ctx, run, cmp.Or(req.model, e.path), failf(http.StatusBadRequest, "", "cannot make this call: %v", err))
	}
	if err := s.broker.Check(ctx, run, grant.CallModel, req.model); err != nil {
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
