package models

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
)

// account is a provider, and the key of whoever pays there.
type account struct {
	*Provider
	payer api.Owner
	key   string
}

// accountAt returns nil if none of those who could pay has a key. They are the root grant's, whoever it delegates to.
func (s *Service) accountAt(ctx context.Context, p *Provider, c *grant.Claims) (*account, error) {
	for _, payer := range broker.Owners(c) {
		if key, err := s.broker.Credential(ctx, payer, p.Key); api.CodeOf(err) != api.CodeNotFound {
			return &account{p, payer, strings.TrimSpace(key)}, err
		}
	}
	return nil, nil
}

// choose returns the first provider that has a price for the model, and someone to pay it.
func (s *Service) choose(ctx context.Context, run *broker.Run, req *request) (*account, error) {
	f := failf(http.StatusForbidden, "add it to a provider's prices in grantd's configuration",
		"cannot call the model %s: it has no price at any provider of the %s API", req.model, req.api)
	for i, p := range s.providers {
		if _, priced := p.Prices[req.model]; !priced || p.API != req.api {
			continue
		}
		if a, err := s.accountAt(ctx, &s.providers[i], run.Claims); a != nil || err != nil {
			return a, err
		}
		f = failf(http.StatusForbidden, "set one with: grantfs secret set "+p.Key+" --internal",
			"cannot call the model %s: %s has a key for %s", req.model, broker.NoOwner(run.Claims), p.Name)
	}
	return nil, s.refuse(ctx, run, req.model, f)
}

// list answers with the models that the run can call. The provider's own list would name those of the payer's account.
func (s *Service) list(ctx context.Context, run *broker.Run) (*http.Response, error) {
	type model struct {
		ID       string `json:"id"`
		Object   string `json:"object"`
		Created  int64  `json:"created"`
		Provider string `json:"owned_by"`
	}
	found := map[string]model{}
	for i, p := range slices.Backward(s.providers) {
		a, err := s.accountAt(ctx, &s.providers[i], run.Claims)
		if err != nil {
			return nil, err
		}
		for name := range p.Prices {
			if a != nil && p.API == OpenAI && run.Rules.Check(grant.CallModel, name, false).Allowed {
				found[name] = model{ID: name, Object: "model", Provider: p.Name}
			}
		}
	}
	body, err := json.Marshal(struct {
		Object string  `json:"object"`
		Data   []model `json:"data"`
	}{"list", slices.SortedFunc(maps.Values(found), func(a, b model) int { return strings.Compare(a.ID, b.ID) })})
	return recorded{http.StatusOK, "application/json", body}.response(), err
}
