package gate_test

import (
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestResumingLetsNoAgentPublishWhatItHolds(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	old := b.start(everything)
	check(b.ledger.Revoke(b.ctx, old.Claims.ID, "admin", time.Now()))
	b.commit(old, api.Held, writeOf("a", "", "a"))
	agent := old.Claims.Agent
	for name, attempt := range map[string]struct {
		change func(*grant.Claims)
		caller string
		want   api.Code
	}{
		"a fresh grant from a person": {func(c *grant.Claims) { c.Agent = agent }, "user", ""},
		"the agent starts it":         {func(*grant.Claims) {}, agent, api.CodeDenied},
		"the agent minted it":         {func(c *grant.Claims) { c.User = agent }, "node", api.CodeDenied},
		"the same grant":              {func(c *grant.Claims) { c.ID = old.Claims.ID }, "node", api.CodeDenied},
		"a descendant":                {func(c *grant.Claims) { c.Chain = []string{old.Claims.ID} }, "node", api.CodeDenied},
	} {
		next := b.start(everything)
		attempt.change(next.Claims)
		expectEqual(t, name, api.CodeOf(b.Review.AdmitResume(b.ctx, next, old, attempt.caller)), attempt.want)
	}

	proxy, own := b.start(reviewed), b.start(everything)
	check(b.Review.AdmitResume(b.ctx, proxy, old, agent))
	check(b.Review.Resume(b.ctx, proxy, old))
	own.Claims.Agent = agent
	_, err := b.Review.Apply(b.ctx, own, heldOf(proxy))
	b.expectCode(err, api.CodeDenied)
	b.expectPlain(map[string]string{})
	must(b.Review.Apply(b.ctx, b.start(everything), heldOf(proxy)))
	b.expectPlain(map[string]string{"a": "a"})
}

func TestResumingPublishesNoHalfWrittenFile(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	good := b.put("open", "good")
	old, next := b.start(everything), b.start(everything)
	half := b.commit(old, api.Held, writeOf("open", good, "half").heldFor("it was open for writing"))
	check(b.ledger.Revoke(b.ctx, old.Claims.ID, "admin", time.Now()))
	b.commit(old, api.Held, writeOf("closed", "", "closed"), writeOf("open", half[0].Version, "half, and more"))

	check(b.Review.Resume(b.ctx, next, old))
	b.expectPlain(map[string]string{"closed": "closed", "open": "good"})
	b.expectHeld(next, map[string]string{"open": "half, and more"})
}

func TestARepeatedDecisionGetsItsAnswerAgain(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, reviewer := b.start(reviewed), b.start(everything)
	b.commit(run, api.Held, writeOf("a", "", "a"), deleteOf("b", b.put("b", "b")), writeOf("c", "", "c"))
	told := func(changes []api.HeldChange, err error) (text string) {
		for _, c := range must(changes, err) {
			text += string(c.Op) + " " + c.Path + ";"
		}
		return text
	}
	for range 2 {
		expectEqual(t, "the discard", told(b.Review.Discard(b.ctx, reviewer, heldOf(run, "c"))), "put c;")
	}
	for range 2 {
		expectEqual(t, "the apply", told(b.Review.Apply(b.ctx, reviewer, heldOf(run))), "put a;delete b;")
	}
	expectEqual(t, "another run's apply", told(b.Review.Apply(b.ctx, b.start(everything), heldOf(run))), "")
	_, err := b.Review.Apply(b.ctx, reviewer, heldOf(run, "c"))
	b.expectCode(err, api.CodeNotFound)
}
