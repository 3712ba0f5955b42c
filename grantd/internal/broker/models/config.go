package models

import (
	"errors"
	"fmt"
	"net/url"

	"github.com/grantfs/grantfs/grantd/grant"
)

// API is a protocol that providers speak. It is also the first segment below the service's base URL.
type API string

// The APIs.
const (
	OpenAI    API = "openai"
	Anthropic API = "anthropic"
)

// Provider is an upstream and its price table, as grantd's configuration gives them.
type Provider struct {
	Name string `yaml:"name"`
	API  API    `yaml:"api"`
	// URL is what the API's own client takes as its base URL.
	URL string `yaml:"url"`
	// Key names an internal secret. Whoever owns the one that a call uses pays for that call.
	Key    string           `yaml:"key"`
	Prices map[string]Price `yaml:"prices"`

	base *url.URL
}

// Price is what a million tokens of a model cost, and how many of them one call can use.
type Price struct {
	Input  *grant.Money `yaml:"input"`
	Output *grant.Money `yaml:"output"`
	// CacheRead and CacheWrite are the price of Input if they are absent.
	CacheRead  *grant.Money `yaml:"cache_read"`
	CacheWrite *grant.Money `yaml:"cache_write"`
	// LongCacheWrite is for a call that asks for more than the default lifetime in the cache.
	LongCacheWrite *grant.Money `yaml:"long_cache_write"`
	// Context is the most input tokens that the model accepts.
	Context int64 `yaml:"context"`
	// MaxOutput is the limit on output tokens for a call that sets none.
	MaxOutput int64 `yaml:"max_output"`
}

// Within these limits, which are far above any real model's, no cost overflows.
const (
	maxPrice   = 1000 * grant.Dollar
	maxTokens  = 20_000_000
	maxChoices = 128
)

// check returns what is wrong with p, and parses its URL.
func (p *Provider) check() (err error) {
	p.base, err = url.Parse(p.URL)
	switch {
	case p.Name == "" || p.Key == "":
		return errors.New("it needs a name, and as its key the name of an internal secret")
	case p.API != OpenAI && p.API != Anthropic:
		return fmt.Errorf("its api must be %s or %s, not %.40q", OpenAI, Anthropic, p.API)
	case err != nil || p.base.Scheme != "https" && p.base.Scheme != "http" || p.base.Host == "" || p.base.User != nil || p.base.RawQuery != "":
		return errors.New("its url must start with https:// or http://, and have no password or query")
	case grant.CheckSecretName(p.Key) != nil:
		return errors.New("its key must be the name of an internal secret, such as openai-key")
	}
	for model, price := range p.Prices {
		if err := price.check(p.API); err != nil {
			return fmt.Errorf("the price of %.100q %w", model, err)
		}
	}
	return nil
}

func (p Price) check(api API) error {
	for _, amount := range []*grant.Money{p.Input, p.Output, p.CacheRead, p.CacheWrite, p.LongCacheWrite} {
		if amount != nil && *amount > maxPrice {
			return fmt.Errorf("has %v for a million tokens, and the limit is %v", *amount, maxPrice)
		}
	}
	switch {
	case p.Input == nil:
		return errors.New("needs input, in dollars for a million tokens")
	case p.Context < 1 || p.Context > maxTokens:
		return fmt.Errorf("needs context, the model's window of 1 to %d tokens", maxTokens)
	case p.Output != nil && (p.MaxOutput < 1 || p.MaxOutput > maxTokens):
		return fmt.Errorf("needs max_output, of 1 to %d tokens", maxTokens)
	case api == Anthropic && p.CacheWrite == nil:
		return errors.New("needs cache_write, which Anthropic prices above input")
	}
	return nil
}
