package price

import (
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
)

func TestCost(t *testing.T) {
	const most = 1<<32 - 1
	dearest := Price{Input: new(Max), Output: new(Max), LongCacheWrite: new(Max)}
	tiered := Price{Input: new(2 * grant.Dollar), Output: new(10 * grant.Dollar), LongContext: 1000}
	for _, c := range []struct {
		price  Price
		tokens Tokens
		want   grant.Money
	}{
		{Price{Input: new(grant.Dollar / 50)}, Tokens{Plain: 1}, 1},
		{dearest, Tokens{most, most, most, 0, most}, 4 * most * 1000},
		{tiered, Tokens{Plain: 900, LongCacheWrite: 100, Output: 10}, 900*2 + 100*4 + 10*10},
		{tiered, Tokens{Plain: 1001, Output: 10}, 1001*4 + 10*15},
	} {
		if got := c.price.Cost(c.tokens); got != c.want {
			t.Errorf("%+v costs %d, want %d", c.tokens, got, c.want)
		}
	}
}

func TestAHugeBoundDoesNotWrapAround(t *testing.T) {
	if got := (Price{Input: new(grant.Dollar)}).Bound(1<<32, 0, false); got < 4000*grant.Dollar {
		t.Errorf("got %v", got)
	}
}

// The library's fields for the cache mean different things in each of these.
func TestCachePrices(t *testing.T) {
	list := Of(Anthropic, OpenAI, Google)
	for name, want := range map[string][2]grant.Money{
		"claude-opus-5": {500_000, 6_250_000}, "gpt-5.5": {500_000, 5_000_000}, "gpt-4o": {1_250_000, 2_500_000}, "gemini-3.7-flash": {75_000, 750_000},
	} {
		m, ok := list.Find(name)
		if !ok {
			t.Fatalf("%s is not listed", name)
		}
		const part = 100_000
		if got := [2]grant.Money{10 * m.Cost(Tokens{CacheRead: part}), 10 * m.Cost(Tokens{CacheWrite: part})}; got != want {
			t.Errorf("a million tokens of %s cost %v to read and write, want %v", name, got, want)
		}
	}
}

func TestNearest(t *testing.T) {
	var list List
	for name, output := range map[string]grant.Money{"a-big-4-1": 75, "a-big-5": 25, "a-big-5-1-20270101": 30, "a-small-5": 5, "a-huge-5": 50, "b-1": 99} {
		list = append(list, Model{Name: name, Price: Price{Input: &output, Output: &output}})
	}
	for name, want := range map[string]string{"a-big-6": "a-big-5-1-20270101", "a-small-9-preview": "a-small-5", "a-new-6": "a-huge-5", "c-1": "", "7": ""} {
		if got, _ := list.Nearest(name); got.Name != want {
			t.Errorf("%s is charged as %q, want %q", name, got.Name, want)
		}
	}
}
