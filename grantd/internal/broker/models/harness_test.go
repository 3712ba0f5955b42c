package models_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

const (
	platformKey = "key-of-the-platform"
	// answerCost is what the stand-in's usual answer costs.
	answerCost grant.Money = 2000

	chatPath, messagesPath = "/openai/chat/completions", "/anthropic/v1/messages"
	hello                  = `{"model":"gpt-mock","messages":[{"role":"user","content":"hello"}]}`
	helloStream            = `{"model":"gpt-mock","stream":true,"messages":[{"role":"user","content":"hello"}]}`
	// helloInput is the bound of hello's input: 2,095 tokens at $10 a million. helloBound adds 1,000 of output at $50.
	helloInput grant.Money = 20_950
	helloBound             = helloInput + 50_000
)

// world is a grantd whose providers are the stand-in, with the platform's key.
type world struct {
	*grantdtest.Daemon
	t  testing.TB
	up *modelmock.Server
}

func start(t testing.TB, options ...func(*grantd.Config)) world {
	w := world{t: t, up: modelmock.Start()}
	t.Cleanup(w.up.Close)
	config, err := conf.Decode[grantd.Config]("config", []byte(w.up.Config()))
	w.must(err)
	w.Daemon = grantdtest.Start(t, append([]func(*grantd.Config){func(c *grantd.Config) { c.Models = config.Models }}, options...)...)
	w.setKey(api.Owner{Kind: api.OwnerPlatform}, modelmock.Secret, platformKey)
	return w
}

// sub runs a subtest in the same world.
func (w world) sub(name string, f func(*testing.T, world)) {
	w.t.(*testing.T).Run(name, func(t *testing.T) {
		defer w.up.Override(nil)
		f(t, world{w.Daemon, t, w.up})
	})
}

func (w world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w world) setKey(owner api.Owner, name, key string) {
	w.t.Helper()
	_, err := w.Client.SetSecret(w.t.Context(), api.SetSecretRequest{
		SecretRef: api.SecretRef{Owner: owner, Name: name}, SecretUse: api.SecretUse{As: api.Internal}, Value: []byte(key),
	})
	w.must(err)
}

// agent is a run and its grant.
type agent struct {
	world
	*api.RunClient
	token string
	// beta is sent as Anthropic-Beta.
	beta string
}

func everyModel(s grant.Scope) grant.Scope {
	if s.Models == nil {
		s.Models = []string{"*"}
	}
	return s
}

func (w world) agent(s grant.Scope) agent {
	return w.sandbox(w.Mint(everyModel(s)), receipt.Link{})
}

func (w world) sandbox(token string, follows receipt.Link) agent {
	w.t.Helper()
	req := api.StartRequest{ID: api.NewID(), Token: token, RunInfo: api.RunInfo{Kind: api.KindSandbox, Follows: follows}}
	_, err := w.Client.StartRun(w.t.Context(), req)
	w.must(err)
	return agent{world: w, RunClient: w.Client.As(req.ID), token: token}
}

func (a agent) child(name string, s grant.Scope) agent {
	a.t.Helper()
	minted, err := a.Delegate(a.t.Context(), api.Delegation{Agent: name, Scope: everyModel(s)})
	a.must(err)
	return a.sandbox(minted.Token, receipt.Link{})
}

func (a agent) open(ctx context.Context, path, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, "/models"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("OpenAI-Project", "someone-else's")
	req.Header.Set("Anthropic-Beta", a.beta)
	return a.Broker().RoundTrip(req)
}

// call requires a reply with a status and some texts, and returns its body and header.
func (a agent) call(path, body string, status int, texts ...string) (string, http.Header) {
	a.t.Helper()
	resp, err := a.open(a.t.Context(), path, body)
	a.must(err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	a.must(err)
	if resp.StatusCode != status {
		a.t.Fatalf("got %d %s, want %d", resp.StatusCode, reply, status)
	}
	for _, text := range texts {
		if !strings.Contains(string(reply), text) {
			a.t.Errorf("the reply lacks %s: %s", text, reply)
		}
	}
	return string(reply), resp.Header
}

func (a agent) spent() grant.Money {
	a.t.Helper()
	g, err := a.Client.GrantStatus(a.t.Context(), a.token)
	a.must(err)
	return g.Spent
}

func (a agent) hasSpent(want grant.Money) {
	a.t.Helper()
	if got := a.spent(); got != want {
		a.t.Errorf("%v is spent, want %v", got, want)
	}
}

func (a agent) events(kind receipt.Kind) (events []receipt.Event) {
	a.t.Helper()
	a.must(a.Client.Events(a.t.Context(), a.ID(), func(e receipt.Event) error {
		if e.Kind == kind {
			events = append(events, e)
		}
		return nil
	}))
	return events
}

// nthCall waits for the event of the run's nth call.
func (a agent) nthCall(n int) receipt.Call {
	a.t.Helper()
	a.until("the call is in the log", func() bool { return len(a.events(receipt.Model)) >= n })
	return *a.events(receipt.Model)[n-1].Call
}

func (w world) until(what string, done func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func (w world) lastRequest() modelmock.Request {
	requests := w.up.Requests()
	return requests[len(requests)-1]
}

// stall makes the upstream send one event and then wait for its client to go.
func (w world) stall() {
	w.up.Override(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, firstEvent)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
}

const firstEvent = `data: {"choices":[{"delta":{"content":"first"}}]}` + "\n\n"

// begin opens a stalled stream, and requires its first event to arrive all the same.
func (a agent) begin() io.ReadCloser {
	a.t.Helper()
	a.stall()
	ctx, cancel := context.WithTimeout(a.t.Context(), time.Minute)
	a.t.Cleanup(cancel)
	resp, err := a.open(ctx, chatPath, helloStream)
	a.must(err)
	_, err = io.ReadFull(resp.Body, make([]byte, len(firstEvent)))
	a.must(err)
	a.up.Override(nil)
	return resp.Body
}
