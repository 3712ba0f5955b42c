package grant

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestChildKeepsIsolation(t *testing.T) {
	shared, isolated := mint(t, demo, Scope{}), mint(t, demo, Scope{Isolation: GVisor})
	for _, c := range []struct {
		parent      *Claims
		asked, want Isolation
	}{{shared, "", ""}, {shared, GVisor, GVisor}, {isolated, "", GVisor}} {
		child, _, err := Scope{Isolation: c.asked}.Child(c.parent, "child", epoch)
		if err != nil || child.Isolation != c.want {
			t.Errorf("asking for %v under %v: got %+v, %v", c.asked, c.parent.Isolation, child, err)
		}
	}
	wantError(t, "dropping it", Within(shared, isolated), "the child would have --isolation=none, but its parent has gvisor")
	widened, _, err := isolated.Widen(Scope{Read: []string{"src"}}, epoch)
	if err != nil || widened.Isolation != GVisor {
		t.Errorf("widening gave %+v, %v", widened, err)
	}
}

func TestCeilingRequiresIsolation(t *testing.T) {
	s := scopeOf("write=s3://*")
	wantError(t, "under a policy that is silent", ceilingOf(t, s).Admit(mint(t, demo, Scope{Isolation: GVisor}), epoch), "")
	s.Isolation = GVisor
	l, shared := ceilingOf(t, s), mint(t, demo, Scope{})
	wantError(t, "without it", l.Admit(shared, epoch), "--isolation=none, but the policy has gvisor")
	if c := mint(t, demo, l.Default(Scope{})); c.Isolation != GVisor || l.Admit(c, epoch) != nil {
		t.Errorf("the default is %+v", c)
	}
	if c, _, err := l.Fit(shared, epoch); err != nil || c.Isolation != GVisor {
		t.Errorf("fitting gave %+v, %v", c, err)
	}
}

func TestIsolationInTokens(t *testing.T) {
	payload, err := json.Marshal(mint(t, demo, Scope{}))
	if err != nil || strings.Contains(string(payload), "isolation") { // a node of the first release would refuse it
		t.Fatalf("a grant without isolation is %s, %v", payload, err)
	}
	_, err = parseClaims([]byte(`{"isolation":"kata",` + string(payload[1:])))
	wantError(t, "an unknown isolation", err, `"kata" is not an isolation`)
}
