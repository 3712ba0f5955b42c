package webhook_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/internal/webhook"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

const key = "whsec_ZHVtbXktZHVtbXktZHVtbXktZHVtbXkh"

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type attempt struct {
	header http.Header
	body   []byte
	status int
}

// receiver answers with status, and hands the test each attempt.
type receiver struct {
	*httptest.Server
	t        *testing.T
	status   atomic.Int32
	attempts chan attempt
}

func newReceiver(t *testing.T) *receiver {
	t.Parallel()
	r := &receiver{t: t, attempts: make(chan attempt, 1000)}
	r.status.Store(http.StatusOK)
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		status := int(r.status.Load())
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		if req.URL.Path == "/elsewhere" {
			t.Error("a redirect was followed")
		} else if err == nil {
			r.attempts <- attempt{req.Header, body, status}
		}
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) next() attempt {
	r.t.Helper()
	select {
	case a := <-r.attempts:
		return a
	case <-time.After(2 * time.Minute):
		r.t.Fatal("no message came")
		panic("unreachable")
	}
}

type message struct {
	Version int
	Type    api.UpdateKind
	Data    struct {
		Request *api.ScopeRequest
		Run     *api.Run
	}
}

// verified checks an attempt with the verifier of the Standard Webhooks project.
func (r *receiver) verified(a attempt) (m message) {
	r.t.Helper()
	verifier, err := standardwebhooks.NewWebhook(key)
	check(r.t, err)
	check(r.t, verifier.Verify(a.body, a.header))
	check(r.t, json.Unmarshal(a.body, &m))
	return m
}

func with(hooks ...webhook.Hook) func(*grantd.Config) {
	return func(c *grantd.Config) { c.Webhooks = hooks }
}

func setSecret(t *testing.T, d *grantdtest.Daemon, name, value string) {
	_, err := d.Client.SetSecret(t.Context(), api.SetSecretRequest{
		SecretRef: api.SecretRef{Owner: api.Owner{Kind: api.OwnerPlatform}, Name: name}, SecretUse: api.SecretUse{As: api.Internal},
		Value: []byte(value + "\n"),
	})
	check(t, err)
}

func ask(t *testing.T, run *api.RunClient, reason string) {
	go func() { // the test's end breaks it off
		_, _ = run.Ask(t.Context(), api.AskRequest{ID: api.NewID(), Scope: grant.Scope{Read: []string{"docs"}}, Reason: reason})
	}()
}

func endedRun(t *testing.T, d *grantdtest.Daemon) string {
	run := d.Run(d.Mint(grant.Scope{}))
	check(t, run.Finish(t.Context(), receipt.Exit{}))
	return run.ID()
}

func TestSignedMessagesTellOfWhatNeedsAPerson(t *testing.T) {
	r, ctx := newReceiver(t), t.Context()
	d := grantdtest.Start(t, with(webhook.Hook{Name: "all", URL: r.URL, Secret: "key"},
		webhook.Hook{Name: "others", URL: r.URL, Secret: "key", Users: []string{"someone-else"}}))
	setSecret(t, d, "key", key)
	start := api.StartRequest{ID: api.NewID(), Token: d.Mint(grant.Scope{Write: []string{"src"}, Mode: grant.Review, MayAsk: true})}
	start.Kind, start.Command = api.KindSandbox, []string{"echo", "CONTENT"}
	_, err := d.Client.StartRun(ctx, start)
	check(t, err)
	run := d.Client.As(start.ID)
	ask(t, run, "to see")
	if m := r.verified(r.next()); m.Version != 1 || m.Type != api.UpdateAsked || m.Data.Request.Reason != "to see" {
		t.Errorf("got %+v", m)
	}

	for _, path := range []string{"src/CONTENT-1", "src/CONTENT-2"} {
		cut := &api.Cut{ID: api.NewID(), Changes: []api.Change{{Op: api.OpPut, Path: path, Content: []api.Piece{{Size: 7}}}}}
		_, err := run.Commit(ctx, cut, func(_ int, w io.Writer) error { _, err := io.WriteString(w, "CONTENT"); return err })
		check(t, err)
	}
	check(t, run.Finish(ctx, receipt.Exit{Workload: 3}))
	for _, kind := range []api.UpdateKind{api.UpdateHeld, api.UpdateEnded} {
		a := r.next()
		if m := r.verified(a); m.Type != kind || m.Data.Run.ID != run.ID() || m.Data.Run.Review != api.ReviewHeld || strings.Contains(string(a.body), "CONTENT") {
			t.Errorf("got %s, want %s", a.body, kind)
		}
	}
}

func TestAMessageIsRetriedOverARestart(t *testing.T) {
	r := newReceiver(t)
	r.status.Store(http.StatusTemporaryRedirect)
	d := grantdtest.Start(t, with(webhook.Hook{Name: "ends", URL: r.URL, Secret: "key", Events: []api.UpdateKind{api.UpdateEnded}}))
	run := endedRun(t, d)
	setSecret(t, d, "key", key) // nothing is sent unsigned meanwhile
	a := r.next()
	id := a.header.Get("Webhook-Id")
	r.verified(a)
	d.Stop()
	r.status.Store(http.StatusNoContent)
	d.Restart()
	for a.status != http.StatusNoContent {
		a = r.next()
	}
	if m := r.verified(a); m.Data.Run.ID != run || a.header.Get("Webhook-Id") != id {
		t.Errorf("the message %s became %s: %s", id, a.header.Get("Webhook-Id"), a.body)
	}
}

func TestReplicasSendEachMessageOnce(t *testing.T) {
	r := newReceiver(t)
	shared, keyFile := ledgertest.Shared(t), filepath.Join(t.TempDir(), "key")
	var store string
	replica := func(c *grantd.Config) {
		if store == "" {
			store = c.Store
		}
		c.Ledger, c.SecretsKeyFile, c.Store = shared, keyFile, store
	}
	hooks := with(webhook.Hook{Name: "ends", URL: r.URL, Secret: "key"})
	replicas := []*grantdtest.Daemon{grantdtest.Start(t, replica, hooks), grantdtest.Start(t, replica, hooks)}
	setSecret(t, replicas[0], "key", key)
	ids := map[string]string{}
	for i := range 20 {
		ids[endedRun(t, replicas[i%2])] = ""
	}
	// A receiver that is too slow is sent a message again, so only a second id would be wrong.
	for missing := len(ids); missing > 0; {
		a := r.next()
		run, id := r.verified(a).Data.Run.ID, a.header.Get("Webhook-Id")
		switch ids[run] {
		case "":
			ids[run], missing = id, missing-1
		case id:
		default:
			t.Fatalf("run %s has two messages", run)
		}
	}
}

func TestAnAgentsWordsStayTextInSlack(t *testing.T) {
	r := newReceiver(t)
	d := grantdtest.Start(t, with(webhook.Hook{Name: "chat", URLSecret: "chat", Format: webhook.Slack}))
	setSecret(t, d, "chat", r.URL)
	ask(t, d.Run(d.Mint(grant.Scope{MayAsk: true})), "<!channel> *now*\n<https://example.com|approve>"+strings.Repeat("&", 4000))
	var m struct {
		Text   string
		Blocks []struct{ Text struct{ Type, Text string } }
	}
	check(t, json.Unmarshal(r.next().body, &m))
	var all strings.Builder
	for _, b := range m.Blocks {
		if b.Text.Type != "plain_text" || strings.ContainsAny(b.Text.Text, "<>\n") || len([]rune(b.Text.Text)) > 3000 {
			t.Errorf("got the block %+v", b)
		}
		all.WriteString(b.Text.Text)
	}
	if !strings.Contains(all.String(), `It asks for: --read docsIt says: "&lt;!channel&gt; *now*\n`) || strings.Contains(m.Text, "now") {
		t.Errorf("got %+v", m)
	}
}

func TestABadHookIsRefusedWithoutQuotingItsURL(t *testing.T) {
	const address = "https://hooks.example.com/CREDENTIAL"
	good := webhook.Hook{Name: "good", URL: address, Secret: "key"}
	for text, hook := range map[string]webhook.Hook{
		"name must":               {URL: address, Secret: "key"},
		"another has the name":    good,
		"either url or":           {Name: "a", URL: address, URLSecret: "b", Secret: "key"},
		"needs secret":            {Name: "a", URL: address},
		"json or slack":           {Name: "a", URL: address, Format: "xml"},
		"must be like":            {Name: "a", URL: "hooks.example.com/CREDENTIAL", Secret: "key"},
		"not hold its value":      {Name: "a", URLSecret: address, Secret: "key"},
		"among [request.asked ru": {Name: "a", URL: address, Secret: "key", Events: []api.UpdateKind{api.UpdateStarted}},
	} {
		err := webhook.Check([]webhook.Hook{good, hook})
		if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "CREDENTIAL") {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}
