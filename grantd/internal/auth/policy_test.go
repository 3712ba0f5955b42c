package auth

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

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

// write puts a policy in a new directory, beside other files given as pairs of name and content.
func write(t *testing.T, policy string, others ...string) string {
	dir := t.TempDir()
	for file := range slices.Chunk(append(others, "policy.yaml", policy), 2) {
		check(t, os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o600))
	}
	return filepath.Join(dir, "policy.yaml")
}

func load(t *testing.T, policy string, others ...string) *Policy {
	t.Helper()
	p, err := Load(write(t, policy, others...))
	check(t, err)
	return p
}

func mint(c *Caller, prefix string, scope grant.Scope, fit bool) (*grant.Claims, error) {
	claims, _, err := c.Mint(api.MintRequest{Workspace: grant.Workspace{Bucket: "data", Prefix: prefix}, Scope: scope, Fit: fit}, time.Now())
	return claims, err
}

var (
	readAll  = grant.Scope{Read: []string{"**"}}
	writeAll = grant.Scope{Read: []string{"**"}, Write: []string{"/"}}
)

func TestDefaultPolicy(t *testing.T) {
	p, err := Load("")
	check(t, err)
	member := p.Caller(Identity{Name: "op", Groups: []string{"users", "grantfs"}})
	claims, err := mint(member, "", readAll, false)
	if err != nil || claims.Mode != grant.ReadOnly || claims.Capture {
		t.Errorf("a member who asks to read gets %+v, %v", claims, err)
	}
	if _, err := mint(member, "", writeAll, false); api.CodeOf(err) != api.CodeDenied {
		t.Errorf("a member who asks to write gets %v", err)
	}
	if !member.Is(Auditor) || member.Is(Approver) || member.VouchesFor("builder") {
		t.Error("a member is to see every run, and to have no other role")
	}
	for _, id := range []Identity{{Name: "guest"}, {Name: "grantfs"}, {Name: "root"}} {
		if _, err := mint(p.Caller(id), "", readAll, true); api.CodeOf(err) != api.CodeDenied {
			t.Errorf("%+v gets %v", id, err)
		}
	}
	_, err = mint(p.Caller(Identity{Name: "root", Owner: true}), "", writeAll, false)
	check(t, err)
}

func TestMissingOrEmptyPolicyAllowsNothing(t *testing.T) {
	if p, err := Load(filepath.Join(t.TempDir(), "absent.yaml")); p != nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("got %v, %v", p, err)
	}
	for _, policy := range []string{"", "access: []", "access: [{groups: grantfs, mint: {}}]", "access: [{groups: grantfs, mint: {read: []}}]"} {
		member := load(t, policy).Caller(Identity{Name: "op", Groups: []string{"grantfs"}})
		if _, err := mint(member, "", readAll, true); api.CodeOf(err) != api.CodeDenied {
			t.Errorf("under %q: %v", policy, err)
		}
	}
}

func TestCeilingsMatchWholeKeysAndDoNotAddUp(t *testing.T) {
	c := load(t, "\ufeffaccess:\r\n"+
		"  - {groups: staff, mint: {read: 's3://data', deny: 's3://data/hr', ttl: 2h}}\r\n"+
		"  - {names: 'corp:*', mint: {write: 's3://data/team', memory: 512Mi}}\r\n",
	).Caller(Identity{Name: "corp:x", Groups: []string{"staff"}})
	for prefix, allowed := range map[string]bool{"team": true, "team/a": true, "team2": false, "": false} {
		claims, err := mint(c, prefix, writeAll, false)
		if (err == nil) != allowed || allowed && claims.Memory != 512<<20 {
			t.Errorf("writing in %q: %+v, %v", prefix, claims, err)
		}
	}
	for _, prefix := range []string{"hr", "hr/pay"} {
		if _, err := mint(c, prefix, readAll, true); api.CodeOf(err) != api.CodeDenied {
			t.Errorf("reading in %q: %v", prefix, err)
		}
	}
	long := grant.Scope{Read: []string{"x"}, TTL: 24 * grant.DefaultTTL}
	if _, err := mint(load(t, "access: {names: x, mint: {read: s3://data/docs, ttl: 1h}}").Caller(Identity{Name: "x"}), "", long, true); err == nil || strings.Contains(err.Error(), "would last") {
		t.Errorf("a fit is refused for what it could have narrowed: %v", err)
	}
	if _, err := mint(c, "", grant.Scope{Read: []string{"docs"}, Write: []string{"team"}, Outputs: "team"}, false); api.CodeOf(err) != api.CodeDenied {
		t.Errorf("taking from two ceilings at once: %v", err)
	}
	if claims, err := mint(c, "", writeAll, true); err != nil || !slices.Equal(claims.Write, []string{"team"}) {
		t.Errorf("fitting a scope that writes: %+v, %v", claims, err)
	}
}

func TestDefaultOutputAreaGivesWayToTheCeiling(t *testing.T) {
	p := load(t, "access: [{names: '*', mint: {write: s3://data/team}}, {names: lead, mint: {write: s3://data}}]")
	team := grant.Scope{Write: []string{"team"}}
	for name, outputs := range map[string]string{"dev": "", "lead": "outputs"} {
		if claims, err := mint(p.Caller(Identity{Name: name}), "", team, false); err != nil || claims.Outputs != outputs {
			t.Errorf("%s gets %+v, %v", name, claims, err)
		}
	}
	team.Outputs = "outputs"
	if _, err := mint(p.Caller(Identity{Name: "dev"}), "", team, false); api.CodeOf(err) != api.CodeDenied {
		t.Errorf("an output area that was typed: %v", err)
	}
}

func TestMistakesInAPolicyAreNamed(t *testing.T) {
	key := "{name: a, sha256: " + strings.Repeat("ab", 32) + "}"
	for policy, message := range map[string]string{
		"access:\n  - names: a\n    mint:\n      deni: x\n":               "line 4",
		"access:\n  - names: a\n    roles: boss\n":                        "not a role",
		"access: [{names: 'a*b', roles: admin}]":                          "not a name",
		"access: [{names: 'a, b', roles: admin}]":                         "not a name",
		"access: [{names: a, roles: admin}, {roles: admin}]":              "entry 2 of access: it applies to nobody",
		"access: [{names: a}]":                                            "gives nothing",
		"access: [{names: a, roles: node}]":                               "needs vouches_for",
		"access: [{names: a, roles: auditor, vouches_for: b}]":            "needs the role node",
		"access: [{names: a, mint: {read: src}}]":                         "must name a bucket",
		"api_keys: [{name: a, sha256: grantfs_SECRET}]":                   "64 hex digits",
		"api_keys: [{name: a}]":                                           "give a name and a sha256",
		"api_keys: [" + key + ", " + key + "]":                            "the same key",
		"api_keys: [" + strings.Replace(key, ": a,", ": root,", 1) + "]":  "local administrator",
		"issuers: [{url: 'http://127.0.0.1', audience: a, prefix: 'x:'}]": "https://",
		"issuers: [{url: 'https://127.0.0.1', prefix: 'x:'}]":             "an audience",
		"issuers: [{url: 'https://127.0.0.1', audience: a}]":              "give a prefix",
		"requests: [{agents: a, refuse: never}]":                          "both users and agents",
		"requests: [{users: a, agents: a}]":                               "either approve",
		"sources: [{repo: acme/a}]":                                       "give the paths",
		"sources: [{repo: 'acme/*', paths: 's3://a/b'}]":                  "not a repository",
		"sources: [{repo: acme/a, paths: agents/a}]":                      "must name a bucket",
		"access: [{names: a, mint: {sources: acme/a}}]":                   "REPO:read",
		"access: [{names: a, mint: {egress: 'https://a.example'}}]":       "leave out the scheme",
		"access:\n  - names: a\n    mint: {budget: 0}\n":                  "line 3: budget cannot be empty or zero",
		"access: [{names: a, mint: {ttl: 0s}}]":                           "ttl cannot be empty or zero",
		"access: [{names: a, mint: {mode: ''}}]":                          "mode cannot be empty or zero",
		"access:\n\t- names: a\n":                                         "not tabs",
		"version: 2":                                                      "only version 1",
	} {
		_, err := Load(write(t, policy))
		if err == nil || !strings.Contains(err.Error(), message) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v, want %q", policy, err, message)
		}
	}
}

func TestAPIKeys(t *testing.T) {
	key, sum := NewAPIKey()
	p := load(t, "api_keys: [{name: ci, groups: bots, sha256: '"+sum+"'}]")
	id, err := p.Bearer(t.Context(), "bearer "+key)
	if err != nil || id.Name != "ci" || !slices.Equal(id.Groups, []string{"bots"}) || id.Owner {
		t.Errorf("got %+v, %v", id, err)
	}
	for _, header := range []string{"", "Bearer ", key, "Basic " + key, "Bearer " + sum, "Bearer " + key + "x"} {
		if _, err := p.Bearer(t.Context(), header); api.CodeOf(err) != api.CodeDenied {
			t.Errorf("%q: %v", header, err)
		}
	}
}

func TestDocumentedPolicyLoads(t *testing.T) {
	page, err := os.ReadFile("../../../docs/policy.md")
	check(t, err)
	examples := strings.Split(string(page), "```yaml\n")[1:]
	for _, example := range examples {
		example, _, _ = strings.Cut(example, "```")
		load(t, example, "cluster-keys.json", newProvider(t).keys())
	}
	if len(examples) == 0 {
		t.Error("the page has no example")
	}
}
