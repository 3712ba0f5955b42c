package models

import (
	"cmp"
	"errors"

	"github.com/grantfs/grantfs/grantd/grant"
)

// tokens are those of one call, split by price.
type tokens struct{ plain, cacheRead, cacheWrite, output uint32 }

func (t tokens) input() int64 { return int64(t.plain) + int64(t.cacheRead) + int64(t.cacheWrite) }

// rates are the prices of a million tokens in one call.
type rates struct{ plain, cacheRead, cacheWrite, output grant.Money }

// cost rounds up, so that no number of small calls is free.
func (r rates) cost(t tokens) grant.Money {
	const million = 1_000_000
	sum := uint64(t.plain)*uint64(r.plain) + uint64(t.cacheRead)*uint64(r.cacheRead) +
		uint64(t.cacheWrite)*uint64(r.cacheWrite) + uint64(t.output)*uint64(r.output)
	return grant.Money((sum + million - 1) / million)
}

// quote returns the rates of a request, and the most that it can cost at them.
func (p Price) quote(req *request) (r rates, bound grant.Money, err error) {
	if req.free {
		return rates{}, 0, nil
	}
	r = rates{plain: *p.Input, cacheRead: *cmp.Or(p.CacheRead, p.Input), cacheWrite: *cmp.Or(p.CacheWrite, p.Input)}
	if req.longCache {
		if p.LongCacheWrite == nil {
			return r, 0, errors.New("its price has no long_cache_write, and the call asks for a longer time in the cache")
		}
		r.cacheWrite = max(r.cacheWrite, *p.LongCacheWrite)
	}
	// A batch of embeddings may fill the context many times over.
	input, output := req.textTokens+preamble, int64(0)
	if req.generates() {
		if p.Output == nil {
			return r, 0, errors.New("its price has no output, so it can only make embeddings")
		}
		r.output, output = *p.Output, cmp.Or(req.limit, p.MaxOutput)*req.choices
		if req.opaque || input > p.Context {
			input = p.Context
		}
	}
	highest := rates{plain: max(r.plain, r.cacheRead, r.cacheWrite), output: r.output}
	return r, highest.cost(tokens{plain: uint32(input), output: uint32(output)}), nil
}

// preamble is the most tokens that a provider is taken to add to a prompt, for its template and to explain tools.
const preamble = 2048
