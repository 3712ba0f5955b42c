package models_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestService(t *testing.T) {
	w := start(t, func(c *grantd.Config) {
		// Nothing listens at the port of this provider.
		own := c.Models[0]
		own.Name, own.Key, own.URL = "own", "own-key", "http://127.0.0.1:1"
		c.Models = slices.Insert(c.Models, 0, own)
	})
	w.sub("a call is settled on its usage", settled)
	w.sub("refusals reach no upstream", refusals)
	w.sub("failures of the upstream", failures)
	w.sub("a cut stream is charged for what was sent", cutStreams)
	w.sub("siblings share a rate", sharedRate)
	w.sub("a family never passes a budget", sharedBudget)
	w.sub("a replay is answered from the record", replay)
	w.sub("a reply does not wait for its record", slowStore)
	w.sub("an ended grant is refused in the provider's shape", ended)
	w.sub("the event says what went wrong", providerFaults)
	w.sub("a restart forgets nothing", restart)
	w.sub("who pays", payers)
}

func settled(t *testing.T, w world) {
	a := w.agent(grant.Scope{})
	a.call(chatPath+"?api-version=1", hello, 200, "answer ")
	if got := w.lastRequest(); got.Path != "/v1/chat/completions" || got.Header.Get("Authorization") != "Bearer "+platformKey || got.Header.Get("OpenAI-Project") != "" {
		t.Errorf("the upstream got %+v", got)
	}
	got := a.nthCall(1)
	got.Request, got.Response = "", ""
	if want := (receipt.Call{Provider: "mock-openai", Payer: "platform", Status: 200, InputTokens: 100, OutputTokens: 20, Cost: 2000}); got != want {
		t.Errorf("the event has %+v, want %+v", got, want)
	}
	if body, _ := a.call(chatPath, helloStream, 200, "[DONE]"); strings.Contains(body, "prompt_tokens") {
		t.Errorf("the client got usage that it did not ask for: %s", body)
	}
	a.call(chatPath, `{"model":"gpt-mock","stream":true,"stream_options":{"include_usage":true}}`, 200, "prompt_tokens")
	a.hasSpent(3 * answerCost)
}

func refusals(t *testing.T, w world) {
	a, before := w.agent(grant.Scope{Models: []string{"gpt-*", "embed-mock", "llama"}, Budget: helloInput + 255*50}), len(w.up.Requests())
	for _, c := range []struct {
		path, body string
		status     int
		text       string
	}{
		{messagesPath, `{"model":"claude-mock"}`, 403, `{"type":"error","error":{"type":"permission_error","message":"grantfs: cannot call the model claude-mock`},
		{chatPath, `{"model":"llama"}`, 403, "it has no price"},
		{"/gemini/v1beta/models/gpt-mock:generateContent", `{}`, 403, `"code":403`},
		{chatPath, `{"model":"embed-mock"}`, 403, "only make embeddings"},
		{chatPath, hello, 402, "could cost $0.03375"},
		{chatPath, `{"model":"gpt-mock","web_search_options":{}}`, 400, `{"error":{"type":"invalid_request_error"`},
		{"/openai/files", "", 404, "GET /openai/files"},
		{"/anthropic/v1/messages/batches", "{}", 404, `{"type":"error"`},
	} {
		if _, header := a.call(c.path, c.body, c.status, c.text); header.Get("X-Should-Retry") != "false" {
			t.Errorf("%s may be retried", c.body)
		}
	}
	a.call(chatPath, strings.Repeat(" ", 32<<20+1), 413, "over the limit")
	a.call("/openai/responses", "", 426)
	if n := len(a.events(receipt.Refused)); n != 8 || len(w.up.Requests()) != before {
		t.Errorf("%d refusals are in the log, and the upstream got %v", n, w.up.Requests()[before:])
	}
	a.hasSpent(0)
	a.call("/openai/models", "", 200, `"data":[{"id":"embed-mock","object":"model","created":0,"owned_by":"mock-openai"`, `{"id":"gpt-mock"`)
}

func failures(t *testing.T, w world) {
	for _, c := range []struct {
		upstream, client int
		cost             grant.Money
	}{{400, 400, 0}, {401, 502, 0}, {307, 502, 0}, {429, 429, 0}, {529, 529, 0}, {500, 500, helloInput}, {504, 504, helloInput}, {200, 200, helloBound}} {
		w.up.Override(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("OpenAI-Organization", "the-payer")
			w.WriteHeader(c.upstream)
			fmt.Fprintf(w, `{"error":{"message":%q}}`, r.Header.Get("Authorization"))
		})
		a := w.agent(grant.Scope{})
		if body, header := a.call(chatPath, hello, c.client); strings.Contains(body, platformKey) || header.Get("OpenAI-Organization") != "" {
			t.Errorf("%d: the client got %v %s", c.upstream, header, body)
		}
		a.hasSpent(c.cost)
		if a.nthCall(1).Estimated != (c.cost > 0) {
			t.Errorf("%d: the event has %+v", c.upstream, a.nthCall(1))
		}
	}
	w.up.Override(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	a := w.agent(grant.Scope{})
	a.call(chatPath, hello, 503)
	a.hasSpent(helloBound)
}

func cutStreams(t *testing.T, w world) {
	const input = helloInput + grant.Money(len("stream")+len("true"))*10
	const bound, sent = input + 1000*50, input + grant.Money(len("first"))*50
	for name, cut := range map[string]func(agent, io.ReadCloser){
		"the client hangs up": func(a agent, body io.ReadCloser) { a.must(body.Close()) },
		"the run ends":        func(a agent, _ io.ReadCloser) { a.must(a.Finish(t.Context(), receipt.Exit{})) },
		"the upstream dies":   func(a agent, _ io.ReadCloser) { a.up.CloseClientConnections() },
		"the grant is revoked": func(a agent, body io.ReadCloser) {
			claims, err := grant.Parse(a.token)
			a.must(err)
			_, err = a.Client.Revoke(t.Context(), claims.ID)
			a.must(err)
			if _, err := io.ReadAll(body); err == nil {
				t.Error("the stream seemed to end well")
			}
		},
	} {
		a := w.agent(grant.Scope{})
		body := a.begin()
		a.hasSpent(bound)
		cut(a, body)
		want := sent
		if name == "the run ends" { // the ledger knows only the reservation
			want = bound
		}
		if got := a.nthCall(1); !got.Estimated || got.Cost != int64(want) {
			t.Errorf("%s: the event has %+v", name, got)
		}
		w.must(body.Close())
		a.hasSpent(want)
	}
}

func sharedRate(t *testing.T, w world) {
	parent := w.agent(grant.Scope{Rate: 3})
	one, two := parent.child("one", grant.Scope{Rate: 2}), parent.child("two", grant.Scope{})
	one.call(chatPath, hello, 200)
	one.call(chatPath, hello, 200)
	one.call(chatPath, hello, 429, "rate of 2 calls")
	two.call(chatPath, hello, 200)
	if _, header := two.call(chatPath, hello, 429, "rate of 3 calls"); header.Get("Retry-After") == "" || header.Get("X-Should-Retry") != "true" {
		t.Errorf("the client is not told when to try again: %v", header)
	}
	parent.hasSpent(3 * answerCost)
}

// sharedBudget has the upstream bill as much output as each call allows, and checks what it has billed at every moment.
func sharedBudget(t *testing.T, w world) {
	const budget = 2 * grant.Dollar
	root := w.agent(grant.Scope{Budget: budget})
	middle := root.child("middle", grant.Scope{Budget: budget / 4})
	family := []agent{root, root.child("a", grant.Scope{}), root.child("b", grant.Scope{}), middle.child("c", grant.Scope{}), middle.child("d", grant.Scope{})}
	var billed, billedInMiddle atomic.Int64
	w.up.Override(func(w http.ResponseWriter, r *http.Request) {
		var call struct {
			Limit  int64 `json:"max_tokens"`
			N      int64 `json:"n"`
			Member int   `json:"seed"`
		}
		if err := json.UnmarshalRead(r.Body, &call); err != nil {
			t.Error(err)
		}
		cost := 50*10 + call.Limit*call.N*50
		if billed.Add(cost) > int64(budget) || call.Member > 2 && billedInMiddle.Add(cost) > int64(budget/4) {
			t.Errorf("the upstream has billed %d, and %d under the middle grant", billed.Load(), billedInMiddle.Load())
		}
		fmt.Fprintf(w, `{"usage":{"prompt_tokens":50,"completion_tokens":%d}}`, call.Limit*call.N)
	})
	var wg sync.WaitGroup
	var refused atomic.Int64
	for worker := range uint64(16) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(5, worker))
			for range 12 {
				member := random.IntN(len(family))
				body := fmt.Sprintf(`{"model":"gpt-mock","seed":%d,"max_tokens":%d,"n":%d}`, member, 1+random.IntN(500), 1+random.IntN(3))
				resp, err := family[member].open(t.Context(), chatPath, body)
				if err != nil {
					t.Error(err)
					return
				}
				resp.Body.Close()
				if resp.StatusCode == http.StatusPaymentRequired {
					refused.Add(1)
				}
			}
		})
	}
	wg.Wait()
	if refused.Load() == 0 || billed.Load() < int64(budget/2) {
		t.Errorf("the budget was not reached: %d billed, %d calls refused", billed.Load(), refused.Load())
	}
	root.hasSpent(grant.Money(billed.Load()))
	middle.hasSpent(grant.Money(billedInMiddle.Load()))
}

func (a agent) replay() agent {
	a.t.Helper()
	token := a.Mint(everyModel(grant.Scope{Mode: grant.Review, Budget: 1}))
	return a.sandbox(token, receipt.Link{Run: a.ID(), As: receipt.Replay})
}

func replay(t *testing.T, w world) {
	a := w.agent(grant.Scope{})
	w.up.Override(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) })
	a.call(chatPath, hello, 429)
	w.up.Override(nil)
	first, _ := a.call(chatPath, hello, 200)
	second, _ := a.call(chatPath, hello, 200)
	streamed, _ := a.call(messagesPath, `{"model":"claude-mock","stream":true,"metadata":{"user_id":"1"}}`, 200, "message_stop")
	w.must(a.Finish(t.Context(), receipt.Exit{}))

	again, before := a.replay(), len(w.up.Requests())
	if _, header := again.call(messagesPath, `{"model":"claude-mock","stream":true,"metadata":{"user_id":"2"}}`, 200, streamed); !strings.Contains(header.Get("Content-Type"), "event-stream") {
		t.Errorf("the stream came back as %v", header)
	}
	again.call(chatPath, hello, 200, first)
	again.call(chatPath, hello, 200, second)
	again.call(chatPath, hello, 404, "no recorded reply")
	again.call(chatPath, helloStream, 404, "no recorded reply")
	if got, want := again.nthCall(2), a.nthCall(2); got.Response != want.Response || got.Cost != 0 || len(w.up.Requests()) != before {
		t.Errorf("the replay's event has %+v, the original's %+v, and the upstream got %v", got, want, w.up.Requests()[before:])
	}
	again.hasSpent(0)
	if paths := w.Paths(); len(paths) > 0 {
		t.Errorf("the record is outside the reserved area: %v", paths)
	}
}

func slowStore(t *testing.T, w world) {
	a := w.agent(grant.Scope{})
	stall := w.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("/replies/"))
	answer, _ := a.call(chatPath, hello, 200)
	w.must(a.Finish(t.Context(), receipt.Exit{}))
	again := a.replay()
	// The store gets the record only once the replay has asked for it in vain.
	w.Proxy.Inject(func(e s3proxy.Exchange) {
		e.Forward()
		stall.Remove()
	}, s3proxy.Key("/replies/"), s3proxy.Not(s3proxy.Is(s3proxy.Put)), s3proxy.Nth(1))
	again.call(chatPath, hello, 200, answer)
}

func ended(t *testing.T, w world) {
	a := w.agent(grant.Scope{})
	claims, err := grant.Parse(a.token)
	w.must(err)
	_, err = w.Client.Revoke(t.Context(), claims.ID)
	w.must(err)
	a.call(chatPath, hello, 403, `{"error":{"type":"permission_error"`, "was revoked")
	a.call(messagesPath, `{"model":"claude-mock"}`, 403, `{"type":"error","error":{"type":"permission_error"`, "was revoked")
}

func providerFaults(t *testing.T, w world) {
	a := w.agent(grant.Scope{Budget: grant.Dollar})
	for i, c := range []struct {
		reply, reason string
		cost          grant.Money
	}{
		{`{"usage":{"prompt_tokens":1}}` + strings.Repeat(" ", 33<<20), "not recorded: the limit", helloBound},
		{`{"usage":{"prompt_tokens":100000}}`, "billed more than the $0.07095 reserved", grant.Dollar},
	} {
		w.up.Override(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, c.reply) })
		if got, _ := a.call(chatPath, hello, 200); got != c.reply {
			t.Errorf("the client got %d bytes of %d", len(got), len(c.reply))
		}
		if e := a.events(receipt.Model)[i]; !strings.Contains(e.Reason, c.reason) || e.Call.Cost != int64(c.cost) {
			t.Errorf("the event has %q and %+v, want %q and %v", e.Reason, e.Call, c.reason, c.cost)
		}
	}
	a.call(chatPath, hello, 402, "$0.00 left")
	a.call(messagesPath+"/count_tokens", `{"model":"claude-mock"}`, 402)
}

func restart(_ *testing.T, w world) {
	a := w.agent(grant.Scope{Budget: helloInput + 256*50})
	a.call(chatPath, hello, 200)
	w.Restart()
	a.call(chatPath, hello, 402, "$0.03175 left")
}

func payers(t *testing.T, w world) {
	root := w.agent(grant.Scope{})
	child := root.child("rich", grant.Scope{})
	claims, err := grant.Parse(root.token)
	w.must(err)
	for i, c := range []struct {
		owner      api.Owner
		payer, key string
	}{
		{api.Owner{Kind: api.OwnerAgent, Name: "rich"}, "platform", platformKey},
		{api.Owner{Kind: api.OwnerAgent, Name: claims.Agent}, "agent " + claims.Agent, "key-number-1"},
		{api.Owner{Kind: api.OwnerUser, Name: claims.User}, "user " + claims.User, "key-number-2"},
	} {
		w.setKey(c.owner, modelmock.Secret, fmt.Sprint("key-number-", i))
		child.call(messagesPath, `{"model":"claude-mock"}`, 200)
		if payer, key := child.nthCall(i+1).Payer, w.lastRequest().Header.Get("X-Api-Key"); payer != c.payer || key != c.key {
			t.Errorf("with a key of %s, %s paid with %s", c.owner, payer, key)
		}
	}
	w.setKey(api.Owner{Kind: api.OwnerAgent, Name: claims.Agent}, "own-key", "the-agent's-own")
	child.call(chatPath, hello, 503)
	if got := child.nthCall(4); got.Provider != "own" || got.Cost != 0 {
		t.Errorf("a call that never reached the agent's own provider has %+v", got)
	}
}

func TestRecordExpiresWithHistory(t *testing.T) {
	w := start(t, func(c *grantd.Config) { c.History = conf.Duration(100 * time.Millisecond) })
	a := w.agent(grant.Scope{})
	a.call(chatPath, hello, 200)
	record := ".grantfs/history/1/replies/" + a.ID() + "/" + a.nthCall(1).Request + "-1"
	if e := a.events(receipt.Model)[0]; e.Reason != "" {
		t.Fatal(e.Reason)
	}
	w.Restart() // this waits for the record to be stored
	w.until("the record has gone", func() bool {
		_, ok := w.Get(record)
		return !ok
	})
	if w.Proxy.Count(s3proxy.Is(s3proxy.Put), s3proxy.Key(record)) != 1 {
		t.Fatal("the record was never stored")
	}
	w.must(a.Finish(t.Context(), receipt.Exit{}))
	a.replay().call(chatPath, hello, 404, "has expired")
}

// BenchmarkCall reports the median of what grantd adds to a call. The pause stands for a model's time to think, in
// which the last reply is stored.
func BenchmarkCall(b *testing.B) {
	a := start(b).agent(grant.Scope{Budget: 1000 * grant.Dollar, Rate: 1_000_000})
	var added []time.Duration
	for b.Loop() {
		time.Sleep(5 * time.Millisecond)
		began := time.Now()
		resp, err := a.up.Client().Post(a.up.URL+"/v1/chat/completions", "application/json", strings.NewReader(hello))
		a.must(err)
		_, err = io.Copy(io.Discard, resp.Body)
		a.must(errors.Join(err, resp.Body.Close()))
		direct := time.Since(began)
		a.call(chatPath, hello, 200)
		added = append(added, time.Since(began)-2*direct)
	}
	slices.Sort(added)
	b.ReportMetric(float64(added[len(added)/2]), "added-ns/op")
}
