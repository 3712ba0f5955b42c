package glob

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
)

func compile(t testing.TB, groups ...Group) *Set {
	t.Helper()
	set, err := Compile(groups...)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func of(patterns ...string) Group { return Group{Patterns: patterns} }

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomPattern(r *rand.Rand) string {
	segments := make([]string, 1+r.IntN(3))
	for i := range segments {
		if r.IntN(5) == 0 {
			segments[i] = "**"
			continue
		}
		for range 1 + r.IntN(3) {
			segments[i] += pick(r, "a", "b", "é", "a", "*", "*", "?", "[ab]", "[!a]", "[b-é]", "{a,bb}", "{a,{b,é}?}", `\*`)
		}
		for segments[i] != "*" && strings.Contains(segments[i], "**") {
			segments[i] = strings.ReplaceAll(segments[i], "**", "*")
		}
	}
	return strings.Join(segments, "/")
}

func randomPath(r *rand.Rand) string {
	segments := make([]string, 1+r.IntN(4))
	for i := range segments {
		for range 1 + r.IntN(3) {
			segments[i] += pick(r, "a", "a", "b", "b", "é", "*", "z")
		}
	}
	return strings.Join(segments, "/")
}

// oracle asks doublestar about the path and each directory above it.
func oracle(pattern, path string) bool {
	// doublestar lets a negated class, or a range, match a slash, so give it one segment at a time.
	var match func(pattern, path []string) bool
	match = func(pattern, path []string) bool {
		switch {
		case len(pattern) == 0:
			return true
		case pattern[0] == "**":
			return match(pattern[1:], path) || len(path) > 0 && match(pattern, path[1:])
		}
		return len(path) > 0 && doublestar.MatchUnvalidated(pattern[0], path[0]) && match(pattern[1:], path[1:])
	}
	return match(strings.Split(pattern, "/"), strings.Split(path, "/"))
}

func TestMatchAgreesWithDoublestar(t *testing.T) {
	r, matches := rand.New(rand.NewPCG(1, 2)), 0
	for range 1500 {
		groups := []Group{of(randomPattern(r)), of(randomPattern(r), randomPattern(r), randomPattern(r))}
		set := compile(t, groups...)
		for range 40 {
			path := randomPath(r)
			m := set.Match(path)
			for g, group := range groups {
				want := slices.ContainsFunc(group.Patterns, func(p string) bool { return oracle(p, path) })
				if m.Has(g) != want || want && !oracle(set.Pattern(m, g), path) {
					t.Fatalf("%q on %q: got %q, want a match: %v", group.Patterns, path, set.Pattern(m, g), want)
				}
			}
			if m.Has(0) {
				matches++
			}
			if p := groups[0].Patterns[0]; !strings.Contains(p, "[") && doublestar.MatchUnvalidated(p, path) && !m.Has(0) {
				t.Fatalf("%q does not match %q, as it does whole in doublestar", p, path)
			}
		}
	}
	if matches < 5000 {
		t.Errorf("only %d matches: the test has gone blunt", matches)
	}
}

func TestMalformed(t *testing.T) {
	for _, pattern := range []string{"", "/a", "a/", "a//b", "./a", "a/../b", "[", "[]", "[!]", "[a", "[a-", "[z-a]", "[a/b]", "[[:alpha:]]",
		"{a", "a}", "{a/b,c}", `a\`, `a\/b`, `src\main`, "**.go", "{**,a}", "a\x00", "\xff", strings.Repeat("a", MaxLength+1)} {
		if Check(pattern) == nil {
			t.Errorf("%.40q was accepted", pattern)
		}
	}
}

func TestAnyForm(t *testing.T) {
	const composed, decomposed, mixed = "r\u00e9sum\u00e9", "re\u0301sume\u0301", "r\u00e9sume\u0301"
	forms := []string{composed, decomposed, mixed}
	for _, pattern := range append(forms, "r?sum?", "r[\u00e0-\u00ff]s*") {
		set := compile(t, Group{Patterns: []string{pattern}, AnyForm: true}, of(composed))
		for _, path := range forms {
			if m := set.Match(path + "/x"); !m.Has(0) || m.Has(1) != (path == composed) {
				t.Errorf("%+q on %+q: %v", pattern, path, m)
			}
		}
	}
	if !compile(t, Group{Patterns: []string{"Keys"}, AnyForm: true}).Match("\u212aeys").Has(0) {
		t.Error("the Kelvin sign is not taken for K")
	}
}

func TestParents(t *testing.T) {
	set := compile(t, Group{Patterns: []string{"a/**/b/c", "**/*.lock", "x/*", "y/z/**"}, Parents: true})
	for path, want := range map[string]bool{"a": true, "a/b": true, "a/q/b": true, "x": true, "y": true,
		"a/q": false, "a/b/c": false, "b": false, "x/k": false, "y/z": false, "k.lock": false} {
		if set.Match(path).Has(0) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

func TestRebase(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		pattern, dir := randomPattern(r), pick(r, "a", "b", "a/a", "a/bb", randomPath(r))
		rebased, err := of(pattern).Rebase(dir)
		if err != nil {
			t.Fatal(err)
		}
		set := compile(t, of(rebased...))
		for range 10 {
			if path := randomPath(r); set.Match(path).Has(0) != oracle(pattern, dir+"/"+path) {
				t.Fatalf("%q below %q is %q, which is wrong for %q", pattern, dir, rebased, path)
			}
		}
	}
}

var onlyFirst = &Query{In: []int{0}, Out: []int{1}}

func TestFind(t *testing.T) {
	for _, c := range []struct {
		inner string
		outer []string
		want  string
	}{
		{"data/*", []string{"data/?"}, "data/aa"},
		{"data/?", []string{"data/*"}, ""},
		{"*", []string{"?", "??*"}, ""},
		{"*", []string{"[!a]*", "a"}, "aa"},
		{"**/*.go", []string{"*.go", "*/**/*.go"}, ""},
		{"**/x", []string{"x", "*/x"}, "a/a/x"},
		{"[.]", nil, ""},
		{"a/[.][.]", nil, ""},
		{"[.]*", []string{".[!.]*"}, "..a"},
		{"?", []string{"[\x01-\ud7ff]", "[\ue000-\U0010ffff]"}, ""},
	} {
		if got, err := compile(t, of(c.inner), of(c.outer...)).Find(onlyFirst, new(Budget(1e6))); got != c.want || err != nil {
			t.Errorf("%q beyond %q: got %q, %v; want %q", c.inner, c.outer, got, err, c.want)
		}
	}
}

func TestFindAgreesWithSampling(t *testing.T) {
	r, contained := rand.New(rand.NewPCG(5, 6)), 0
	for range 2000 {
		inner, a, b := randomPattern(r), randomPattern(r), randomPattern(r)
		proves := func(path string) bool { return oracle(inner, path) && !oracle(a, path) && !oracle(b, path) }
		set := compile(t, of(inner), of(a, b))
		found, err := set.Find(onlyFirst, new(Budget(1e7)))
		if err != nil || found != "" && !proves(found) {
			t.Fatalf("%q beyond %q and %q: got %q, %v", inner, a, b, found, err)
		}
		if found == "" {
			contained++
		}
		for range 50 {
			dir, rest := pick(r, "a", "b", "ab", "a/b"), randomPath(r)
			if proves(rest) && found == "" || proves(dir+"/"+rest) && !set.Possible(dir, onlyFirst, 1e7) {
				t.Fatalf("%q beyond %q and %q: missed %q, alone or below %q", inner, a, b, rest, dir)
			}
		}
	}
	if contained < 200 {
		t.Errorf("only %d contained: the test has gone blunt", contained)
	}
}

// explosive needs 2²⁴ deterministic states.
var explosive = "*a" + strings.Repeat("?", 24)

func TestFindStopsAtItsBudget(t *testing.T) {
	set := compile(t, of(explosive), of(explosive))
	if _, err := set.Find(onlyFirst, new(Budget(1e6))); !errors.Is(err, ErrTooComplex) {
		t.Errorf("got %v", err)
	}
	if !set.Possible("", onlyFirst, 1e6) {
		t.Error("a search that gave up must say yes")
	}
}

func TestManySubstringsDoNotExplode(t *testing.T) {
	var patterns []string
	for i := range 60 {
		patterns = append(patterns, fmt.Sprintf("**/*key%d_*", i))
	}
	if got, err := compile(t, of(patterns...), of(patterns...)).Find(onlyFirst, new(Budget(2e7))); got != "" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCacheIsBoundedAndConcurrent(t *testing.T) {
	set := compile(t, of(explosive))
	first := set.start.Load()
	var wg sync.WaitGroup
	for seed := range uint64(4) {
		wg.Go(func() {
			r, name := rand.New(rand.NewPCG(seed, 0)), make([]byte, 100)
			for range 200 {
				for i := range name {
					name[i] = pick[byte](r, 'a', 'b')
				}
				if set.Match(string(name)).Has(0) != (name[len(name)-25] == 'a') {
					t.Errorf("wrong answer for %s", name)
				}
			}
		})
	}
	wg.Wait()
	if set.start.Load() == first || set.cached > cacheLimit+1<<10 {
		t.Errorf("the cache was never dropped, or holds too much: %d bytes", set.cached)
	}
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{"src/**/*.go", "{a,{b,c}}[!x-z]?", `\[id\]`, "[a-]", "{,}", "e\u0301/**"} {
		f.Add(seed, "src/a.go")
	}
	f.Fuzz(func(t *testing.T, pattern, path string) {
		set, err := Compile(of(pattern), Group{Patterns: []string{pattern}, AnyForm: true})
		if (err == nil) != (Check(pattern) == nil) {
			t.Fatalf("Check and Compile disagree: %v", err)
		}
		if err != nil {
			return
		}
		if m := set.Match(path); m.Has(0) && (!m.Has(1) || !set.Match(path+"/x").Has(0)) {
			t.Fatal("a match must hold in any form, and cover what is below")
		}
		if found, _ := set.Find(&Query{In: []int{0}}, new(Budget(1e5))); found != "" {
			literal, ok := Literal(Escape(found))
			if !set.Match(found).Has(0) || Check(Escape(found)) == nil && (!ok || literal != found) {
				t.Fatalf("found %q, which reads back as %q", found, literal)
			}
		}
	})
}
