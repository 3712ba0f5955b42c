package price

import (
	"cmp"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"charm.land/catwalk/pkg/catwalk"
	"charm.land/catwalk/pkg/embedded"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Model is an entry of a List.
type Model struct {
	Price
	Name string
	// Maker is the id of the list's provider, such as "openai".
	Maker string
}

// List is a list of built-in prices.
type List []Model

// The makers whose models every provider may offer.
const (
	Anthropic = string(catwalk.InferenceProviderAnthropic)
	OpenAI    = string(catwalk.InferenceProviderOpenAI)
	Google    = string(catwalk.InferenceProviderGemini)
)

var providers = sync.OnceValue(embedded.GetAll)

// Of returns the models of the makers.
func Of(makers ...string) List {
	return listWhere(func(p catwalk.Provider) bool { return slices.Contains(makers, string(p.ID)) })
}

// At returns the models of the provider at a base URL, if the library knows one there.
func At(base *url.URL) List {
	return listWhere(func(p catwalk.Provider) bool {
		return strings.TrimSuffix(p.APIEndpoint, "/") == strings.TrimSuffix(base.String(), "/")
	})
}

func listWhere(wanted func(catwalk.Provider) bool) (list List) {
	for _, p := range providers() {
		if !wanted(p) {
			continue
		}
		for _, m := range p.Models {
			// A model of a flat-rate plan is listed as free.
			if price := convert(string(p.ID), m); m.CostPer1MIn > 0 && price.Check() == nil {
				list = append(list, Model{price, m.ID, string(p.ID)})
			}
		}
	}
	return list
}

func convert(maker string, m catwalk.Model) Price {
	dollars := func(amount float64) *grant.Money { return new(grant.Money(math.Round(amount * float64(grant.Dollar)))) }
	p := Price{Input: dollars(m.CostPer1MIn), Output: dollars(m.CostPer1MOut), Context: m.ContextWindow, MaxOutput: m.DefaultMaxTokens}
	// The library's two cache prices mean different things from model to model. A read is the one below the input's price.
	for _, cached := range []float64{m.CostPer1MOutCached, m.CostPer1MInCached} {
		if 0 < cached && cached < m.CostPer1MIn {
			p.CacheRead = dollars(cached)
		}
	}
	if m.CostPer1MInCached > m.CostPer1MIn {
		p.CacheWrite = dollars(m.CostPer1MInCached)
	}
	// The library has neither the surcharges for long prompts nor the window that Anthropic opens on request.
	const wide = 1_000_000
	switch {
	case maker == Anthropic:
		p.Context = max(p.Context, wide)
		if strings.HasPrefix(m.ID, "claude-sonnet-4-5") || undated(m.ID) == "claude-sonnet-4" {
			p.LongContext = 200_000
		}
	case maker == Google && strings.Contains(m.ID, "-pro"):
		p.LongContext = 200_000
	case maker == OpenAI && p.Context >= wide && generation(m.ID) >= 5:
		p.LongContext = 272_000
	}
	return p
}

var (
	dateSuffix = regexp.MustCompile(`-(\d{8}|\d{4}-\d\d-\d\d|latest)$`)
	letters    = regexp.MustCompile(`[a-z]+`)
	digits     = regexp.MustCompile(`\d+`)
)

func undated(name string) string { return dateSuffix.ReplaceAllString(name, "") }

// generation is the first number in a name.
func generation(name string) int {
	n, _ := strconv.Atoi(digits.FindString(name)) // a name without one is of generation 0
	return n
}

// family is the words of a name: claude-opus-4-8 and claude-opus-5 are of one family.
func family(name string) []string {
	return slices.DeleteFunc(letters.FindAllString(strings.ToLower(undated(name)), -1), func(word string) bool { return word == "preview" })
}

// Find returns a model by its name, or else by its name without a date.
func (l List) Find(name string) (Model, bool) {
	i := slices.IndexFunc(l, func(m Model) bool { return m.Name == name })
	if i < 0 {
		name = undated(name)
		i = slices.IndexFunc(l, func(m Model) bool { return undated(m.Name) == name })
	}
	if i < 0 {
		return Model{}, false
	}
	return l[i], true
}

// Nearest returns the dearest model in the latest generation of a name's family. If the list lacks the family, it takes
// the dearest of all that begin with the same word.
func (l List) Nearest(name string) (Model, bool) {
	words := family(name)
	var relatives, namesakes List
	for _, m := range l {
		switch other := family(m.Name); {
		case len(words) == 0 || len(other) == 0:
		case slices.Equal(other, words):
			relatives = append(relatives, m)
		case m.Maker == OpenAI && slices.Contains(other, "pro") && !slices.Contains(words, "pro"):
			// OpenAI's pro models are a line of their own, at many times the price of its flagship.
		case other[0] == words[0]:
			namesakes = append(namesakes, m)
		}
	}
	if len(relatives) == 0 {
		relatives = namesakes
	}
	if len(relatives) == 0 {
		return Model{}, false
	}
	return slices.MaxFunc(relatives, func(a, b Model) int {
		return cmp.Or(cmp.Compare(generation(a.Name), generation(b.Name)), cmp.Compare(*a.Output, *b.Output), cmp.Compare(*a.Input, *b.Input))
	}), true
}
