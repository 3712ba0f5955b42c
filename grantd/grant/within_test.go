package grant

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

func TestChildPaths(t *testing.T) {
	for _, c := range []struct{ parent, child, refusal string }{
		{"read=docs/*.md", "read=docs/**", "the child could read docs/a, which its parent cannot"},
		{"read=data/?", "read=data/*", "could read data/aa,"},
		{"read=src/**", "read=src", ""},
		{"read=a/x read=b/x", "read={a,b}/x", ""},
		{"read=a/[!x]* deny=a/x*", "read=a/*", ""},
		{"read=a/[!x]*", "read=a/* deny=a/x*", ""},
		{"write=out", "write=out2", "could write out2,"},
		{"write=out", "write=/", "could write a,"},
		{"write=out", "outputs=out/child", ""},
		{"read=/", "outputs=elsewhere", "could write elsewhere,"},
		{"", "outputs=outputs/rootfs/x", "is not writable"},
		{"", "read=outputs", "could read outputs,"},
		{"read=/ mode=read-only", "write=a", "its parent is read-only"},
		{"read=/ mode=read-only", "mode=review", "--mode=review, but its parent has read-only"},
		{"mode=review", "mode=direct", "--mode=direct, but its parent has review"},
	} {
		_, _, err := scopeOf(c.child).Child(mint(t, demo, scopeOf(c.parent)), "child", epoch)
		wantError(t, c.child+" under "+c.parent, err, c.refusal)
	}
}

func TestChildGetsOnlyWhatItNames(t *testing.T) {
	for _, c := range []struct{ parent, child, path, want string }{
		{"write=/", "", "a", "R"},
		{"write=/ deny=*.pem", "write=/", "k.pem", ""},
		{"write=/ protect=a/b", "write=/", "a", "rwcRC"},
		{"read=/ read=.git deny=*.pem", "read=/", ".git/HEAD", ""},
		{"read=/ deny=*.pem", "read=.git", ".git/HEAD", ""},
		{"write=/", "write=/ outputs=o", "outputs/rootfs/x", "rR"},
		{"read=**/*.md", "write=outputs/x", "outputs/x/old", "wsRC"},
		{"read=**/*.md", "write=outputs/x", "outputs/x/old.md", "rwcsRC"},
	} {
		child, _, err := scopeOf(c.child).Child(mint(t, demo, scopeOf(c.parent)), "child", epoch)
		if err != nil {
			t.Fatal(err)
		}
		if got := rights(rulesOf(t, child), c.path); got != c.want {
			t.Errorf("%s under %s has %q at %s, want %q", c.child, c.parent, got, c.path, c.want)
		}
	}
}

func TestChildLimits(t *testing.T) {
	parent := mint(t, demo, Scope{Mode: Review, Memory: 1 << 30, CPUs: 1, Pids: 10, Disk: 1 << 30, Capture: new(false)})
	later := epoch.Add(time.Minute)
	for want, s := range map[string]Scope{
		"--memory": {Memory: 1<<30 + 1}, "--cpus": {CPUs: 1.5}, "--pids": {Pids: 11}, "--disk": {Disk: 2 << 30},
		"--capture": {Capture: new(true)}, "--may-ask": {MayAsk: true}, "would last until": {TTL: Duration(time.Hour)},
	} {
		if _, _, err := s.Child(parent, "child", later); !errors.Is(err, ErrWider) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
	parent.MayAsk = true
	c := parent
	for depth := range MaxDepth {
		child, _, err := Scope{}.Child(c, "child", later)
		if err != nil || child.Chain[depth] != c.ID || child.Chain[0] != parent.ID {
			t.Fatalf("depth %d: %+v, %v", depth, child, err)
		}
		c = child
	}
	if c.Expires != parent.Expires || c.Mode != Review || c.Pids != 10 || c.Capture || c.MayAsk || c.User != "user" {
		t.Errorf("got %+v", c)
	}
	_, _, err := Scope{}.Child(c, "child", later)
	wantError(t, "too deep", err, "which is the limit")
	if _, _, err := (Scope{}).Child(parent, "child", parent.Expiry()); !errors.Is(err, ErrExpired) {
		t.Errorf("an expired parent: %v", err)
	}
}

func TestWithinRefusesEditedClaims(t *testing.T) {
	parent := mint(t, demo, scopeOf("write=a read=caf\u00e9 read=.git deny=/cafe\u0301 deny=a/k protect=a/p scratch=a/s"))
	for want, edit := range map[string]func(*Claims){
		"is for s3://demo/a":        func(c *Claims) { c.Workspace.Prefix = "a" },
		"could write a/k,":          func(c *Claims) { c.Deny = c.Deny[:1] },
		"lacks the deny pattern":    func(c *Claims) { c.Deny = c.Deny[1:] },
		"could write a/p,":          func(c *Claims) { c.Protect = nil },
		"lacks the protect pattern": func(c *Claims) { c.Protect = []string{"**/p"} },
		"lacks the scratch pattern": func(c *Claims) { c.Scratch = nil },
		"write outputs/rootfs,":     func(c *Claims) { c.Outputs, c.Write = "", []string{"outputs"} },
		"would start before":        func(c *Claims) { c.NotBefore-- },
	} {
		child := parent.clone()
		edit(child)
		wantError(t, "Within", Within(child, parent), want)
	}
}

func TestWithinGivesUpOnHostilePatterns(t *testing.T) {
	tail := strings.Repeat("?", 30)
	_, _, err := scopeOf("read=*a"+tail).Child(mint(t, demo, scopeOf("read=*[a]"+tail)), "child", epoch)
	if !errors.Is(err, glob.ErrTooComplex) {
		t.Errorf("got %v", err)
	}
}

func TestLargeRealGrantsCompare(t *testing.T) {
	parent := hundredPatterns(t)
	var s Scope
	for i := range 25 {
		s.Read = append(s.Read, fmt.Sprintf("services/team%d/**/internal/**/*_test.go", 30+i))
	}
	_, _, err := s.Child(parent, "child", epoch)
	wantError(t, "narrower", err, "")
	s.Read = append(s.Read, "services/team42/**/*.{go,json}")
	_, _, err = s.Child(parent, "child", epoch)
	wantError(t, "wider", err, "could read services/team42/.json,")

	var many, below Scope
	for i := range 200 {
		many.Write, below.Write = append(many.Write, fmt.Sprint("pkg/mod", i)), append(below.Write, fmt.Sprint("pkg/mod", i, "/sub"))
	}
	for i := range 40 {
		many.Scratch = append(many.Scratch, fmt.Sprint("cache_dir", i))
		many.Deny = append(many.Deny, fmt.Sprint("*.ext", i), fmt.Sprintf("%c%csecret", 'a'+i%26, 'a'+i/3))
	}
	_, _, err = below.Child(mint(t, demo, many), "child", epoch)
	wantError(t, "many prefixes", err, "")
}

// everyPath returns all paths of up to three segments, each of which stands for a class that randomScope tells apart.
func everyPath() []string {
	names := []string{"a", "b", "z", "ab", "ba", "zz"}
	paths := append([]string{}, names...)
	for i := 0; strings.Count(paths[i], "/") < 2; i++ {
		for _, name := range names {
			paths = append(paths, paths[i]+"/"+name)
		}
	}
	return paths
}

func randomScope(r *rand.Rand, root string) Scope {
	some := func(most int, segments ...string) (list []string) {
		for range r.IntN(most + 1) {
			path := segments[r.IntN(len(segments))]
			if r.IntN(2) == 0 {
				path += "/" + segments[r.IntN(len(segments))]
			}
			list = append(list, root+path)
		}
		return list
	}
	globs := []string{"a", "b", "a", "ab", "*", "?", "a*", "*a", "[a-b]", "[!a]", "{a,ba}", "**"}
	return Scope{Read: some(3, globs...), Deny: some(1, globs[:4]...), Protect: some(1, globs...), Write: some(2, "a", "b", "ab")}
}

// gain returns a path at which child has a right that parent lacks.
func gain(child, parent *Rules, paths ...string) string {
	for _, path := range paths {
		has := rights(parent, path)
		if strings.ContainsFunc(rights(child, path), func(right rune) bool { return !strings.ContainsRune(has, right) }) {
			return path
		}
	}
	return ""
}

var proof = regexp.MustCompile(`could (?:read|write) (\S+), which`)

// TestDelegationAgreesWithBruteForce checks each accepted child of a chain against its parent on every short path, and
// each refusal by trying its proof.
func TestDelegationAgreesWithBruteForce(t *testing.T) {
	r, paths := rand.New(rand.NewPCG(7, 8)), everyPath()
	var accepted, refused, deepest int
	for range 150 {
		parent := mint(t, demo, randomScope(r, "").Over(randomScope(r, "")))
		above := rulesOf(t, parent)
		for range 12 {
			s := randomScope(r, "")
			child, _, err := s.Child(parent, "child", epoch)
			if err != nil {
				refused++
				// What the child would have been, had nothing checked it.
				asked, typed := parent.clone(), mint(t, demo, s)
				asked.Allow, asked.Write = typed.Allow, typed.Write
				asked.Deny, asked.Protect = union(parent.Deny, typed.Deny...), union(parent.Protect, typed.Protect...)
				if m := proof.FindStringSubmatch(err.Error()); m == nil || gain(rulesOf(t, asked), above, m[1]) == "" {
					t.Fatalf("%+v under %+v: false refusal: %v", s, parent, err)
				}
				continue
			}
			rules := rulesOf(t, child)
			if path := gain(rules, above, paths...); path != "" {
				t.Fatalf("%+v under %+v gains a right at %s", child, parent, path)
			}
			for _, path := range paths {
				if dir := path[:max(0, strings.LastIndex(path, "/"))]; rules.Dir(dir) == Hidden && rules.Check(Read, path, false).Allowed {
					t.Fatalf("%+v hides %s, but reads %s", child, dir, path)
				}
			}
			accepted, deepest = accepted+1, max(deepest, len(child.Chain))
			parent, above = child, rules
		}
	}
	if accepted < 200 || refused < 200 || deepest < 4 {
		t.Errorf("%d accepted, %d refused, %d deep: the test has gone blunt", accepted, refused, deepest)
	}
}
