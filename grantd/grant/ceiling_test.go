package grant

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func ceilingOf(t *testing.T, s Scope) *Ceiling {
	t.Helper()
	l, err := NewCeiling(s)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

const team = "read=s3://team-*/ write=s3://team-a/work/ deny=s3://team-a/hr deny=*.pem protect=s3://team-a/work/*/ci"

func TestCeilingMatchesWholeKeys(t *testing.T) {
	l := ceilingOf(t, scopeOf(team))
	for _, c := range []struct{ workspace, scope, path, rights, refusal string }{
		{"team-a/work/x", "write=/", "a", "rwcsRC", ""},
		{"team-a/work/x", "write=/", "ci/run", "rR", ""},
		{"team-a/work/x/ci", "write=/", "run", "rR", ""},
		{"team-a/work", "write=/", "x/k.pem", "", ""},
		{"team-a/work", "write=/", ".git/HEAD", "", ""},
		{"team-a", "read=/ mode=read-only", "hr/pay", "", ""},
		{"team-b", "read=/ mode=read-only", "hr/pay", "rR", ""},
		{"team-a", "read=/", "", "", "the grant could write outputs, which the policy cannot"},
		{"team-a/work2", "write=/", "", "", "could write a,"},
		{"team-a/hr/2027", "read=/ mode=read-only", "", "", "the policy allows nothing in s3://team-a/hr/2027"},
		{"other/team-a", "mode=read-only", "", "", "the policy allows nothing"},
	} {
		w, err := ParseWorkspace("s3://" + c.workspace)
		if err != nil {
			t.Fatal(err)
		}
		typed := mint(t, w, l.Default(scopeOf(c.scope)))
		if err := l.Admit(typed, epoch); !errors.Is(err, ErrWider) {
			t.Errorf("%s in %s, without the ceiling's patterns: %v", c.scope, w, err)
		}
		imposed, _ := l.Impose(typed)
		wantError(t, c.scope+" in "+c.workspace, l.Admit(imposed, epoch), c.refusal)
		if got := rights(rulesOf(t, imposed), c.path); c.refusal == "" && got != c.rights {
			t.Errorf("%s in %s has %q at %s, want %q", c.scope, w, got, c.path, c.rights)
		}
	}
}

func TestCeilingLimits(t *testing.T) {
	s := scopeOf("write=s3://* mode=review")
	s.TTL, s.Memory, s.Capture = Duration(10*time.Minute), 1<<30, new(false)
	l := ceilingOf(t, s)
	c := mint(t, demo, l.Default(Scope{Disk: 1 << 50}))
	if err := l.Admit(c, epoch); err != nil || c.Mode != Review || c.Memory != 1<<30 || c.Pids != 4096 || c.Capture {
		t.Errorf("defaults: %+v, %v", c, err)
	}
	for want, s := range map[string]Scope{"--mode": {Mode: Direct}, "--memory": {Memory: 2 << 30}, "--may-ask": {MayAsk: true}, "would last": {TTL: DefaultTTL}} {
		c := mint(t, demo, l.Default(s))
		wantError(t, "Admit", l.Admit(c, epoch), want)
		_, _, err := l.Fit(c, epoch)
		wantError(t, "Fit", err, "")
	}
	c.Expires += 60
	wantError(t, "extended a minute on", l.Admit(c, epoch.Add(time.Minute)), "")

	readOnly := ceilingOf(t, scopeOf("read=s3://demo"))
	wantError(t, "reading", readOnly.Admit(mint(t, demo, readOnly.Default(scopeOf("read=/"))), epoch), "")
	wantError(t, "writing", readOnly.Admit(mint(t, demo, readOnly.Default(scopeOf("write=/"))), epoch), "read-only")
	wantError(t, "empty", ceilingOf(t, Scope{}).Admit(mint(t, demo, scopeOf("mode=read-only")), epoch), "allows nothing")
}

func TestNewCeilingRefuses(t *testing.T) {
	for scope, want := range map[string]string{"read=**": "must name a bucket", "deny=demo/hr": "must name a bucket",
		"write=s3://a/../b": `".."`, "read=s3://": "empty", "outputs=o": "no meaning"} {
		_, err := NewCeiling(scopeOf(scope))
		wantError(t, scope, err, want)
	}
}

func TestFit(t *testing.T) {
	l := ceilingOf(t, scopeOf("read=s3://demo/**/*.md write=s3://demo/work/a"))
	c, _, err := l.Fit(mint(t, demo, scopeOf("read=docs write=work")), epoch)
	if err != nil || !slices.Equal(c.Write, []string{"work/a"}) || c.Outputs != "" ||
		!slices.Equal(c.Allow, []string{"docs/**/*.md", "work/**/*.md", "work/a"}) {
		t.Errorf("got %+v, %v", c, err)
	}
	c, _, err = l.Fit(mint(t, demo, scopeOf("write=docs")), epoch)
	if err != nil || c.Mode != ReadOnly {
		t.Errorf("got %+v, %v", c, err)
	}
	if _, _, err := l.Fit(mint(t, Workspace{Bucket: "other"}, scopeOf("write=/")), epoch); !errors.Is(err, ErrWider) {
		t.Errorf("got %v", err)
	}
}

func TestFitNarrowsTheWholeWebAndNoNamedHost(t *testing.T) {
	fit := func(ceiling []string, asked string) ([]string, error) {
		l := ceilingOf(t, Scope{Read: []string{"s3://demo"}, Egress: ceiling})
		c, _, err := l.Fit(mint(t, demo, Scope{Read: []string{"src"}, Egress: []string{asked}}), epoch)
		if err != nil {
			return nil, err
		}
		return c.Egress, nil
	}
	for _, c := range []struct{ ceiling, want []string }{
		{nil, nil},
		{[]string{"*", "db.example:5432"}, []string{"*"}},
		{[]string{"*.a.example", "b.example:443", "db.example:5432"}, []string{"*.a.example", "b.example:443"}},
	} {
		if got, err := fit(c.ceiling, "*"); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("under %q: got %q, %v", c.ceiling, got, err)
		}
	}
	if _, err := fit([]string{"a.example"}, "b.example"); !errors.Is(err, ErrWider) {
		t.Errorf("got %v", err)
	}
}

// TestCeilingAgreesWithBruteForce judges each key by a grant over the whole bucket that has the ceiling's patterns.
func TestCeilingAgreesWithBruteForce(t *testing.T) {
	r, paths := rand.New(rand.NewPCG(9, 10)), everyPath()
	fitted := 0
	for range 400 {
		seed := r.Uint64()
		l := ceilingOf(t, randomScope(rand.New(rand.NewPCG(seed, 0)), "s3://demo/"))
		whole := mint(t, demo, randomScope(rand.New(rand.NewPCG(seed, 0)), "./"))
		judge := rulesOf(t, whole)
		w := Workspace{"demo", []string{"", "a", "b", "a/b", "ab/a"}[r.IntN(5)]}
		asked := mint(t, w, randomScope(r, "").Over(scopeOf([]string{"", "write=/"}[r.IntN(2)])))
		c, _, err := l.Fit(asked, epoch)
		if err != nil {
			wantError(t, "Fit", err, "the policy allows no")
			continue
		}
		fitted++
		rules := rulesOf(t, c)
		if path := gain(rules, rulesOf(t, asked), paths...); path != "" {
			t.Fatalf("%+v fitted to %+v gains a right at %s", asked, c, path)
		}
		for _, path := range paths {
			most := rights(judge, w.Key(path))
			if strings.ContainsFunc(rights(rules, path), func(right rune) bool { return !strings.ContainsRune(most, right) }) {
				t.Fatalf("%+v escapes %+v at %s", c, whole, path)
			}
		}
	}
	if fitted < 100 {
		t.Errorf("only %d fitted: the test has gone blunt", fitted)
	}
}
