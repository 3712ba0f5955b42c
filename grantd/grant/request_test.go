package grant

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
)

func TestRequestRulesHaveOneForm(t *testing.T) {
	for typed, want := range map[string]string{
		"get,Head,GET HTTPS://API.Test.:443/V1/**/**": "GET,HEAD https://api.test/V1/**",
		"* http://*.a.test:8080/":                     "* http://*.a.test:8080/",
		"PUT http://[2001:DB8::1]:443/a%20b/{x,y}/":   "PUT http://[2001:db8::1]:443/a%20b/{x,y}/",
	} {
		if got := mint(t, demo, Scope{Egress: []string{typed, want}}).Egress; !slices.Equal(got, []string{want}) {
			t.Errorf("%q became %q, want %q", typed, got, want)
		}
		// These are all that the first release knew, so it refuses the token.
		if _, err := parseEgress(want); err == nil {
			t.Errorf("%q could be taken for a host", want)
		}
	}
	c := mint(t, demo, Scope{Secrets: []string{"a get /x/**", "a POST /x", "b"}})
	if c.Secrets[0] != "a GET /x/**" || CheckSecretName(c.Secrets[0]) == nil || !slices.Equal(c.SecretNames(), []string{"a", "b"}) {
		t.Errorf("the secrets are %q, named %q", c.Secrets, c.SecretNames())
	}
}

func TestRequestRulesRefuseBadInput(t *testing.T) {
	for rule, want := range map[string]string{
		"https://a.test/v1/**": "names no method", "GET": "in quotes", "GET a.test/v1": "http or https URL", "GET ftp://a.test/": "http or https URL",
		"GET, HEAD https://a.test/": "as in", "GTE https://a.test/": "its methods", "CONNECT https://a.test/": "its methods",
		"GET,* https://a.test/": "its methods", "GET https://a.test": "needs a path", "GET https://u@a.test/": "not a host",
		"GET https://a.test/x?y=1": "query", "GET https://a.test/{id}": "write *", "GET https://a.test/[ab]": "%5B",
		"GET https://a.test/a b": "%20", "GET https://a.test/a**": "whole segment", "GET https://a.test/a/../b": "servers differ",
		"GET https://a.test//a": "servers differ", "GET https://a.test/a%2Fb": "servers differ", "GET https://a.test/100%": "servers differ",
		"GET https://a.test/" + strings.Repeat("a", 2000): "the limit",
	} {
		_, _, err := Scope{Egress: []string{rule}}.Root(demo, "user", "agent", epoch)
		wantError(t, rule, err, want)
	}
	for _, entry := range []string{"a VALUE", "a VALUE /x", "a=VALUE GET /x", "a GET VALUE", "a* GET /x"} {
		if _, _, err := (Scope{Secrets: []string{entry}}).Root(demo, "user", "agent", epoch); err == nil || strings.Contains(err.Error(), "VALUE") {
			t.Errorf("%q: %v", entry, err)
		}
	}
}

func TestRequests(t *testing.T) {
	rules := rulesOf(t, mint(t, demo, Scope{
		Egress: []string{
			"GET https://a.test/v1/**", "POST https://a.test/v1/items", "DELETE https://a.test/v1/items/*", "PUT https://a.test/a%2Ab%20c/",
			"GET https://all.test/**", "whole.test",
		},
		Secrets: []string{"part GET /issues/**", "whole"},
	}))
	want := func(a Action, target string, kind Kind, hint string) {
		t.Helper()
		if d := rules.Check(a, target, false); d.Rule.Kind != kind || d.Allowed != (kind == EgressRule || kind == SecretName) || d.Hint(a, target) != hint {
			t.Errorf("%s %q: got %+v with the hint %q, want %s and %q", a, target, d, d.Hint(a, target), kind, hint)
		}
	}
	for _, target := range []string{
		"GET https://a.test/v1", "GET https://a.test/v1/", "GET https://A.test:443/v1/a/caf%C3%A9%20x/", "POST https://a.test/v1/items",
		"DELETE https://a.test/v1/items/7", "PUT https://a.test/a*b%20c/", "GET https://all.test/@scope%2fname", "PATCH http://whole.test/a/../b",
	} {
		want(Request, target, EgressRule, "")
	}
	for _, target := range []string{
		"GET https://a.test/v10", "GET https://a.test/V1/a", "HEAD https://a.test/v1", "GET http://a.test/v1", "GET http://a.test:443/v1",
		"GET https://a.test:8443/v1", "GET https://a.test/", "POST https://a.test/v1/items/", "POST https://a.test/v1/items/7",
		"DELETE https://a.test/v1/items", "DELETE https://a.test/v1/items/", "DELETE https://a.test/v1/items/7/x", "PUT https://a.test/axb%20c/",
	} {
		want(Request, target, NoRequest, "--egress '"+target+"'")
	}
	want(Request, "get https://a.test/v1/*", NoRequest, "--egress '* https://a.test/v1/%2A'")
	for _, rest := range []string{
		"../admin", "..", ".", "%2e%2e/admin", ".%2E/admin", "..%2fadmin", "a%2Fb", "/admin", "a//b", `..\admin`, "..%5cadmin", "..;/admin", "a;b",
		"a%3Bb", "%252e%252e/admin", "%c0%ae%c0%ae/admin", "%EF%BC%8E%EF%BC%8E/admin", "a%EF%BC%8Fb", "..%20/admin", "..%09/admin", "a%00",
		"..%E2%80%8B/admin", "%u002e", "a%3Fb", "%23", "#", "%61", "...",
	} {
		want(Request, "GET https://a.test/v1/"+rest, AmbiguousPath, "")
		want(RequestWithSecret, "part GET /issues/"+rest, AmbiguousPath, "")
	}
	want(Request, "GET https://all.test/"+strings.Repeat("a", MaxRequestPath), LongPath, "")
	want(Request, "GET https://*.test/v1", BadTarget, "")
	want(Connect, "a.test:443", NoTunnel, "--egress a.test")
	want(Connect, "a.test:80", NoEgress, "--egress a.test")

	want(RequestWithSecret, "part GET /issues/1", SecretName, "")
	want(RequestWithSecret, "whole POST /any//thing", SecretName, "")
	want(RequestWithSecret, "part POST /issues", RequestsOnly, "--secret 'part POST /issues'")
	want(RequestWithSecret, "other GET /issues", NoSecret, "--secret 'other GET /issues'")
	want(UseSecret, "part", RequestsOnly, "--secret part")
	want(InjectSecret, "part", SecretName, "")
	want(InjectSecret, "other", NoSecret, "--secret other")
}

func TestRequestRulesDelegate(t *testing.T) {
	parent := mint(t, demo, Scope{
		Egress:  []string{"GET https://*.a.test/v1/**", "HEAD https://x.a.test/v1/*", "* https://b.test/**", "c.test:443"},
		Secrets: []string{"part GET /issues/**", "whole"},
	})
	for _, c := range []struct{ egress, secret, refusal string }{
		{"GET,HEAD https://x.a.test/v1/{a,b}", "part GET /issues/*", ""},
		{"* https://c.test/**", "whole * /x", ""},
		{"GET,HEAD https://x.a.test/v1/*/*", "whole", "could send HEAD https://x.a.test/v1/a/a,"},
		{"GET https://x.a.test/" + Reserved, "whole", "could send GET https://x.a.test/" + Reserved + ","},
		{"GET http://c.test/", "whole", "could send GET http://c.test/,"},
		{"b.test:443", "whole", "could connect to b.test:443,"},
		{"c.test:443", "part", "could use the secret part,"},
		{"c.test:443", "part * /issues/1", "could use the secret part * /issues/1,"},
	} {
		_, _, err := Scope{Egress: []string{c.egress}, Secrets: []string{c.secret}}.Child(parent, "child", epoch)
		wantError(t, c.egress+" and "+c.secret, err, c.refusal)
	}
	l := ceilingOf(t, Scope{Write: []string{"s3://demo"}, Egress: []string{"GET https://a.test/v1/**"}, Secrets: []string{"ci-* GET /**"}})
	within := mint(t, demo, l.Default(Scope{Egress: []string{"GET https://a.test/v1/a"}, Secrets: []string{"ci-x GET /a"}}))
	wantError(t, "within the policy", l.Admit(within, epoch), "")
	wantError(t, "the whole secret", l.Admit(mint(t, demo, l.Default(Scope{Secrets: []string{"ci-x"}})), epoch), "the secret ci-x,")
	widened, _, err := within.Widen(Scope{Egress: []string{"put https://a.test/v1/a"}}, epoch)
	wantError(t, "widening", err, "")
	wantError(t, "widened", l.Admit(widened, epoch), "could send PUT https://a.test/v1/a,")
}

// segmentsMatch is a second matcher, for the patterns of randomPathPattern and plain paths.
func segmentsMatch(pattern, segments []string) bool {
	switch {
	case len(pattern) == 0:
		return len(segments) == 0
	case pattern[0] == "**":
		return len(pattern) == 1 || segmentsMatch(pattern[1:], segments) ||
			len(segments) > 0 && segments[0] != "" && segmentsMatch(pattern, segments[1:])
	case len(segments) == 0:
		return false
	}
	return slices.ContainsFunc(strings.Split(strings.Trim(pattern[0], "{}"), ","), func(choice string) bool {
		matches, _ := path.Match(choice, segments[0])
		return matches && (choice == "") == (segments[0] == "")
	}) && segmentsMatch(pattern[1:], segments[1:])
}

func pickOf(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func randomPathPattern(r *rand.Rand) (pattern string) {
	for range 1 + r.IntN(2) {
		pattern += "/" + pickOf(r, "a", "a", "b", "a*", "*", "*", "{a,b}", "**")
	}
	return pattern + pickOf(r, "", "", "/", "/**", "/**")
}

// plainPaths stand for all the plain paths that randomPathPattern tells apart.
func plainPaths() (paths []string) {
	level := []string{""}
	for range 3 {
		var next []string
		for _, dir := range level {
			next = append(next, dir+"/a", dir+"/b", dir+"/az", dir+"/z")
		}
		paths, level = append(paths, next...), next
	}
	for _, p := range paths {
		paths = append(paths, p+"/")
	}
	return append(paths, "/")
}

func TestPathsAgreeWithASecondMatcher(t *testing.T) {
	r := rand.New(rand.NewPCG(21, 22))
	for range 60 {
		pattern := randomPathPattern(r)
		rules := rulesOf(t, mint(t, demo, Scope{Egress: []string{"GET http://t" + pattern}}))
		for _, p := range plainPaths() {
			want := segmentsMatch(strings.Split(pattern, "/"), strings.Split(p, "/"))
			if got := rules.Check(Request, "GET http://t"+p, false); got.Allowed != want {
				t.Fatalf("%s under %s: %+v", p, pattern, got)
			}
		}
	}
}

// TestRequestContainmentAgreesWithTheMatcher expects a child to be refused just when it allows a request that its
// parent does not.
func TestRequestContainmentAgreesWithTheMatcher(t *testing.T) {
	r := rand.New(rand.NewPCG(23, 24))
	random := func(n int, secret bool) (s Scope) {
		for range n {
			list, pattern := pickOf(r, "GET", "GET", "PUT", "GET,PUT", "*"), randomPathPattern(r)
			if secret {
				s.Secrets = append(s.Secrets, pickOf(r, "a", "a", "a", "b")+" "+list+" "+pattern)
			} else {
				s.Egress = append(s.Egress, list+" "+pickOf(r, "https://a.t", "https://a.t", "https://*.t", "http://a.t:443")+pattern)
			}
		}
		return s
	}
	paths := append(plainPaths(), "/a%2Fb")
	var accepted, refused int
	for i := range 300 {
		action, places := Request, []string{"%s https://a.t", "%s https://z.t", "%s http://a.t:443"}
		if i%3 == 0 {
			action, places = RequestWithSecret, []string{"a %s ", "b %s "}
		}
		parent, s := mint(t, demo, random(1+r.IntN(8), action != Request)), random(1, action != Request)
		has, most := rulesOf(t, mint(t, demo, s)), rulesOf(t, parent)
		var more string
		for _, method := range []string{"GET", "PUT", "OTHER"} {
			for _, place := range places {
				for _, p := range paths {
					target := strings.Replace(place, "%s", method, 1) + p
					if more == "" && has.Check(action, target, false).Allowed && !most.Check(action, target, false).Allowed {
						more = target
					}
				}
			}
		}
		_, _, err := s.Child(parent, "child", epoch)
		if errors.Is(err, ErrWider) != (more != "") || (err != nil) != (more != "") {
			t.Fatalf("%q under %q: got %v, and the matcher finds %q", append(s.Egress, s.Secrets...), append(parent.Egress, parent.Secrets...), err, more)
		}
		if err == nil {
			accepted++
		} else {
			refused++
		}
	}
	if accepted < 50 || refused < 50 {
		t.Errorf("%d accepted and %d refused: the test has gone blunt", accepted, refused)
	}
}

func TestConfine(t *testing.T) {
	for _, c := range []struct{ method, query, header, body, refusal string }{
		{"POST", "method=list&a=_method&my_method=1", "X-Api-Method-Name", "x", ""},
		{"POST", "", "X-HTTP-Method-Override", "", "header"}, {"POST", "", "X_http_method", "", "header"},
		{"POST", "", "X-Method-Override", "", "header"}, {"MOVE", "", "Destination", "", "header"},
		{"POST", "a=1&_method=DELETE", "Accept", "", "parameter"}, {"POST", "a=%zz;%5FMETHOD[]=DELETE", "Accept", "", "parameter"},
		{"POST", ".method=DELETE", "Accept", "", "parameter"}, {"POST", "%24httpMethod=DELETE", "Accept", "", "parameter"},
		{"GET", "", "Accept", "DELETE / HTTP/1.1", "second request"},
	} {
		req := httptest.NewRequest(c.method, "/?"+c.query, strings.NewReader(c.body))
		req.Header = http.Header{c.header: {"x"}}
		for _, name := range []string{"Upgrade", "Forwarded", "X-Forwarded-Host", "X_forwarded_prefix", "X-Original-URL", "X-Rewrite-URL", "X-Host"} {
			req.Header.Set(name, "x")
		}
		wantError(t, c.query+c.header, Confine(req), c.refusal)
		if len(req.Header) != 1 || req.Header[c.header] == nil {
			t.Errorf("the headers are %v, want only %s", req.Header, c.header)
		}
	}
}

func TestTheFirstReleasesHostsAndSecretsStayWhole(t *testing.T) {
	// Commit 43ae69d wrote these claims.
	c, err := parseClaims([]byte(`{"ver":1,"iss":"grantd","sub":"u","aud":"a","jti":"ced472b00879035979a9","iat":1900000000,` +
		`"nbf":1900000000,"exp":1900003600,"workspace":"s3://demo","root_agent":"a","mode":"direct","outputs_prefix":"outputs",` +
		`"memory_bytes":4294967296,"cpus":2,"pids":4096,"disk_bytes":21474836480,"capture":true,` +
		`"egress":["get","*.a.test","db.test:5432"],"secrets":["tracker"]}`))
	if err != nil {
		t.Fatal(err)
	}
	for a, target := range map[Action]string{
		Connect: "get:443", Request: "PUT http://db.test:5432/a//b", UseSecret: "tracker", RequestWithSecret: "tracker DELETE /a%2Fb",
	} {
		if d := rulesOf(t, c).Check(a, target, false); !d.Allowed {
			t.Errorf("%s %s: %s", a, target, d.Rule)
		}
	}
}
