package models

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
)

// account is the key of whoever pays at a provider.
type account struct {
	payer api.Owner
	key   string
}

// accountAt returns nil if none of those who could pay has a key. They are the root grant's, whoever it delegates to.
func (s *Service) accountAt(ctx context.Context, p *Provider, c *grant.Claims) (*account, error) {
	for _, payer := range broker.Owners(c) {
		if key, err := s.broker.Credential(ctx, payer, p.Key); api.CodeOf(err) != api.CodeNotFound {
			return &account{payer, strings.TrimSpace(key)}, err
		}
	}
	return nil, nil
}

// choose returns the first provider that has a price for the model, and someone to pay it.
func (s *Service) choose(ctx context.Context, run *broker.Run, req *wire.Request) (offer, *account, error) {
	var offers []offer
	for i := range s.providers {
		if p := &s.providers[i]; p.API == req.API {
			if o, ok := p.offer(req.Model); ok {
				offers = append(offers, o)
			}
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(a.rank, b.rank) })
	for _, o := range offers {
		if a, err := s.accountAt(ctx, o.Provider, run.Claims); a != nil || err != nil {
			return o, a, err
		}
	}
	f := failf(http.StatusForbidden, "add it to a provider's prices in grantd's configuration",
		"cannot call the model %s: it has no price at any provider of the %s API", req.Model, req.API)
	if len(offers) > 0 {
		f = failf(http.StatusForbidden, "set one with: grantfs secret set "+offers[0].Key+" --internal",
			"cannot call the model %s: %s has a key for %s", req.Model, broker.NoOwner(run.Claims), offers[0].Name)
	}
	return offer{}, nil, s.refuse(ctx, run, req.Model, f)
}

// listing is a model, and the provider that would be called for it.
type listing struct{ model, provider string }

// callable returns the listed models of an API that a run can call, in the order of the providers and their lists.
func (s *Service) callable(ctx context.Context, run *broker.Run, protocol wire.API) (found []listing, _ error) {
	listed := map[string]bool{}
	for i, p := range s.providers {
		if p.API != protocol {
			continue
		}
		a, err := s.accountAt(ctx, &s.providers[i], run.Claims)
		if err != nil {
			return nil, err
		}
		if a == nil {
			continue
		}
		for _, name := range p.models(run.Claims.Models) {
			if !listed[name] && run.Rules.Check(grant.CallModel, name, false).Allowed {
				listed[name], found = true, append(found, listing{name, p.Name})
			}
		}
	}
	return found, nil
}

// models returns the names in p's own table or, if it has none, those in the built-in list and any of the granted names
// for which p has a price.
func (p *Provider) models(granted []string) (names []string) {
	if len(p.Prices) > 0 {
		return slices.Sorted(maps.Keys(p.Prices))
	}
	for _, m := range p.list {
		names = append(names, m.Name)
	}
	for _, name := range granted {
		if _, priced := p.offer(name); priced && !strings.HasSuffix(name, "*") {
			names = append(names, name)
		}
	}
	return names
}

// list answers with the models that the run can call. The provider's own list would name those of the payer's account.
func (s *Service) list(ctx context.Context, run *broker.Run, protocol wire.API) (*http.Response, error) {
	found, err := s.callable(ctx, run, protocol)
	if err != nil {
		return nil, err
	}
	// Each API's clients ignore the others' members.
	type model struct {
		ID          string `json:"id"`
		Object      string `json:"object"`
		Created     int64  `json:"created"`
		Provider    string `json:"owned_by"`
		Type        string `json:"type"`
		DisplayName string `json:"display_name"`
		Name        string `json:"name"`
	}
	var models []model
	for _, l := range found {
		models = append(models, model{ID: l.model, Object: "model", Provider: l.provider, Type: "model", DisplayName: l.model, Name: "models/" + l.model})
	}
	reply := struct {
		Object string  `json:"object"`
		Data   []model `json:"data"`
		Models []model `json:"models,omitempty"`
	}{Object: "list", Data: models}
	if protocol == wire.Gemini {
		reply.Data, reply.Models = nil, models
	}
	body, err := json.Marshal(reply)
	return recorded{http.StatusOK, "application/json", body}.response(), err
}
