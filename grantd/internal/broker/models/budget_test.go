package models_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker/models"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// startBuiltin returns a world whose only providers are the built-in ones, with the stand-in at Anthropic's address.
func startBuiltin(t *testing.T) world {
	w := start(t, func(c *grantd.Config) {
		c.Models = []models.Provider{{Name: "anthropic", URL: c.Models[1].URL, Tools: map[string]grant.Money{"web_search": grant.Dollar / 100}}}
	})
	w.setKey(api.Owner{Kind: api.OwnerPlatform}, "anthropic", platformKey)
	return w
}

// session is an agent's conversation with a model at $5 and $25 a million tokens. The provider counts a token for four
// bytes, and counts earlier reasoning again as input.
type session struct {
	agent
	// cached means that the provider finds the previous turn's input in its cache.
	cached bool
	billed grant.Money
	turns  []string
	// known is the previous turn's input.
	known int
}

const reasoningTokens = 300

func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	s.must(err)
	input := len(body)/4 + strings.Count(string(body), "signature")*reasoningTokens
	if strings.HasSuffix(r.URL.Path, "count_tokens") {
		fmt.Fprintf(w, `{"input_tokens":%d}`, input)
		return
	}
	var call struct {
		Limit int `json:"max_tokens"`
	}
	s.must(json.Unmarshal(body, &call))
	output, read := min(call.Limit, 2*reasoningTokens), 0
	if s.cached {
		read, s.known = s.known, input
	}
	s.billed += grant.Money((input-read)*5 + (read+1)/2 + output*25)
	fmt.Fprintf(w, `{"content":[{"type":"thinking","signature":"s%d"}],"usage":{"input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":%d}}`,
		len(s.turns), input-read, read, output)
}

// untilRefused takes turns until the first 402, and returns how many it took.
func (s *session) untilRefused() int {
	s.up.Override(s.ServeHTTP)
	for {
		s.turns = append(s.turns, `{"role":"user","content":"`+strings.Repeat("word ", 250)+`"}`)
		resp, err := s.open(s.t.Context(), messagesPath, `{"model":"claude-opus-5","max_tokens":128000,"messages":[`+strings.Join(s.turns, ",")+`]}`)
		s.must(err)
		s.must(resp.Body.Close())
		if resp.StatusCode != http.StatusOK {
			if resp.StatusCode != http.StatusPaymentRequired {
				s.t.Fatalf("got %d", resp.StatusCode)
			}
			return len(s.turns) - 1
		}
		s.turns[len(s.turns)-1] += fmt.Sprintf(`,{"role":"assistant","content":[{"type":"thinking","signature":"s%d"}]}`, len(s.turns))
	}
}

func TestASessionSpendsItsBudget(t *testing.T) {
	const budget = 5 * grant.Dollar
	w := startBuiltin(t)
	for _, cached := range []bool{false, true} {
		s := &session{agent: w.agent(grant.Scope{Budget: budget}), cached: cached}
		turns := s.untilRefused()
		t.Logf("cached %t: %d turns cost %v", cached, turns, s.billed)
		s.hasSpent(s.billed)
		if turns < 50 || s.billed > budget || s.billed < budget*9/10 {
			t.Errorf("cached %t: %d turns cost %v of %v", cached, turns, s.billed, budget)
		}
		if last := s.nthCall(turns); last.OutputLimit == 0 || last.OutputLimit > 16_384 {
			t.Errorf("the last call's limit was not lowered: %+v", last)
		}
	}
}

func TestBuiltinPrices(t *testing.T) {
	w := startBuiltin(t)
	w.sub("a new model is charged as its family's dearest", func(t *testing.T, w world) {
		a := w.agent(grant.Scope{})
		a.call("/anthropic/messages", `{"model":"claude-opus-99","max_tokens":10,"next_month":1}`, 200)
		if got := a.nthCall(1); got.PricedAs != "claude-opus-5" || got.Cost != 100*5+20*25 || got.Unknown != "next_month" {
			t.Errorf("the event has %+v", got)
		}
		if got := w.lastRequest().Body; !strings.Contains(got, "next_month") {
			t.Errorf("the provider got %s", got)
		}
	})
	w.sub("input of unknown size is counted by the provider", func(_ *testing.T, w world) {
		a := w.agent(grant.Scope{Budget: grant.Dollar / 10})
		a.call(messagesPath, `{"model":"claude-opus-5","max_tokens":10,"messages":[{"content":[{"type":"thinking","signature":"unseen"}]}]}`, 200)
	})
	w.sub("a provider's tool is charged by use", func(t *testing.T, w world) {
		w.up.Override(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"usage":{"input_tokens":100,"server_tool_use":{"web_search_requests":3}}}`)
		})
		a := w.agent(grant.Scope{})
		a.call(messagesPath, `{"model":"claude-opus-5","max_tokens":10,"tools":[{"type":"web_search_20250305","name":"web_search"}]}`, 200)
		if got := a.nthCall(1); got.ToolUses != 3 || got.Cost != 100*5+30_000 {
			t.Errorf("the event has %+v", got)
		}
	})
	w.sub("a beta is passed on", func(t *testing.T, w world) {
		a := w.agent(grant.Scope{})
		a.beta = "context-1m-2025-08-07"
		a.call(messagesPath, `{"model":"claude-opus-5","max_tokens":10}`, 200)
		if got := w.lastRequest().Header.Get("Anthropic-Beta"); got != a.beta {
			t.Errorf("the provider got the beta %q", got)
		}
	})
	w.sub("a provider with no key is named", func(_ *testing.T, w world) {
		w.agent(grant.Scope{}).call(chatPath, `{"model":"gpt-5"}`, 403, "grantfs secret set openai --internal")
	})
}

func TestACallWaitsForMoneyThatAnotherHasReserved(t *testing.T) {
	a := start(t).agent(grant.Scope{Budget: helloBound + helloInput})
	first := a.begin()
	second := make(chan int)
	go func() {
		resp, err := a.open(t.Context(), "/openai/responses", `{"model":"gpt-mock"}`)
		if err != nil {
			second <- 0
			return
		}
		resp.Body.Close()
		second <- resp.StatusCode
	}()
	a.until("the second call has not fitted", func() bool { return strings.HasSuffix(a.lastRequest().Path, "input_tokens") })
	a.must(first.Close())
	if status := <-second; status != http.StatusOK || len(a.events(receipt.Refused)) > 0 {
		t.Errorf("got %d, and the refusals %v", status, a.events(receipt.Refused))
	}
}
