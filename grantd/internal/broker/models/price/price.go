// Package price says what a model's tokens cost, from an operator's table or from the built-in list.
package price

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Price is what a million tokens of a model cost, and how many of them one call can use.
type Price struct {
	Input  *grant.Money `yaml:"input"`
	Output *grant.Money `yaml:"output"`
	// CacheRead and CacheWrite are the price of Input if they are absent.
	CacheRead  *grant.Money `yaml:"cache_read"`
	CacheWrite *grant.Money `yaml:"cache_write"`
	// LongCacheWrite is for more than the default lifetime in the cache. It is twice Input if it is absent.
	LongCacheWrite *grant.Money `yaml:"long_cache_write"`
	// LongContext is the number of input tokens past which a call pays twice for input and 1.5 times for output.
	LongContext int64 `yaml:"long_context"`
	// Context is the most input tokens that the model accepts.
	Context int64 `yaml:"context"`
	// MaxOutput is the limit on output tokens for a call that sets none.
	MaxOutput int64 `yaml:"max_output"`
}

// Within these limits, which are far above any real model's, no cost overflows.
const (
	Max       = 1000 * grant.Dollar
	MaxTokens = 20_000_000
)

// Check returns what is wrong with p, as the end of a sentence about it.
func (p Price) Check() error {
	for _, amount := range []*grant.Money{p.Input, p.Output, p.CacheRead, p.CacheWrite, p.LongCacheWrite} {
		if amount != nil && *amount > Max {
			return fmt.Errorf("has %v for a million tokens, and the limit is %v", *amount, Max)
		}
	}
	switch {
	case p.Input == nil:
		return errors.New("needs input, in dollars for a million tokens")
	case p.Context < 1 || p.Context > MaxTokens:
		return fmt.Errorf("needs context, the model's window of 1 to %d tokens", MaxTokens)
	case p.Output != nil && (p.MaxOutput < 1 || p.MaxOutput > MaxTokens):
		return fmt.Errorf("needs max_output, of 1 to %d tokens", MaxTokens)
	case p.LongContext < 0:
		return errors.New("has a long_context below 0")
	}
	return nil
}

// Or returns p with what it lacks taken from other. A surcharge is not taken, since it belongs to other's own prices.
func (p Price) Or(other Price) Price {
	return Price{
		Input: cmp.Or(p.Input, other.Input), Output: cmp.Or(p.Output, other.Output),
		CacheRead: cmp.Or(p.CacheRead, other.CacheRead), CacheWrite: cmp.Or(p.CacheWrite, other.CacheWrite),
		LongCacheWrite: p.LongCacheWrite, LongContext: p.LongContext,
		Context: cmp.Or(p.Context, other.Context), MaxOutput: cmp.Or(p.MaxOutput, other.MaxOutput),
	}
}

// Tokens are those of one call, split by price.
type Tokens struct{ Plain, CacheRead, CacheWrite, LongCacheWrite, Output uint32 }

// Input is all but the output.
func (t Tokens) Input() int64 {
	return int64(t.Plain) + int64(t.CacheRead) + int64(t.CacheWrite) + int64(t.LongCacheWrite)
}

// Cost rounds up, so that no number of small calls is free.
func (p Price) Cost(t Tokens) grant.Money {
	at := func(n uint32, rate *grant.Money) uint64 { return uint64(n) * uint64(*rate) }
	input := at(t.Plain, p.Input) + at(t.CacheRead, cmp.Or(p.CacheRead, p.Input)) + at(t.CacheWrite, cmp.Or(p.CacheWrite, p.Input)) +
		at(t.LongCacheWrite, cmp.Or(p.LongCacheWrite, new(2**p.Input)))
	output := at(t.Output, cmp.Or(p.Output, new(grant.Money)))
	const million = 1_000_000
	if p.LongContext > 0 && t.Input() > p.LongContext {
		// Half of 2 and of 1.5, over half a million: the doubled sum could overflow.
		return grant.Money((input + output - output/4 + million/2 - 1) / (million / 2))
	}
	return grant.Money((input + output + million - 1) / million)
}

// Bound returns the most that so many tokens can cost, however the provider's cache treats the input.
func (p Price) Bound(input, output int64, longCache bool) grant.Money {
	in, out := uint32(min(input, math.MaxUint32)), uint32(min(output, math.MaxUint32))
	bound := max(p.Cost(Tokens{Plain: in, Output: out}), p.Cost(Tokens{CacheRead: in, Output: out}), p.Cost(Tokens{CacheWrite: in, Output: out}))
	if longCache {
		return max(bound, p.Cost(Tokens{LongCacheWrite: in, Output: out}))
	}
	return bound
}
