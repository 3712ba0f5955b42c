package models

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/price"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
)

// Fallback says how far the built-in prices serve for a model that a provider's own table lacks.
type Fallback string

// The fallbacks.
const (
	// Nearest also charges a model that is newer than the built-in list, as the dearest of its family.
	Nearest Fallback = "nearest"
	Listed  Fallback = "listed"
	None    Fallback = "none"
)

// Provider is an upstream and its prices, as grantd's configuration gives them.
type Provider struct {
	Name string   `yaml:"name"`
	API  wire.API `yaml:"api"`
	// URL is what the API's own client takes as its base URL.
	URL string `yaml:"url"`
	// Key names an internal secret. Whoever owns the one that a call uses pays for that call.
	Key           string                 `yaml:"key"`
	Prices        map[string]price.Price `yaml:"prices"`
	BuiltinPrices Fallback               `yaml:"builtin_prices"`
	// These three are the wire.Rules for the provider's calls.
	Tools  map[string]grant.Money `yaml:"tools"`
	Allow  []string               `yaml:"allow"`
	Refuse []string               `yaml:"refuse"`

	base *url.URL
	list price.List
}

// builtins need no configuration, only a key in the secret of the same name.
var builtins = []struct {
	name, url, maker string
	api              wire.API
}{
	{"anthropic", "https://api.anthropic.com", price.Anthropic, wire.Anthropic},
	{"openai", "https://api.openai.com/v1", price.OpenAI, wire.OpenAI},
	{"google", "https://generativelanguage.googleapis.com", price.Google, wire.Gemini},
}

// withBuiltins returns the configured providers and then the built-in ones, ready for use.
func withBuiltins(configured []Provider) ([]Provider, error) {
	all := slices.Clone(configured)
	for _, b := range builtins {
		// A key that the operator meant for another server must not go to this one.
		if !slices.ContainsFunc(configured, func(p Provider) bool { return p.Name == b.name || p.Key == b.name }) {
			all = append(all, Provider{Name: b.name})
		}
	}
	for i := range all {
		if err := all[i].prepare(); err != nil {
			return nil, fmt.Errorf("cannot use the model provider %.100q: %w", all[i].Name, err)
		}
	}
	return all, nil
}

// prepare fills in p's defaults, and returns what is wrong with it.
func (p *Provider) prepare() (err error) {
	makers := []string{price.Anthropic, price.OpenAI, price.Google} // a proxy may offer any model in any API
	for _, b := range builtins {
		if p.Name == b.name {
			p.API, p.URL, p.Key = cmp.Or(p.API, b.api), cmp.Or(p.URL, b.url), cmp.Or(p.Key, b.name)
		}
		if strings.TrimSuffix(p.URL, "/") == b.url {
			makers = []string{b.maker}
		}
	}
	p.BuiltinPrices = cmp.Or(p.BuiltinPrices, Nearest)
	p.base, err = url.Parse(p.URL)
	switch {
	case p.Name == "" || p.Key == "":
		return errors.New("it needs a name, and as its key the name of an internal secret")
	case p.API != wire.OpenAI && p.API != wire.Anthropic && p.API != wire.Gemini:
		return fmt.Errorf("its api must be %s, %s or %s, not %.40q", wire.OpenAI, wire.Anthropic, wire.Gemini, p.API)
	case err != nil || p.base.Scheme != "https" && p.base.Scheme != "http" || p.base.Host == "" || p.base.User != nil || p.base.RawQuery != "":
		return errors.New("its url must start with https:// or http://, and have no password or query")
	case grant.CheckSecretName(p.Key) != nil:
		return errors.New("its key must be the name of an internal secret, such as openai-key")
	case p.BuiltinPrices != Nearest && p.BuiltinPrices != Listed && p.BuiltinPrices != None:
		return fmt.Errorf("its builtin_prices must be %s, %s or %s, not %.40q", Nearest, Listed, None, p.BuiltinPrices)
	}
	for tool, each := range p.Tools {
		if each > price.Max {
			return fmt.Errorf("its tool %.100q costs %v a use, and the limit is %v", tool, each, price.Max)
		}
	}
	if p.BuiltinPrices != None {
		p.list = append(price.At(p.base), price.Of(makers...)...)
	}
	return p.completePrices()
}

func (p *Provider) completePrices() error {
	p.Prices = maps.Clone(p.Prices)
	for model, own := range p.Prices {
		if listed, ok := p.list.Find(model); ok {
			own = own.Or(listed.Price)
		}
		if err := own.Check(); err != nil {
			return fmt.Errorf("the price of %.100q %w", model, err)
		}
		if p.API == wire.Anthropic && own.CacheWrite == nil {
			return fmt.Errorf("the price of %.100q needs cache_write, which Anthropic prices above input", model)
		}
		p.Prices[model] = own
	}
	return nil
}

// offer is a provider's price for a model.
type offer struct {
	*Provider
	price price.Price
	// rank is lower the surer it is that the provider has the model.
	rank int
	// pricedAs is the model whose price stands in for one that is not listed.
	pricedAs string
	// byOpenAI means that the model, or the server, is OpenAI's.
	byOpenAI bool
}

func (p *Provider) offer(model string) (o offer, ok bool) {
	listed, ok := p.list.Find(model)
	host := p.base.Hostname()
	o = offer{Provider: p, byOpenAI: listed.Maker == price.OpenAI || host == "api.openai.com" || strings.HasSuffix(host, ".azure.com")}
	if own, priced := p.Prices[model]; priced {
		o.price = own
		return o, true
	}
	o.rank = 1
	if len(p.Prices) > 0 {
		o.rank = 2 // its table may be all that it has
	}
	if !ok && p.BuiltinPrices == Nearest {
		listed, ok = p.list.Nearest(model)
		o.pricedAs, o.byOpenAI = listed.Name, o.byOpenAI || listed.Maker == price.OpenAI
	}
	o.price = listed.Price
	return o, ok
}
