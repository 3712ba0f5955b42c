package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
	"github.com/grantfs/grantfs/integration/rig/postgres"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var writeAll = grant.Scope{Write: []string{"/"}}

// largeText is large enough to need a multipart upload.
func largeText() string { return strings.Repeat("x", 20<<20) }

func TestReplicas(t *testing.T) {
	up := modelmock.Start()
	t.Cleanup(up.Close)
	var toLedger *rig.Link
	r := newReplicated(t, up.Config()+"lost_after: 6s", func(r *rig.Rig, direct string) string {
		toLedger = r.Link("127.0.0.1", direct)
		return toLedger.Address
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T, *replicated)
	}{
		{"a key that one rotates signs at the other", replicasShareKeys},
		{"a revocation at one stops the other's sandbox", replicasShareRevocations},
		{"a watch at one hears of the other's cuts, and keeps its run from being lost", replicasShareNotices},
		{"a budget holds across both", func(t *testing.T, r *replicated) { replicasShareBudgets(t, r, up) }},
		{"of two conflicting cuts one is published whole", replicasTakeTurns},
		{"neither aborts the other's upload", replicasSpareUploads},
		{"a crash of PostgreSQL breaks no run", replicasOutlastTheLedger},
		{"one that is cut off gives up its turn", func(t *testing.T, r *replicated) { replicaIsCutOff(t, r, toLedger) }},
		{"killing one in mid-publish loses nothing", replicaIsKilled},
		{"what cannot be shared is refused", replicasRefuse},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, r.For(t)) }) {
			return
		}
	}
	if strings.Contains(r.a.Log(), postgres.Password) {
		t.Error("grantd's log has the ledger's password")
	}
}

func (r *replicated) run(at *replica, scope grant.Scope) *api.RunClient {
	token, _ := r.mint(at.Client, scope)
	run, err := startRun(at.Client, token)
	r.Check(err)
	return run
}

func replicasShareKeys(t *testing.T, r *replicated) {
	r.run(r.b, writeAll)
	_, err := r.a.RotateKeys(t.Context())
	r.Check(err)
	fromA, _ := r.mint(r.a.Client, writeAll)
	_, err = startRun(r.b.Client, fromA)
	r.Check(err)
	fromB, _ := r.mint(r.b.Client, writeAll)
	if header, _, _ := strings.Cut(fromA, "."); !strings.HasPrefix(fromB, header) {
		t.Error("the replicas sign with different keys")
	}
}

func replicasShareRevocations(t *testing.T, r *replicated) {
	token, id := r.mint(r.a.Client, writeAll)
	r.use(r.b.address)
	defer r.use(r.balancer.Address)
	box := sandboxStart(r.Rig, token, "revoked", "echo staged > staged; echo ready; while :; do sleep 1; done")
	_, err := r.a.Revoke(t.Context(), id)
	r.Check(err)
	r.Eventually("the sandbox to be stopped", box.Ended)
	box.Wait().Exits(receipt.StatusStopped)
	if _, published := r.Lookup("staged"); published {
		t.Error("a revoked run published")
	}
}

func replicasShareNotices(t *testing.T, r *replicated) {
	watched, silent := r.run(r.b, grant.Scope{Read: []string{"news"}}), r.run(r.b, writeAll)
	var last atomic.Int64
	var told atomic.Bool
	go func() {
		_ = watched.Watch(t.Context(), 0, func(n api.Notice) error { // until the test ends
			last.Store(n.Seq)
			told.CompareAndSwap(false, slices.Contains(n.Paths, "news"))
			return nil
		})
	}()
	state := func(run *api.RunClient) api.RunState {
		found, err := r.a.FindRun(t.Context(), run.ID())
		r.Check(err)
		return found.State
	}
	r.Eventually("a silent run to be lost", func() bool { return state(silent) == api.StateLost })
	if got := state(watched); got != api.StateRunning {
		t.Errorf("a run with a watch is %s", got)
	}

	before := last.Load()
	_, stranger := r.mint(r.a.Client, writeAll)
	_, err := r.a.Revoke(t.Context(), stranger)
	r.Check(err)
	r.Eventually("the watch to pass over another's notice", func() bool { return last.Load() > before })
	_, err = newTextCut("text", "news").send(r.run(r.a, writeAll))
	r.Check(err)
	r.Eventually("news of the cut", told.Load)
}

func replicasShareBudgets(t *testing.T, r *replicated, up *modelmock.Server) {
	const budget, cost grant.Money = 40_000, 2_000
	r.Sh("/", "echo dummy-key | GRANTD_ADDR="+r.a.socket+" grantfs secret set "+modelmock.Secret+" --platform --internal").OK()
	token, id := r.mint(r.a.Client, grant.Scope{Models: []string{modelmock.GPT}, Budget: budget, Rate: 1000})
	var callers []*rig.Process
	for _, at := range []*replica{r.a, r.b} {
		run, err := startRun(at.Client, token)
		r.Check(err)
		// Neither replica alone gets enough calls to spend the budget.
		callers = append(callers, r.Command("curl", "-s", "--parallel", "--parallel-immediate", "--parallel-max", "4",
			"--unix-socket", at.socket, "-o", "/dev/null", "-w", "%{http_code}\n", "-H", "Content-Type: application/json",
			"-d", `{"model":"gpt-mock","max_tokens":20,"messages":[{"role":"user","content":"hi"}]}`,
			"http://grantd/v1/runs/"+run.ID()+"/broker/models/openai/chat/completions#[1-15]").Start())
	}
	statuses := callers[0].Wait().OK() + "\n" + callers[1].Wait().OK()
	answered := strings.Count(statuses, "200")
	if answered == 0 || answered+strings.Count(statuses, "402") != 30 || answered != len(up.Requests()) || grant.Money(answered)*cost > budget {
		t.Errorf("the provider had %d calls under a budget for %d; the statuses were\n%s", len(up.Requests()), budget/cost, statuses)
	}
	r.Eventually("the calls to be settled", func() bool {
		g, err := r.b.FindGrant(t.Context(), id)
		return err == nil && g.Spent == grant.Money(answered)*cost
	})
}

func replicasTakeTurns(t *testing.T, r *replicated) {
	r.Proxy.SetDelay(5 * time.Millisecond)
	defer r.Proxy.SetDelay(0)
	for round := range 8 {
		var paths []string
		for i := range 12 {
			paths = append(paths, fmt.Sprintf("turns/%d/%d", round, i))
		}
		// The cuts write in opposite orders, so that the store's conditions alone would give each cut some of the files.
		cuts := []*textCut{newTextCut("0", paths...), newTextCut("1", paths...)}
		slices.Reverse(cuts[1].Changes)
		var published [2]int
		var group errgroup.Group
		for i, run := range []*api.RunClient{r.run(r.a, writeAll), r.run(r.b, writeAll)} {
			group.Go(func() (err error) {
				published[i], err = cuts[i].send(run)
				return err
			})
		}
		r.Check(group.Wait())
		winner := slices.Index(published[:], len(paths))
		if winner < 0 || published[1-winner] != 0 {
			t.Fatalf("the cuts published %v of %d files", published, len(paths))
		}
		for _, path := range paths {
			r.Holds(path, cuts[winner].text)
		}
	}
}

// sendStalled sends a cut, and returns once the store is holding up its requests of one kind.
func (r *replicated) sendStalled(c *textCut, run *api.RunClient, op s3proxy.Op) (stall *s3proxy.Rule, result func() error) {
	stall = r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(op), s3proxy.Key(c.Changes[0].Path))
	var group errgroup.Group
	group.Go(func() error {
		_, err := c.send(run)
		return err
	})
	r.Eventually("the cut to reach the store", func() bool { return stall.Hits() > 0 })
	return stall, group.Wait
}

func replicasSpareUploads(t *testing.T, r *replicated) {
	large := newTextCut(largeText(), "large")
	stall, result := r.sendStalled(large, r.run(r.a, writeAll), s3proxy.Complete)
	_, err := newTextCut("every cut sweeps", "small").send(r.run(r.b, writeAll))
	stall.Remove()
	r.Check(err)
	r.Check(result())
	if n := r.Proxy.Count(s3proxy.Is(s3proxy.Abort), s3proxy.Key("large")); n > 0 || r.Get("large") != large.text {
		t.Errorf("the upload was aborted %d times, or its file is wrong", n)
	}
}

func replicasOutlastTheLedger(t *testing.T, r *replicated) {
	r.Put("restart/cold", "read with no ledger")
	token, _ := r.mint(r.a.Client, writeAll)
	box := sandboxStart(r.Rig, token, "restart", "echo ready; read _; echo reading; cp restart/cold restart/copy")
	doomed, id := r.mint(r.a.Client, writeAll)
	watching := sandboxStart(r.Rig, doomed, "watching", "echo ready; while :; do sleep 1; done")
	cut, run := newTextCut("sent before", "restart/cut"), r.run(r.b, writeAll)
	stall, result := r.sendStalled(cut, run, s3proxy.Put)

	r.Check(r.postgres.Crash())
	stall.Remove()
	box.Send("\n")
	box.Await("reading")
	r.Eventually("grantd to miss the ledger", func() bool { return strings.Contains(r.a.Log(), "cannot reach the ledger") })
	r.Check(r.postgres.Start())

	if err := result(); err != nil { // as after a slow restart; a node then sends the cut again
		r.Check(api.Retry(t.Context(), func() error {
			_, err := cut.send(run)
			return err
		}))
	}
	box.Wait().OK()
	r.Holds("restart/cut", cut.text)
	r.Holds("restart/copy", "read with no ledger")
	_, err := r.b.Revoke(t.Context(), id)
	r.Check(err)
	r.Eventually("a revocation to arrive as before", watching.Ended)
	watching.Wait().Exits(receipt.StatusStopped)
}

func replicaIsCutOff(t *testing.T, r *replicated, toLedger *rig.Link) {
	first, run := newTextCut(largeText(), "contested"), r.run(r.a, writeAll)
	var heard atomic.Pointer[time.Time]
	watching, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		_ = run.Watch(watching, 0, func(api.Notice) error {
			heard.Store(new(time.Now()))
			return nil
		})
	}() // it returns when the context is cancelled
	r.Eventually("a heartbeat", func() bool { return heard.Load() != nil })
	stall, result := r.sendStalled(first, run, s3proxy.Complete)

	rival := r.run(r.b, writeAll)
	toLedger.Cut()
	published, err := newTextCut("second", "contested").send(rival)
	silence := time.Since(*heard.Load())
	toLedger.Mend()
	stall.Remove()
	if err != nil || published != 1 {
		t.Fatalf("the other replica published %d files: %v", published, err)
	}
	if silence < 3*time.Second {
		t.Errorf("a replica that could hear of no revocation sent a heartbeat %v ago", silence)
	}
	if err := result(); api.CodeOf(err) != api.CodeUnavailable {
		t.Errorf("the cut that lost its turn ended with %v", err)
	}
	if published, err := first.send(r.b.As(run.ID())); err != nil || published != 0 {
		t.Errorf("sent again, it published %d files: %v", published, err)
	}
	r.Holds("contested", "second")
}

func replicaIsKilled(t *testing.T, r *replicated) {
	const files = 40
	token, id := r.mint(r.a.Client, writeAll)
	reached := r.Arm("commit-upload-started")
	r.Sandbox(token, r.Busybox(), fmt.Sprintf(`mkdir killed; cd killed
		for i in $(seq %d); do echo $i > $i; done; yes | head -c 20000000 > large`, files)).Run().OK()
	if !reached() || r.a.Running() == r.b.Running() {
		t.Fatal("want one replica dead and one alive")
	}
	for i := 1; i <= files; i++ {
		r.Holds(fmt.Sprint("killed/", i), fmt.Sprintln(i))
	}
	if r.Get("killed/large") != strings.Repeat("y\n", 10_000_000) {
		t.Error("the large file is wrong")
	}
	r.Sh(r.TempDir(), "grantfs receipt get last > receipt; grantfs receipt verify receipt").OK()

	r.a.Start()
	r.b.Start()
	sealed, err := r.a.Receipt(t.Context(), "last")
	r.Check(err)
	events := slices.DeleteFunc(sealed.Events, func(e receipt.Entry) bool { return e.Kind != receipt.Published })
	if sealed.Run.Grant != id || len(events) != files+1 {
		t.Errorf("the receipt of grant %s lists %d published files, want %d of %s", sealed.Run.Grant, len(events), files+1, id)
	}
}

func replicasRefuse(t *testing.T, r *replicated) {
	dir, url := r.TempDir(), r.postgres.URL("ledger1")
	r.Check(r.postgres.Exec("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'"))
	r.WriteFile(dir+"/other.key", strings.Repeat("07", 32))
	r.Sh("/", "GRANTD_ADDR="+r.b.socket+" grantfs secret rm "+modelmock.Secret+" --platform").OK()
	const rest = "\nstore: " + rig.StoreURL + "\nsecrets_key_file: other.key"
	for config, message := range map[string]string{
		url:                                         "cannot use the built-in store",
		url + "\nstore: aws":                        "needs secrets_key_file",
		url + rest + "\nsole_writer: true":          "cannot use sole_writer",
		url + rest:                                  "the same secrets_key_file",
		r.postgres.URL("latin") + rest:              "LOCALE 'C'",
		r.postgres.URL("absent") + rest:             `"absent" does not exist`,
		"my" + url + rest:                           "not a postgres:// URL",
		strings.Replace(url, "@", "x@", 1) + rest:   "password authentication failed",
		strings.Replace(url, "@", "%/#@", 1) + rest: "cannot use the ledger's URL",
	} {
		r.WriteFile(dir+"/grantd.yaml", "ledger: "+config)
		serve := r.Command("grantd", "serve", "--config", dir+"/grantd.yaml", "--state-dir", dir, "--socket", "/run/grantfs/refused.sock")
		serve.Env = r.StoreEnv()
		if res := serve.Run().Exits(1, message); strings.Contains(res.Stderr, postgres.Password) {
			t.Errorf("the error has the password: %s", res.Stderr)
		}
	}
}
