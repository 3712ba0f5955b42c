package grant

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	epoch = time.Unix(1_800_000_000, 0)
	demo  = Workspace{Bucket: "demo"}
)

const (
	thisRun  = "0123456789abcdef0123"
	otherRun = "ffffffffffffffffffff"
)

// scopeOf reads lists such as "read=src deny=*.pem".
func scopeOf(text string) (s Scope) {
	lists := map[string]*[]string{"read": &s.Read, "deny": &s.Deny, "write": &s.Write, "protect": &s.Protect, "scratch": &s.Scratch,
		"egress": &s.Egress, "secret": &s.Secrets, "model": &s.Models}
	for field := range strings.FieldsSeq(text) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "outputs":
			s.Outputs = value
		case "mode":
			s.Mode = Mode(value)
		case "network":
			s.Network = Network(value)
		case "budget":
			_ = s.Budget.UnmarshalText([]byte(value)) // a mistake shows in the result
		case "source":
			repo, access, _ := strings.Cut(value, ":")
			s.Sources = append(s.Sources, Source{repo, Access(access)})
		default:
			*lists[key] = append(*lists[key], value)
		}
	}
	return s
}

func mint(t testing.TB, w Workspace, s Scope) *Claims {
	t.Helper()
	c, _, err := s.Root(w, "user", "agent", epoch)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func rulesOf(t testing.TB, c *Claims) *Rules {
	t.Helper()
	r, err := c.Rules()
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// rights spells what is allowed: r, w, c and s for the actions, and R and C for reading and changing the run's own file.
func rights(r *Rules, path string) (letters string) {
	for i, a := range []Action{Read, Write, Change, Symlink, Read, Change} {
		if r.Check(a, path, i > 3).Allowed {
			letters += "rwcsRC"[i : i+1]
		}
	}
	return letters
}

func TestRuleTable(t *testing.T) {
	const all = "rwcsRC"
	for scope, paths := range map[string]map[string]string{
		"read=src deny=*.pem write=out protect=out/ci/*.yml protect=*.lock": {
			"src": "rR", "src/a/b.go": "rR", "src2": "R", "src/k.pem": "", "src/x.pem/y": "",
			"out": "rwcRC", "out/a": all, "out2/a": "R", "out/new.pem": "", "out/a.lock": "rR", "out/ci/a.yml": "rR",
			"out/ci": "rwcRC", "out/ci/a.txt": all,
			"outputs/old": "wsRC", "outputs/rootfs": "R", "outputs/rootfs/x": "R", "outputs/rootfs2": "wsRC",
			"out/rootfs/" + otherRun: "rR", "out/a/rootfs/" + otherRun + "/fs/x": "rR", "out/rootfs/etc": all,
			"out/.grantfs": "", "out/a/.grantfs/b": "", "out/.grantfs2": all,
			"out/../src/k": "", "out//a": "", "/out/a": "", "out/a/": "", "out/./a": "", "out/\x00": "", "out/\xff": "",
		},
		"write=/":                         {"": all, "a": all, ".git/config": all, ".grantfs/x": ""},
		"write=/ mode=review":             {"a": all},
		"write=/ mode=read-only":          {"a": "rR", "outputs/a": "rR"},
		"write=/ protect=.git/hooks":      {".git": "rwcRC", ".git/hooks/x": "rR", ".git/x": all, "a/.git": all},
		"write=app/[id]":                  {"app/[id]/x": all, "app/i/x": "R"},
		"read=/ deny=caf\u00e9":           {"caf\u00e9": "", "a/cafe\u0301/x": "", "cafe": "rR"},
		"write=/ protect=./cafe\u0301/x":  {"caf\u00e9/x": "rR", "caf\u00e9": "rwcRC"},
		"read=caf\u00e9":                  {"cafe\u0301": "R"},
		"read=/ deny=.env":                {".git/HEAD": "", "vendor/.git/HEAD": "R", "a/.env": ""},
		"read=/ deny=.env read=./.git/**": {".git/HEAD": "rR"},
		"read=.git* deny=.env":            {".git/HEAD": "", ".github/x": "rR"},
	} {
		rules := rulesOf(t, mint(t, demo, scopeOf(scope)))
		for path, want := range paths {
			if got := rights(rules, path); got != want {
				t.Errorf("%s: %q has %q, want %q", scope, path, got, want)
			}
		}
	}
}

func TestAbsentClaimsGrantNothing(t *testing.T) {
	for _, c := range []*Claims{{}, {Mode: Direct}, {Write: []string{"/"}, Outputs: "a"}} {
		r := rulesOf(t, c)
		if rights(r, "a/b") != "R" || r.Dir("a") != Hidden || r.CheckCapture(thisRun, "a/rootfs/"+thisRun+"/x").Allowed {
			t.Errorf("%+v grants something", c)
		}
	}
	for _, c := range []*Claims{{Allow: []string{""}}, {Mode: Direct, Write: []string{""}}, {Deny: []string{"["}}} {
		if _, err := c.Rules(); err == nil {
			t.Errorf("%+v compiled", c)
		}
	}
}

func TestCapture(t *testing.T) {
	rules := rulesOf(t, mint(t, demo, scopeOf("write=/ deny=*.pem protect=etc/passwd")))
	for path, want := range map[string]bool{
		"outputs/rootfs/" + thisRun + "/fs/tmp/note": true, "outputs/rootfs/.gitignore": true,
		"outputs/rootfs/" + thisRun + "/fs/k.pem": false, "outputs/rootfs/" + thisRun + "x/a": false,
		"outputs/rootfs/" + otherRun + "/a": false, "outputs/rootfs/" + thisRun + "/../" + otherRun: false,
		"outputs/a": false, thisRun + "/a": false, "x/rootfs/" + thisRun + "/a": false,
	} {
		if rules.CheckCapture(thisRun, path).Allowed != want {
			t.Errorf("capture of %s: want %v", path, want)
		}
	}
	for path, want := range map[string]bool{"tmp/note": true, "etc/x.pem": false, "etc/passwd": false, "tmp/.grantfs/x": false} {
		if rules.CheckCaptured(path).Allowed != want {
			t.Errorf("captured /%s: want %v", path, want)
		}
	}
	for prefix, path := range map[string]string{"outputs/rootfs": otherRun + "/manifest.json", "outputs/rootfs/" + otherRun: "manifest.json"} {
		if got := rights(rulesOf(t, mint(t, Workspace{"demo", prefix}, scopeOf("write=/"))), path); got != "rR" {
			t.Errorf("a workspace at %s has %q in another run's capture", prefix, got)
		}
	}
}

func TestDir(t *testing.T) {
	for scope, dirs := range map[string]map[string]Visibility{
		"": {"": Visible, "outputs": Visible, "outputs/a": Maybe, "outputs/rootfs": Hidden, "src": Hidden},
		"read=src/*/doc/*.md read=lib write=a/b/c write=keys/x deny=keys": {
			"src": Maybe, "src/x": Maybe, "src/x/doc": Maybe, "src/x/y": Hidden, "src/keys": Hidden, "lib": Visible, "lib/x": Visible,
			"a": Visible, "a/b": Visible, "a/x": Hidden, "keys": Hidden, "lib/.grantfs": Hidden, "lib/..": Hidden,
		},
		"read=**/*.go deny=vendor/**/*.go": {"x/y": Maybe, "vendor": Hidden, "vendor/x": Hidden},
		"read=a/*.pem deny=*.p?m":          {"a": Hidden},
		"read=/ deny=a/*":                  {"a": Visible, "a/b": Hidden},
	} {
		rules := rulesOf(t, mint(t, demo, scopeOf(scope)))
		for dir, want := range dirs {
			if got := rules.Dir(dir); got != want {
				t.Errorf("%s: %q is %d, want %d", scope, dir, got, want)
			}
		}
	}
	rules := rulesOf(t, mint(t, demo, scopeOf("read=outputs/*.txt write=/ write=a write=k deny=k")))
	if got := rules.WriteRoots(); !slices.Equal(got, []string{"a", "outputs"}) {
		t.Errorf("write roots: %q", got)
	}
	rules = rulesOf(t, mint(t, demo, scopeOf("read=outputs/a/*.txt")))
	if !rules.AllowsBelow("") || !rules.AllowsBelow("outputs/a") || rules.AllowsBelow("outputs/b") {
		t.Error("AllowsBelow must follow the allow patterns alone")
	}
}

func TestScratchMustBeWritable(t *testing.T) {
	rules := rulesOf(t, mint(t, demo, scopeOf("read=/ write=app scratch=tmp")))
	for path, want := range map[string]bool{"app/tmp/x": true, "app/x": false, "lib/tmp": false, "outputs/rootfs/" + thisRun + "/fs/tmp": false} {
		if rules.Scratch(path) != want {
			t.Errorf("%s: want %v", path, want)
		}
	}
}

func TestRefusal(t *testing.T) {
	c := mint(t, demo, scopeOf("read=src write=build deny=*.pem"))
	c.ID, c.MayAsk = "7f3a", true
	rules := rulesOf(t, c)
	for _, test := range []struct {
		action              Action
		path, message, flag string
	}{
		{Write, "src/main.go", "cannot write src/main.go: grant 7f3a writes only under build/ and outputs/", "--write src"},
		{Change, "outputs/old", "cannot change outputs/old: grant 7f3a reads only src and build", "--read outputs/old"},
		{Write, "build/k.pem", "cannot write build/k.pem: under grant 7f3a, it matches the deny pattern **/*.pem", ""},
		{Read, "it's [$x]", "cannot read it's [$x]: grant 7f3a reads only src and build", `--read 'it'\''s\ \[$x\]'`},
		{Write, "\x1b[2J'", `cannot write "\x1b[2J'": grant 7f3a writes only under build/ and outputs/`, `--write $'\\\x1b\\[2J\''`},
	} {
		wantHint := ""
		if test.flag != "" {
			wantHint = "mint with " + test.flag + ", or ask from inside the sandbox: grantfs ask " + test.flag
		}
		if message, hint := c.Refusal(test.action, test.path, rules.Check(test.action, test.path, false)); message != test.message || hint != wantHint {
			t.Errorf("got %s\n  hint: %s", message, hint)
		}
	}
}

func TestCheckPath(t *testing.T) {
	long := strings.Repeat(strings.Repeat("a", 203)+"/", 5)
	w := Workspace{"demo", "p"}
	for path, want := range map[string]error{
		"a b/%2e%2e/+é": nil, "...": nil, strings.Repeat("a", 255): nil, long + "a": nil,
		long + "aa": ErrTooLong, strings.Repeat("a", 256): ErrTooLong,
		"": ErrBadName, "/a": ErrBadName, "a/": ErrBadName, "a//b": ErrBadName, "a/..": ErrBadName, ".": ErrBadName, "\x00": ErrBadName, "\xc3": ErrBadName,
	} {
		if err := w.CheckPath(path); !errors.Is(err, want) {
			t.Errorf("%.30q: got %v, want %v", path, err, want)
		}
	}
	for url, want := range map[string]string{
		"s3://demo": "s3://demo", "s3://demo/a%20b/c/": "s3://demo/a%20b/c",
		"demo": "", "s3://": "", "s3://../a": "", "s3://d*": "", "s3://demo//a": "", "s3://demo/a/..": "", "s3://demo/a/.grantfs/held": "",
	} {
		if w, err := ParseWorkspace(url); w.String() != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %v, %v", url, w, err)
		}
	}
}

func FuzzPath(f *testing.F) {
	for _, seed := range []string{"a/b", "./a//b/", "/workspace/x", "a/../b", "caf\u00e9/[id]", "!a", ".grantfs"} {
		f.Add(seed)
	}
	rules := rulesOf(f, mint(f, demo, scopeOf("write=a deny=*.pem")))
	f.Fuzz(func(t *testing.T, path string) {
		if rules.Check(Write, path, false).Allowed && (CheckPath(path) != nil || !strings.HasPrefix(path+"/", "a/") && !strings.HasPrefix(path+"/", "outputs/")) {
			t.Fatal("written outside the grant")
		}
		if w, err := ParseWorkspace("s3://" + path); err == nil {
			if again, err := ParseWorkspace(w.String()); err != nil || again != w {
				t.Fatalf("%v reads back as %v, %v", w, again, err)
			}
		}
		if c, _, err := (Scope{Write: []string{path}, Deny: []string{path}}).Root(demo, "u", "a", epoch); err == nil {
			rulesOf(t, c).Dir(path)
		}
	})
}

const deepPath = "services/team42/internal/storage/client_test.go"

func hundredPatterns(t testing.TB) *Claims {
	var s Scope
	for i := range 25 {
		s.Read = append(s.Read, fmt.Sprintf("services/team%d/**/*.{go,md}", 30+i), fmt.Sprintf("docs/v%d", i))
		s.Deny = append(s.Deny, fmt.Sprintf("*.key%d", i))
		s.Protect = append(s.Protect, fmt.Sprintf("**/gen%d/*_[a-z].go", i))
	}
	return mint(t, demo, s)
}

func TestCheckDoesNotAllocate(t *testing.T) {
	rules := rulesOf(t, hundredPatterns(t))
	if n := testing.AllocsPerRun(10, func() {
		if !rules.Check(Read, deepPath, false).Allowed || rules.Check(Write, deepPath, false).Allowed || rules.Dir("services/team42") != Maybe {
			t.Fatal("wrong decision")
		}
	}); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCheck(b *testing.B) {
	rules := rulesOf(b, hundredPatterns(b))
	b.ReportAllocs()
	for b.Loop() {
		rules.Check(Read, deepPath, false)
	}
}

func BenchmarkRules(b *testing.B) {
	c := hundredPatterns(b)
	for b.Loop() {
		rulesOf(b, c).Check(Read, deepPath, false)
	}
}
