package models

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

func providers(t *testing.T, text string) map[string]*Provider {
	configured, err := conf.Decode[[]Provider]("providers", []byte(text))
	if err == nil {
		configured, err = withBuiltins(configured)
	}
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]*Provider{}
	for i, p := range configured {
		byName[p.Name] = &configured[i]
	}
	return byName
}

func TestOffers(t *testing.T) {
	all := providers(t, `
- {name: anthropic, prices: {claude-opus-5: {output: 7}}}
- {name: proxy, api: openai, url: 'http://proxy', key: k}
- {name: strict, api: openai, url: 'http://proxy', key: k, builtin_prices: listed}
- {name: closed, api: openai, url: 'http://proxy', key: k, builtin_prices: none}`)
	for _, c := range []struct {
		provider, model, pricedAs string
		output                    grant.Money // dollars; 0 if there is no offer
	}{
		{"anthropic", "claude-opus-5", "", 7},
		{"anthropic", "claude-haiku-4-5", "", 5},
		{"anthropic", "claude-haiku-99", "claude-haiku-4-5-20251001", 5},
		{"anthropic", "gpt-5", "", 0},
		{"openai", "gpt-5", "", 10},
		{"openai", "gpt-6-comet", "gpt-5.6-sol", 30},
		{"openai", "gpt-6-comet-pro", "gpt-5.5-pro", 180},
		{"proxy", "claude-opus-5", "", 25},
		{"proxy", "llama3", "", 0},
		{"strict", "gpt-5", "", 10},
		{"strict", "gpt-99", "", 0},
		{"closed", "gpt-5", "", 0},
	} {
		o, ok := all[c.provider].offer(c.model)
		if ok != (c.output > 0) || ok && (*o.price.Output != c.output*grant.Dollar || o.pricedAs != c.pricedAs) {
			t.Errorf("%s at %s: got %+v, %t", c.model, c.provider, o, ok)
		}
	}
}

func TestAKeyForAnotherServerDoesNotGoToABuiltinOne(t *testing.T) {
	if all := providers(t, `[{name: azure, api: openai, url: 'http://proxy', key: openai}]`); all["openai"] != nil || all["google"] == nil {
		t.Errorf("got %v", all)
	}
}

func TestBadProviders(t *testing.T) {
	const good = "name: p, key: k, api: openai, url: 'https://a.example/v1', "
	for text, want := range map[string]string{
		"name: p, key: k, api: bedrock":                                                         "its api",
		"name: p, key: k, api: openai":                                                          "its url",
		"name: p, key: k, api: openai, url: 'https://u:pw@a.example'":                           "no password",
		good + "prices: {m: {output: 1, context: 9, max_output: 9}}":                            "needs input",
		good + "builtin_prices: all":                                                            "its builtin_prices",
		good + "prices: {m: {input: 1}}":                                                        "needs context",
		good + "prices: {m: {input: 1, output: 1, context: 9}}":                                 "needs max_output",
		good + "prices: {m: {input: 5000, context: 9}}":                                         "the limit is $1000.00",
		"name: p, key: k, api: anthropic, url: 'http://a', prices: {m: {input: 1, context: 9}}": "needs cache_write",
	} {
		p, err := conf.Decode[Provider]("provider", []byte("{"+text+"}"))
		if err == nil {
			_, err = New(nil, nil, []Provider{p})
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
