package grant

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
)

var (
	looseObject = "objects/ab/" + strings.Repeat("c", 38)
	packFile    = "objects/pack/pack-" + strings.Repeat("d", 64) + ".pack"
)

func TestHistoryIsHiddenWhereItCouldHoldAHiddenFile(t *testing.T) {
	const all, own = "rwcsRC", "wsRC"
	for scope, paths := range map[string]map[string]string{
		"write=/": {"a/.git/HEAD": all, "hub.git/HEAD": all, "hub/" + packFile: all},
		"write=/ deny=.env": {
			".git/HEAD": "", "a/b/.git": own, "a/b/.git/modules/m/HEAD": own, ".hg/store": own, "a/.svn/pristine": own,
			"hub.git/HEAD": own, "hub/" + looseObject: own, "a/hub/" + packFile: own, "hub/lfs/objects/ab/cd/x": own,
			"a/.gitignore": all, "art/objects/3d/cube.obj": all, "art/objects/pack/pack-1.zip": all, "app.git/src/main.go": all,
		},
		"write=/ deny=a/b/key": {
			"a/.git/HEAD": own, "a/b/.git/" + packFile: own, "hub/" + packFile: own,
			"a/b/c/.git/HEAD": all, "c/.git/HEAD": all, "c/.git/modules/m/" + looseObject: all,
		},
		"write=/ deny=a/**/x/key":          {"a/.git/HEAD": own, "a/b/c/.git/HEAD": own, "c/.git/HEAD": all},
		"write=/ deny=./.git":              {"a/.git/HEAD": all, "hub.git/HEAD": all},
		"write=/ deny=.env read=a/.git":    {"a/.git/" + packFile: all, "b/.git/HEAD": own},
		"write=/ deny=.env read=**/.git":   {".git/HEAD": all, "a/.git/HEAD": all, "hub.git/HEAD": own},
		"write=/ deny=.env read=hub.git":   {"hub.git/" + packFile: all, "hub.git/.git/HEAD": own},
		"read=.* read=src":                 {".git/HEAD": "R", ".github/x": "rR", "src/.git/HEAD": "rR"},
		"read=**/.git* read=docs/**/*.txt": {"a/.git/HEAD": "R", "a/.gitignore": "rR"},
		"read=.* read=*":                   {".git/HEAD": "rR"},
	} {
		rules := rulesOf(t, mint(t, demo, scopeOf(scope)))
		for path, want := range paths {
			if got := rights(rules, path); got != want {
				t.Errorf("%s: %q has %q, want %q", scope, path, got, want)
			}
		}
	}
	inside := rulesOf(t, mint(t, Workspace{"demo", "hub/objects"}, scopeOf("read=/ deny=.env")))
	if got := rights(inside, strings.TrimPrefix(packFile, "objects/")); got != "R" {
		t.Errorf("a workspace inside a repository has %q", got)
	}
}

func TestHiddenHistoryIsNotListed(t *testing.T) {
	c := mint(t, demo, scopeOf("read=/ write=w deny=.env read=k/.git/refs"))
	rules := rulesOf(t, c)
	for dir, want := range map[string]Visibility{"a": Visible, "a/.git": Hidden, "w/.git": Maybe, "k/.git": Maybe, "k/.git/refs": Visible} {
		if got, below := rules.Dir(dir), rules.AllowsBelow(dir); got != want || below != (want != Hidden && dir != "w/.git") {
			t.Errorf("%s has the visibility %d, and allows something below: %v", dir, got, below)
		}
	}
	if _, hint := c.Refusal(Read, "a/.git/HEAD", rules.Check(Read, "a/.git/HEAD", false)); hint != "mint with --read a/.git" {
		t.Errorf("the hint is %q", hint)
	}
}

func TestTokensWithoutTheClaimKeepTheirHistory(t *testing.T) {
	c := mint(t, demo, scopeOf("read=/ deny=.env"))
	c.History = nil
	child, _, err := scopeOf("read=/").Child(c, "child", epoch)
	if err != nil || rights(rulesOf(t, c), "a/.git/HEAD") != "rR" || rights(rulesOf(t, child), "a/.git/HEAD") != "R" {
		t.Errorf("%+v, %v", child, err)
	}
}

func TestNobodyBelowTheMinterShowsHistory(t *testing.T) {
	parent := mint(t, demo, scopeOf("read=/ deny=.env read=a/.git"))
	for scope, want := range map[string]string{"read=b/.git": "b/.git", "read=hub.git": "hub.git", "read=a/.git/refs": "", "read=art/objects": ""} {
		_, _, err := scopeOf(scope).Child(parent, "child", epoch)
		wantError(t, "delegating "+scope, err, want)
		_, _, err = parent.Widen(scopeOf(scope), epoch)
		wantError(t, "asking for "+scope, err, want)
	}
	child, _, err := scopeOf("read=b").Child(parent, "child", epoch)
	if err != nil {
		t.Fatal(err)
	}
	child.History = []string{"c"}
	wantError(t, "an edited child", Within(child, parent), "could read b/.")

	widened, _, err := mint(t, demo, scopeOf("read=src")).Widen(scopeOf("read=.*"), epoch)
	if err != nil || rights(rulesOf(t, widened), ".git/HEAD") != "R" {
		t.Errorf("asking for dot files: %+v, %v", widened, err)
	}
	l := ceilingOf(t, scopeOf("read=s3://demo deny=*.pem"))
	for scope, want := range map[string]string{"read=/": "", "read=hub.git": "could read hub.git/"} {
		c, _ := l.Impose(mint(t, demo, l.Default(scopeOf(scope))))
		wantError(t, "under a policy", l.Admit(c, epoch), want)
		if want == "" && rights(rulesOf(t, c), "hub/"+packFile) != "R" {
			t.Error("the policy's deny pattern leaves a bare repository readable")
		}
	}
}

// Each accepted child is checked against its parent on every path, and each refusal by trying its proof.
func TestDelegatedHistoryAgreesWithBruteForce(t *testing.T) {
	var paths []string
	for _, dir := range []string{"", "a/", "b/", "a/b/", "a/h.git/", "h.git/"} {
		for _, rest := range []string{"x", "HEAD", looseObject, ".git", ".git/HEAD", ".git/" + looseObject, ".hg/x"} {
			paths = append(paths, dir+rest)
		}
	}
	r := rand.New(rand.NewPCG(11, 12))
	some := func(most int, from ...string) (list []string) {
		for range r.IntN(most + 1) {
			list = append(list, from[r.IntN(len(from))])
		}
		return list
	}
	random := func() Scope {
		return Scope{Read: some(2, "**", "a", "a/.git", "**/.git", "a/b/.git/HEAD", "h.git", "**/*.git", "a/.*", "b"), Deny: some(1, "x", "a/x", "a/b/x", "./x")}
	}
	accepted, refused := 0, 0
	for range 150 {
		parent, s := mint(t, demo, random().Over(scopeOf("read=a"))), random()
		child, _, err := s.Child(parent, "child", epoch)
		if err == nil {
			accepted++
			if path := gain(rulesOf(t, child), rulesOf(t, parent), paths...); path != "" {
				t.Fatalf("%+v gains %s over %+v", child, path, parent)
			}
			continue
		}
		refused++
		asked := draft{Claims: parent.clone()}
		asked.Allow, asked.Deny = s.Read, union(parent.Deny, mint(t, demo, s).Deny...)
		asked.hideHistory()
		if m := proof.FindStringSubmatch(err.Error()); !errors.Is(err, ErrWider) || m == nil || gain(rulesOf(t, asked.Claims), rulesOf(t, parent), m[1]) == "" {
			t.Fatalf("%+v under %+v: %v", s, parent, err)
		}
	}
	if accepted < 30 || refused < 30 {
		t.Errorf("%d accepted and %d refused: the test has gone blunt", accepted, refused)
	}
}
