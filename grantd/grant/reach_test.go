package grant

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var hostForms = map[string]string{
	"PyPI.Org.:443": "pypi.org:443", "a_b.example:080": "a_b.example:80", "192.0.2.1:1": "192.0.2.1:1",
	"[::FFFF:192.0.2.1]:80": "192.0.2.1:80", "[2001:DB8:0::1]:443": "[2001:db8::1]:443", "xn--bcher-kva.example:1": "xn--bcher-kva.example:1",
	"a.example": "", "a.example:": "", "a.example:0": "", "a.example:65536": "", "a.example:+80": "", "a.example:http": "", ":80": "",
	"a.example..:80": "", ".a.example:80": "", "a\x00.example:80": "", "a.example\n:80": "", "u@a.example:80": "", "a.example/x:80": "",
	"\u212a.example:80": "", "a\u3002example:80": "", "*.example:80": "", "*:80": "", "%61.example:80": "", strings.Repeat("a.", 127) + "a:80": "",
	"127.1:80": "", "2130706433:80": "", "0X7F.0.0.0X1:80": "", "0177.0.0.1:80": "", "192.0.2.1.:80": "", "[fe80::1%lo]:80": "", "2001:db8::1:80": "",
}

func TestHostsHaveOneForm(t *testing.T) {
	for typed, want := range hostForms {
		if h, err := ParseHost(typed); (err == nil) != (want != "") || err == nil && h.String() != want {
			t.Errorf("%q: got %v, %v, want %q", typed, h, err, want)
		}
	}
}

func FuzzParseHost(f *testing.F) {
	for typed := range hostForms {
		f.Add(typed)
	}
	plain := regexp.MustCompile(`^[a-z0-9_:.-]*[a-z0-9_:-]$`)
	f.Fuzz(func(t *testing.T, typed string) {
		h, err := ParseHost(typed)
		if err != nil {
			return
		}
		if again, err := ParseHost(h.String()); err != nil || again != h || !plain.MatchString(h.Name) {
			t.Errorf("%q is %v, and then %v, %v", typed, h, again, err)
		}
	})
}

func TestReach(t *testing.T) {
	c := mint(t, demo, scopeOf("egress=PyPI.org. egress=*.Example.com egress=db.test:5432 egress=[2001:DB8::1] "+
		"secret=token model=gpt-4o model=claude-* source=acme/a:read source=acme/b:write source=new/*:create"))
	rules := rulesOf(t, c)
	for _, want := range []struct {
		action       Action
		target, rule string
		hint         string
	}{
		{Connect, "pypi.org:80", "pypi.org", ""}, {Connect, "PYPI.ORG.:443", "pypi.org", ""},
		{Connect, "a.b.example.com:443", "*.example.com", ""}, {Connect, "[2001:db8::1]:443", "[2001:db8::1]", ""},
		{Connect, "db.test:5432", "db.test:5432", ""},
		{Connect, "db.test:443", "", "--egress db.test"}, {Connect, "pypi.org:22", "", "--egress pypi.org:22"},
		{Connect, "example.com:443", "", "--egress example.com"}, {Connect, "badexample.com:443", "", "--egress badexample.com"},
		{Connect, "a.pypi.org:443", "", "--egress a.pypi.org"}, {Connect, "x\x00.example.com:443", "", ""}, {Connect, "*.example.com:443", "", ""},
		{UseSecret, "token", "token", ""}, {UseSecret, "Token", "", "--secret Token"},
		{CallModel, "claude-opus-4", "claude-*", ""}, {CallModel, "gpt-4o-mini", "", "--model gpt-4o-mini"}, {CallModel, "claude-*", "", ""},
		{Fetch, "acme/a", "acme/a:read", ""}, {Push, "acme/a", "", "--source acme/a:write"}, {Fetch, "acme/ab", "", "--source acme/ab:read"},
		{Fetch, "acme/b", "acme/b:write", ""}, {CreateRepo, "acme/b", "", "--source acme/b:create"},
		{Push, "new/x", "new/*:create", ""}, {Fetch, "new/../acme/c", "", ""}, {Fetch, "new/x.git/y", "", ""}, {"fly", "x", "", ""},
	} {
		d := rules.Check(want.action, want.target, false)
		if d.Allowed != (want.rule != "") || d.Rule.Pattern != want.rule || d.Hint(want.action, want.target) != want.hint {
			t.Errorf("%s %q: got %+v, with the hint %q", want.action, want.target, d, d.Hint(want.action, want.target))
		}
	}
	review := rulesOf(t, mint(t, demo, scopeOf("mode=review source=acme/a:write")))
	if d := review.Check(Push, "acme/a", false); d.Allowed || d.Hint(Push, "acme/a") != "--mode direct" || !review.Check(Fetch, "acme/a", false).Allowed {
		t.Errorf("a push in review mode: %+v", d)
	}
	data, err := json.Marshal(c)
	if err != nil {
		t.Fatal(err)
	}
	if parsed, err := parseClaims(data); err != nil || !reflect.DeepEqual(parsed, c) || c.Budget != 5*Dollar || c.Rate != 600 {
		t.Errorf("%s became %+v, %v", data, parsed, err)
	}
}

func TestReachRefusesBadInput(t *testing.T) {
	for scope, want := range map[string]string{
		"egress=https://pypi.org": "leave out the scheme", "egress=a.*.com": "not a host", "egress=*pypi.org": "not a host",
		"egress=a.com,b.com": "not a host", "egress=192.0.2.0/24": "not a host", "egress=a.com:0": "1 to 65535", "egress=*.2.1": "not a host",
		"network=host": "open or none", "model=a*b": "not a model", "source=acme/a": "REPO:read", "source=../a:read": "not a repository",
		"secret=a*": "a secret's name", "secret=PATH": "reserved", "secret=ld_preload": "reserved", "secret=GRANTFS_GRANT": "reserved",
		"secret=https_proxy": "reserved", "secret=OPENAI_BASE_URL": "reserved", "secret=ANTHROPIC_API_KEY": "reserved", "secret=LDAP_PATH": "",
		strings.Repeat("secret=a ", MaxReach+1): "at most 256",
	} {
		_, _, err := scopeOf(scope).Root(demo, "user", "agent", epoch)
		wantError(t, scope, err, want)
	}
}

func TestLimitsThatCannotBeMeant(t *testing.T) {
	for want, s := range map[string]Scope{"at most 3650 days": {TTL: MaxTTL + 1}, "give --memory a unit": {Memory: 512}} {
		_, _, err := s.Root(demo, "user", "agent", epoch)
		wantError(t, "minting", err, want)
	}
	_, _, err := mint(t, demo, Scope{}).Widen(Scope{TTL: MaxTTL + 1}, epoch)
	wantError(t, "extending", err, "at most 3650 days")
}

func TestMoney(t *testing.T) {
	for text, want := range map[string]string{
		"5": "$5.00", "$1.5": "$1.50", ".000125": "$0.000125", "999999999999.999999": "$999999999999.999999",
		"": "", "$": "", "-1": "", "1,5": "", "1e3": "", "0.0000001": "", "NaN": "", "9999999999999": "",
	} {
		var m Money
		if err := m.UnmarshalText([]byte(text)); (err == nil) != (want != "") || err == nil && m.String() != want {
			t.Errorf("%q: got %v, %v", text, m, err)
		}
	}
}

func TestChildReach(t *testing.T) {
	for _, c := range []struct{ parent, child, refusal string }{
		{"egress=a.test:80 egress=a.test:443", "egress=a.test", ""},
		{"egress=a.test:443", "egress=a.test", "could connect to a.test:80,"},
		{"egress=*.a.test", "egress=*.b.a.test:443", ""},
		{"egress=*.a.test", "egress=a.test", "could connect to a.test:80,"},
		{"egress=*", "network=open", "--network=open, but its parent has none"},
		{"network=open", "egress=a.test:22", ""},
		{"secret=a", "secret=b", "could use the secret b,"},
		{"model=gpt-4o", "model=gpt-4o*", "could call the model gpt-4o*,"},
		{"model=m budget=1", "model=m budget=1.01", "--budget=$1.01, but its parent has $1.00"},
		{"source=acme/*:write", "source=acme/a:create", "could create the source acme/a,"},
	} {
		_, _, err := scopeOf(c.child).Child(mint(t, demo, scopeOf(c.parent)), "child", epoch)
		wantError(t, c.child+" under "+c.parent, err, c.refusal)
	}
	parent := mint(t, demo, scopeOf("network=open egress=a.test secret=a model=m budget=1 source=acme/a:write"))
	bare, _, err := Scope{}.Child(parent, "child", epoch)
	if err != nil || len(powers(rulesOf(t, bare))) > 0 || bare.Budget != 0 || bare.RootAgent != "agent" {
		t.Fatalf("a child that names nothing is %+v, %v", bare, err)
	}
	bare.RootAgent = "child"
	wantError(t, "another payer", Within(bare, parent), "another payer")
}

func TestCeilingReach(t *testing.T) {
	l := ceilingOf(t, scopeOf("write=s3://demo egress=*.a.test secret=ci-* model=claude-* budget=2 source=acme/*:write source=new/*:create"))
	for scope, refusal := range map[string]string{
		"egress=x.a.test secret=ci-token model=claude-opus source=acme/a:write": "",
		"egress=b.test": "connect to b.test:80", "network=open": "--network=open", "secret=prod": "the secret prod", "model=*": "the model *",
		"model=claude-opus budget=3": "--budget=$3.00", "source=acme/a:create": "create the source", "source=acme2/a:read": "read the source",
		"source=new/a:create": "", "source=new/a:write": "write the source",
	} {
		wantError(t, scope, l.Admit(mint(t, demo, l.Default(scopeOf(scope))), epoch), refusal)
	}
}

// powers lists what rules allow beyond the workspace, among targets that stand for all that randomReach tells apart.
func powers(r *Rules) (allowed []string) {
	var hosts []string
	for _, name := range []string{"t", "a.t", "z.t", "b.a.t", "z.a.t", "192.0.2.1", "z"} {
		hosts = append(hosts, name+":80", name+":443", name+":22", name+":1")
	}
	repos := []string{"o/a", "o/b", "o/az", "o/z", "z/z"}
	for a, targets := range map[Action][]string{
		Connect: hosts, UseSecret: {"a", "b", "ab"}, CallModel: {"a", "ab", "az", "abz", "z"}, Fetch: repos, Push: repos, CreateRepo: repos,
	} {
		for _, target := range targets {
			if r.Check(a, target, false).Allowed {
				allowed = append(allowed, string(a)+" "+target)
			}
		}
	}
	return allowed
}

func randomReach(r *rand.Rand, most int) Scope {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	var words []string
	for range r.IntN(most + 1) {
		words = append(words, pick(
			"egress="+pick("t", "a.t", "b.a.t", "*.t", "*.a.t", "*", "192.0.2.1")+pick("", "", ":80", ":443", ":22"),
			"secret="+pick("a", "b", "ab"),
			"model="+pick("a", "ab", "a*", "ab*", "*"),
			"source="+pick("o/a", "o/b", "o/a*", "o/*", "*")+pick(":read", ":write", ":create"),
			pick("network=open", "budget=1", "budget=5", "budget=9", "model=a", "secret=a")))
	}
	s := scopeOf(strings.Join(words, " "))
	s.Rate = []int64{0, 0, 0, 0, 10, 1000}[r.IntN(6)]
	return s
}

// TestReachAgreesWithBruteForce expects a child to be refused just when what it names, minted alone, has something that
// its parent lacks.
func TestReachAgreesWithBruteForce(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 12))
	var accepted, refused, deepest int
	for range 100 {
		root := mint(t, demo, randomReach(r, 20))
		for parent, tries := root, 0; tries < 12; tries++ {
			// Most of a child is its parent's, or few chains would grow.
			s := randomReach(r, 2)
			if r.IntN(2) == 0 {
				s = s.Over(Scope{Egress: parent.Egress, Secrets: parent.Secrets, Models: parent.Models, Sources: parent.Sources})
			}
			asked := powers(rulesOf(t, mint(t, demo, s)))
			more := len(missing(asked, powers(rulesOf(t, parent)))) > 0 || s.Budget > parent.Budget || s.Rate > parent.Rate
			child, _, err := s.Child(parent, "child", epoch)
			if errors.Is(err, ErrWider) != more || (err != nil) != more {
				t.Fatalf("%+v under %+v: %v", s, parent, err)
			}
			if more {
				refused++
				continue
			}
			has := powers(rulesOf(t, child))
			if !slices.Equal(slices.Sorted(slices.Values(has)), slices.Sorted(slices.Values(asked))) ||
				child.Budget > parent.Budget || child.Rate > parent.Rate || child.RootAgent != root.Agent {
				t.Fatalf("%+v under %+v gives %+v", s, parent, child)
			}
			parent = child
			if len(has) > 0 {
				accepted, deepest = accepted+1, max(deepest, len(child.Chain))
			}
		}
	}
	if accepted < 150 || refused < 200 || deepest < 4 {
		t.Errorf("%d accepted, %d refused, %d deep: the test has gone blunt", accepted, refused, deepest)
	}
}
