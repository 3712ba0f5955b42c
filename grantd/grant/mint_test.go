package grant

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func wantError(t *testing.T, name string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want %q", name, err, want)
	}
}

func TestRootDefaults(t *testing.T) {
	got := mint(t, demo, Scope{})
	want := &Claims{Version: 1, Issuer: "grantd", User: "user", Agent: "agent", RootAgent: "agent", ID: got.ID, Workspace: demo,
		IssuedAt: epoch.Unix(), NotBefore: epoch.Unix(), Expires: epoch.Unix() + 3600,
		Mode: Direct, Outputs: "outputs", Memory: 4 << 30, CPUs: 2, Pids: 4096, Disk: 20 << 30, Capture: true}
	if !reflect.DeepEqual(got, want) || len(got.ID) != 20 || got.ID == mint(t, demo, Scope{}).ID {
		t.Errorf("got %+v", got)
	}
}

func TestRootRewritesWhatIsTyped(t *testing.T) {
	for _, c := range []struct{ typed, read, deny, write string }{
		{"src", "src", "**/src", "src"},
		{"src/", "src", "**/src", "src"},
		{"./src", "src", "src", "src"},
		{"/src/", "src", "src", "src"},
		{"/workspace/src", "src", "src", "src"},
		{"workspace/src", "workspace/src", "workspace/src", "workspace/src"},
		{"/workspace2", "workspace2", "workspace2", "workspace2"},
		{"a//./b", "a/b", "a/b", "a/b"},
		{"src/**", "src/**", "src/**", "src"},
		{"/", "**", "**", "/"},
		{".", "**", "**", "/"},
		{"**", "**", "**", "/"},
		{"/workspace/", "**", "**", "/"},
	} {
		typed := []string{c.typed, c.typed}
		got, err := Scope{Read: typed, Deny: typed, Write: typed}.explicit()
		if err != nil || !slices.Equal(slices.Concat(got.Read, got.Deny, got.Write), []string{c.read, c.deny, c.write}) {
			t.Errorf("%s: got %q %q %q, %v", c.typed, got.Read, got.Deny, got.Write, err)
		}
	}
}

func TestRootRefuses(t *testing.T) {
	many := func(n, length int) (patterns []string) {
		for i := range n {
			patterns = append(patterns, fmt.Sprintf("%0*d", length, i))
		}
		return patterns
	}
	for want, s := range map[string]Scope{
		`--read: "a/../b" has ".."`:            scopeOf("read=a/../b"),
		`--outputs: "../x" has ".."`:           scopeOf("outputs=../x"),
		"--write: the value is empty":          scopeOf("write="),
		"is a URL":                             scopeOf("deny=s3://demo/x"),
		"! does not negate":                    scopeOf("deny=!x"),
		"** must be a whole segment":           scopeOf("deny=src/**.pem"),
		"directories are separated by /":       scopeOf(`deny=src\keys`),
		"is a glob, not a prefix":              scopeOf("write=build/*.o"),
		".grantfs is reserved":                 scopeOf("write=a/.grantfs"),
		"--outputs must name a directory":      scopeOf("outputs=/"),
		"output area o is not writable":        scopeOf("outputs=o protect=o"),
		"only a run's capture writes there":    scopeOf("outputs=o/rootfs/" + otherRun),
		"--scratch tmp matches nothing writab": scopeOf("scratch=/tmp write=app"),
		"is not a mode":                        scopeOf("mode=rw"),
		"--ttl must be positive":               {TTL: -1},
		"must be positive numbers":             {CPUs: math.NaN()},
		"1001 patterns":                        {Read: many(MaxPatterns+1, 1)},
		"100 patterns":                         {Read: many(100, 250)},
		"has 1025 bytes":                       {Read: many(1, 1025)},
	} {
		_, _, err := s.Root(demo, "u", "a", epoch)
		wantError(t, "Root", err, want)
	}
	_, _, err := Scope{}.Root(demo, "u", "a\nb", epoch)
	wantError(t, "agent", err, "printable text")
}

func TestRootNotes(t *testing.T) {
	for scope, want := range map[string]string{
		"read=src write=a protect=b": "",
		"read=/ deny=.git":           "",
		"read=/ deny=*.pem":          ".git is denied too, and any other history that could reveal denied files is hidden; to allow one, add --read .git or --read DIR/.git",
		"read=k/a deny=k read=.git":  "any history that could reveal hidden files is hidden too, unless --read names it as DIR/.git\n--read k/a has no effect: it matches the deny pattern **/k",
		"write=a protect=a":          "--write a has no effect: it matches the protect pattern **/a",
		"write=a mode=read-only":     "the grant is read-only, so nothing under --write, --scratch or --outputs is writable",
		"read=/ protect=/outputs":    "the grant has no output area, because outputs is not writable: it matches the protect pattern outputs",
	} {
		if _, notes, err := scopeOf(scope).Root(demo, "u", "a", epoch); err != nil || strings.Join(notes, "\n") != want {
			t.Errorf("%s: got %q, %v", scope, notes, err)
		}
	}
}

func TestWiden(t *testing.T) {
	c := mint(t, demo, scopeOf("read=src deny=keys"))
	before, later := c.clone(), epoch.Add(30*time.Minute)
	more := scopeOf("read=./docs write=build/")
	more.TTL = Duration(2 * time.Hour)
	got, _, err := c.Widen(more, later)
	if err != nil {
		t.Fatal(err)
	}
	want := c.clone()
	want.Allow, want.Write = []string{"src", "docs", "build"}, []string{"build"}
	want.IssuedAt, want.Expires = later.Unix(), later.Unix()+7200
	if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(c, before) {
		t.Errorf("got %+v from %+v", got, c)
	}
	if got, notes, err := c.Widen(Scope{TTL: Duration(time.Minute)}, later); err != nil || got.Expires != c.Expires || len(notes) != 1 {
		t.Errorf("a shorter time must change nothing, and say so: %+v, %q, %v", got, notes, err)
	}
	for scope, want := range map[string]string{"read=keys/a": "has no effect", "read=.git": "has no effect", "mode=direct": "only by --read", "read=..": `has ".."`} {
		_, _, err := c.Widen(scopeOf(scope), later)
		wantError(t, scope, err, want)
	}
	_, _, err = mint(t, demo, scopeOf("mode=read-only")).Widen(scopeOf("write=a"), later)
	wantError(t, "read-only", err, "cannot gain --write")
}

func TestUnitsKeepTheirValueAsText(t *testing.T) {
	for _, d := range []time.Duration{0, time.Millisecond, 10 * time.Second, 10 * time.Minute, 61 * time.Second, time.Hour + time.Second, 90 * time.Minute, 240 * time.Hour} {
		var got Duration
		if text, _ := Duration(d).MarshalText(); got.UnmarshalText(text) != nil || got != Duration(d) {
			t.Errorf("%v became %s", d, text)
		}
	}
	for _, s := range []Size{0, 1, 512<<20 + 1, 1 << 52} {
		var got Size
		if text, _ := s.MarshalText(); got.UnmarshalText(text) != nil || got != s {
			t.Errorf("%d became %s", s, text)
		}
	}
}

func TestMatcher(t *testing.T) {
	m, err := NewMatcher("--exclude", []string{"*.o", "/build"})
	if err != nil || !m.Match("a/b.o") || !m.Match("build/x") || m.Match("a/build") {
		t.Errorf("wrong match, or %v", err)
	}
}
