package auth

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// accessTo says whether a grant reads (r) and writes (w) a key of the bucket, which must lie in its workspace.
func accessTo(t *testing.T, c *grant.Claims, key string) (letters string) {
	t.Helper()
	rules, err := c.Rules()
	check(t, err)
	for _, a := range []grant.Action{grant.Read, grant.Write} {
		if rules.Check(a, strings.TrimPrefix(key, c.Workspace.Key("")), false).Allowed {
			letters += string(a[:1])
		}
	}
	return letters
}

// greedy asks for every path, and for an access to acme/planner unless that is empty.
func greedy(access grant.Access) grant.Scope {
	s := writeAll.Over(grant.Scope{Read: []string{".git"}})
	if access != "" {
		s.Sources = []grant.Source{{Repo: "acme/planner", Access: access}}
	}
	return s
}

func TestSourceNeedsItsOwnRight(t *testing.T) {
	p := load(t, `
sources: {repo: acme/planner, paths: s3://data/agents/planner}
access:
  - {names: dev, mint: {write: s3://data, sources: "acme/*:write"}}
  - {names: guest, mint: {write: s3://data}}`)
	const file = "agents/planner/src/main.py"
	levels, rights := []grant.Access{"", grant.SourceRead, grant.SourceWrite}, []string{"", "r", "rw"}
	for _, id := range []Identity{{Name: "dev"}, {Name: "root", Owner: true}} {
		for _, prefix := range []string{"", "agents", "agents/planner", "agents/planner/src"} {
			for i, level := range levels {
				parent, err := mint(p.Caller(id), prefix, greedy(level), false)
				check(t, err)
				if got := accessTo(t, parent, file); got != rights[i] {
					t.Errorf("%s in %q with %q has %q", id.Name, prefix, level, got)
				}
				for j, below := range levels {
					child, _, err := p.Delegate(parent, api.Delegation{Agent: "planner", Scope: greedy(below)}, time.Now())
					if (err != nil) != (j > i) || err == nil && accessTo(t, child, file) != rights[j] {
						t.Errorf("in %q, %q under %q gives %+v, %v", prefix, below, level, child, err)
					}
				}
			}
		}
	}
	builder, err := mint(p.Caller(Identity{Name: "root", Owner: true}), "", greedy(grant.SourceCreate), false)
	check(t, err)
	child, _, err := p.Delegate(builder, api.Delegation{Agent: "planner", Scope: greedy(grant.SourceWrite)}, time.Now())
	check(t, err)
	if accessTo(t, builder, file)+accessTo(t, child, file) != "" {
		t.Error("the right to create reaches source that exists")
	}
	guest := p.Caller(Identity{Name: "guest"})
	if _, err := mint(guest, "", greedy(grant.SourceRead), false); api.CodeOf(err) != api.CodeDenied {
		t.Errorf("a guest who names the source gets %v", err)
	}
	if _, err := mint(guest, "agents/planner", readAll, true); err == nil || !strings.Contains(err.Error(), "--source acme/planner:read") {
		t.Errorf("fitting a grant to a workspace that is all source: %v", err)
	}
	for _, c := range [][3]string{
		{"", "agents/planner2/a", "rw"}, {"", "docs/.git/HEAD", "rw"}, {"", ".git/HEAD", ""}, {"", "agents/.git/HEAD", ""}, {".git", ".git/HEAD", ""},
	} {
		claims, err := mint(guest, c[0], greedy(""), false)
		check(t, err)
		if got := accessTo(t, claims, c[1]); got != c[2] {
			t.Errorf("in %q, a guest has %q at %s", c[0], got, c[1])
		}
	}
}

func TestOnlyThePolicyWaivesHistory(t *testing.T) {
	for _, c := range []struct {
		ceiling         string
		hidden, visible []string
	}{
		{"deny: s3://data/a/b/key", []string{".git", "a/.git", "a/b/.git"}, []string{"c/.git"}},
		{"deny: '*.pem'", []string{".git", "a/.git", "c/d/.git"}, nil},
		{"deny: s3://data/a/b/key, read: s3://data/.git", []string{"a/.git"}, []string{".git"}},
		{"deny: '*.pem', read: 's3://data/**/.git'", nil, []string{".git", "a/.git"}},
		{"deny: '*.pem', read: 's3://other/**/.git'", []string{".git"}, nil},
	} {
		caller := load(t, "access: {names: dev, mint: {write: s3://data, "+c.ceiling+"}}").Caller(Identity{Name: "dev"})
		for _, dir := range slices.Concat(c.hidden, c.visible) {
			for _, prefix := range []string{"", strings.TrimSuffix(strings.TrimSuffix(dir, ".git"), "/"), dir} {
				claims, err := mint(caller, prefix, greedy(""), false)
				if seen := err == nil && accessTo(t, claims, dir+"/HEAD") != ""; seen != slices.Contains(c.visible, dir) {
					t.Errorf("under %s in %q, %s is seen: %v, %v", c.ceiling, prefix, dir, seen, err)
				}
			}
		}
	}
}
