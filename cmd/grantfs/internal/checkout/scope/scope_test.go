package scope

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
)

func rulesOf(t *testing.T, s grant.Scope, ignores map[string]string, files ...string) *grant.Rules {
	t.Helper()
	s, _, err := WithGit(s)
	if err != nil {
		t.Fatal(err)
	}
	c, err := claims(WithIgnored(s, ignores, files))
	if err != nil {
		t.Fatal(err)
	}
	rules, err := c.Rules()
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

// expect checks that holds is true of each word of yes, and of no word of no.
func expect(t *testing.T, what string, holds func(string) bool, yes, no string) {
	t.Helper()
	for want, paths := range map[bool]string{true: yes, false: no} {
		for path := range strings.FieldsSeq(paths) {
			if holds(path) != want {
				t.Errorf("%s: %s is %v", path, what, !want)
			}
		}
	}
}

func TestPatternsForAnyDepthSpareGit(t *testing.T) {
	rules := rulesOf(t, grant.Scope{Write: []string{"/"}, Deny: []string{"config", ".*"}, Protect: []string{"*.lock"}, Scratch: []string{"logs"}}, nil)
	expect(t, "writable", func(path string) bool { return rules.Check(grant.Change, path, false).Allowed },
		".git/config .git/index.lock .git/HEAD src/a",
		"config a/config a/b/config/c .env .g .gi .gitignore .github/x a/.git/HEAD a/.env yarn.lock a/b/yarn.lock")
	expect(t, "scratch", rules.Scratch, "logs/a a/logs/b", ".git/logs/HEAD")
}

func TestIgnoredPathsAreScratch(t *testing.T) {
	rules := rulesOf(t, grant.Scope{Write: []string{"/"}, Deny: []string{".env"}}, map[string]string{
		".gitignore": "# build\r\nbuild/\r\n*.o  \n/top\ndocs/*.html\n**/gen/out\n*/tmp\n.env\n*.cfg\n!keep.cfg\n*.dat\n" +
			"a b\nx{y,z}\n[^a-y].bak\n\\#odd\n[[:digit:]]\n[broken\n.g*\n",
		"web [1]/.gitignore": "dist\n",
	}, "src/tracked.dat")
	expect(t, "scratch", rules.Scratch,
		"build/x a/build/x .cache/build/x x.o a/b/x.o top top/x docs/x.html gen/out a/gen/out x{y,z} z.bak",
		"build a/top a/docs/x.html keep.cfg src/tracked.dat xy a.bak dist .git/refs/heads/build/x .git/x.o .git/tmp .git/HEAD")
	for _, path := range []string{"a b", "web [1]/dist/x", "web [1]/a/dist"} {
		if !rules.Scratch(path) {
			t.Errorf("%s is not scratch", path)
		}
	}
}

func TestIgnoredPathsNeverSpoilAGrant(t *testing.T) {
	var long strings.Builder
	for i := range 1500 {
		long.WriteString("name" + strings.Repeat("x", i%40) + string(rune('a'+i%26)) + "\n")
	}
	ignores := map[string]string{".gitignore": "/dist\n*.o\n" + long.String()}
	expect(t, "scratch", rulesOf(t, grant.Scope{Write: []string{"src"}}, map[string]string{".gitignore": "/dist/\n*.o\n"}).Scratch, "src/x.o", "dist/x x.o")
	expect(t, "scratch", rulesOf(t, grant.Scope{Write: []string{"/"}}, ignores).Scratch, "dist x.o", "src/a")
	expect(t, "scratch", rulesOf(t, grant.Scope{Mode: grant.ReadOnly}, ignores).Scratch, "", "dist")
}

func TestViewDependsOnlyOnWhatIsShown(t *testing.T) {
	view := func(s grant.Scope) string {
		_, view, err := WithGit(s)
		if err != nil {
			t.Fatal(err)
		}
		return view
	}
	all := view(grant.Scope{Write: []string{"/"}, Deny: []string{"a", "b"}})
	if all != view(grant.Scope{Read: []string{"/"}, Write: []string{"src"}, Deny: []string{"b", "a"}, Mode: grant.Review}) {
		t.Error("grants that show the same files have different views")
	}
	if all == view(grant.Scope{Write: []string{"/"}, Deny: []string{"a"}}) || all == view(grant.Scope{Write: []string{"src"}, Deny: []string{"a", "b"}}) {
		t.Error("grants that show different files have the same view")
	}
}
