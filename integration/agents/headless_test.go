package agents

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

func TestClaudeCode(t *testing.T) { claude.test(t) }
func TestCodex(t *testing.T)      { codex.test(t) }
func TestOpencode(t *testing.T)   { opencode.test(t) }
func TestGeminiCLI(t *testing.T)  { gemini.test(t) }

func (a agent) test(t *testing.T) {
	p := &provider{t: t}
	r := start(t, p, a.provider)
	run := []string{"grantfs", "run", "--workspace", "s3://demo", "--write", "/", "--model", a.models}
	image := r.Prepared(*imageName)
	r.Command(slices.Concat(run, []string{image, "--", "git", "init", "--quiet"})...).Run().OK()

	t.Run("headless", func(t *testing.T) {
		r := r.For(t)
		p.then(a.shell("echo fixed > test.txt; grantfs whoami"), modelmock.Reply{Text: "I was about to", Broken: true})
		p.then(append(a.delegate, modelmock.Reply{Text: "The test passes now."})...)
		cmd := r.Command(slices.Concat(run, []string{image, "--"}, a.headless, []string{task})...)
		cmd.Stdin = strings.NewReader("")
		if out := cmd.Run().OK(); !strings.Contains(out, "The test passes now.") {
			t.Fatalf("it printed %q", out)
		}
		r.Holds("test.txt", "fixed\n")
		for what, found := range map[string]bool{
			"was told of the sandbox":    strings.Contains(p.turn(0), "You are in a grantfs sandbox"),
			"saw the output of whoami":   strings.Contains(p.turn(1), "s3://demo"),
			"sent its reasoning back":    strings.Contains(p.turn(-1), "c2lnbmF0dXJl"),
			"heard from its sub-agent":   strings.Contains(p.turn(-1), subtaskAnswer),
			"kept the workspace its own": !slices.ContainsFunc(r.Keys(""), func(key string) bool { return strings.HasSuffix(key, ".md") }),
		} {
			if !found {
				t.Errorf("it is not true that the agent %s", what)
			}
		}
		checkSpend(t, r, p)
	})
	t.Run("in a terminal", func(t *testing.T) { a.converse(t, r.For(t), p, slices.Concat(run, []string{"-it", image, "--"})) })
}

// lastRun verifies the last run's receipt, requires that no call was refused, and returns the calls.
func lastRun(t *testing.T, r *rig.Rig) (calls []receipt.Call) {
	t.Helper()
	text := r.Grantfs("receipt", "get", "last").OK()
	verify := r.Command("grantfs", "receipt", "verify", "-")
	verify.Stdin = strings.NewReader(text)
	verify.Run().OK()
	var signed struct{ Events []receipt.Event }
	r.Check(json.Unmarshal([]byte(text), &signed))
	for _, e := range signed.Events {
		switch {
		case e.Kind == receipt.Model:
			calls = append(calls, *e.Call)
			if e.Call.Unknown != "" || e.Reason != "" {
				t.Logf("%s: unknown fields %q; %s", e.Target, e.Call.Unknown, e.Reason)
			}
		case e.Kind == receipt.Refused && e.Action == grant.CallModel:
			t.Errorf("a call of %s was refused: %s", e.Target, e.Reason)
		case e.Kind == receipt.Refused:
			t.Logf("refused: %s %s", e.Action, e.Target)
		}
	}
	return calls
}

// checkSpend compares the receipt with what the provider reported.
func checkSpend(t *testing.T, r *rig.Rig, p *provider) {
	t.Helper()
	var input, generated, broken int
	var cost, dearest, estimated grant.Money
	for _, call := range lastRun(t, r) {
		cost += grant.Money(call.Cost)
		switch {
		case call.Estimated:
			broken, estimated = broken+1, grant.Money(call.Cost)
		case call.Cost > 0:
			input, generated, dearest = input+int(call.InputTokens), generated+1, max(dearest, grant.Money(call.Cost))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t.Logf("%d calls cost %v, of which the broken one %v", p.calls, cost, estimated)
	if input != p.inputTokens || generated != p.calls-1 || broken != 1 || estimated > 2*dearest {
		t.Errorf("the receipt has %d tokens in %d whole calls of at most %v, and %d broken at %v; the provider counted %d in %d",
			input, generated, dearest, broken, estimated, p.inputTokens, p.calls-1)
	}
}

// TestOpencodeWithOtherProviders also runs as a user other than root.
func TestOpencodeWithOtherProviders(t *testing.T) {
	for name, models := range map[string]string{"openai": "gpt-*", "google": "gemini-*"} {
		t.Run(name, func(t *testing.T) {
			p := &provider{t: t}
			r := start(t, p, name)
			p.then(opencode.shell("id -un > user"), modelmock.Reply{Text: "Done."})
			run := r.Command("grantfs", "run", "--workspace", rig.Workspace, "--write", "/", "--model", models, "-u", "agent",
				r.Prepared(*imageName), "opencode", "run", task)
			run.Stdin = strings.NewReader("")
			run.Run().OK()
			r.Holds("user", "agent\n")
			lastRun(t, r)
		})
	}
}
