package grant_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

func TestForkNames(t *testing.T) {
	for name, valid := range map[string]bool{
		"fix": true, "v1.2_b-3": true, strings.Repeat("a", 64): true,
		"": false, "-x": false, ".x": false, "a..b": false, "a.": false, "a.lock": false, "a/b": false, "a b": false, "fix\n": false,
		strings.Repeat("a", 65): false,
	} {
		if err := grant.CheckForkName(name); (err == nil) != valid {
			t.Errorf("%q gives %v", name, err)
		}
	}
}

func TestChildStaysInItsParentsFork(t *testing.T) {
	parent, _, err := grant.Scope{Fork: "team"}.Root(grant.Workspace{Bucket: "demo"}, "user", "lead", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	own, other := strings.Repeat("a", 20), strings.Repeat("b", 20)
	parent.ForkIDs = grant.Lineage{own}
	child, _, err := grant.Scope{}.Child(parent, "worker", time.Now())
	if err != nil || child.Fork != "team" || child.ForkIDs.ID() != own {
		t.Fatalf("the child is %+v: %v", child, err)
	}
	for _, c := range []struct {
		ids   grant.Lineage
		wider bool
	}{{grant.Lineage{own, other}, false}, {nil, true}, {grant.Lineage{other}, true}, {grant.Lineage{other, own}, true}} {
		child.ForkIDs = c.ids
		if err := grant.Within(child, parent); errors.Is(err, grant.ErrWider) != c.wider {
			t.Errorf("a child in %v gives %v", c.ids, err)
		}
	}
}
