package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestALinkWorksOnceAndOnlyAsALink(t *testing.T) {
	f := newFixture(t)
	b, secret := f.link(f.Client)
	if !strings.HasPrefix(b.base, "http://127.0.0.1:") {
		t.Errorf("a local link leads to %s", b.base)
	}
	b.session = secret
	b.get("views/inbox").is(http.StatusUnauthorized)
	b.post("sign-in/link", "link", secret).is(http.StatusOK)
	b.post("sign-in/link", "link", secret).is(http.StatusForbidden).has("has been used")

	b = f.signIn(f.Client)
	b.post("sign-in/link", "link", b.session).is(http.StatusForbidden)
	b.get("views/inbox").is(http.StatusOK)
	b.post("sign-out").is(http.StatusOK)
	for _, path := range []string{"views/nav", "views/inbox", "views/runs", "views/runs/last", "views/fork", "views/grants", "views/files", "watch"} {
		b.get(path).is(http.StatusUnauthorized)
	}
	for _, decision := range []string{"approve", "deny", "merge", "discard", "undo", "extend", "revoke"} {
		b.post("do/" + decision).is(http.StatusUnauthorized)
	}
}

func TestASessionIsForOneSite(t *testing.T) {
	f := newFixture(t)
	local, remote := f.signIn(f.Client), f.signIn(f.Remote("alice"))
	remote.get("views/nav").has(">alice<")
	browser{f, remote.base, local.session}.get("views/nav").is(http.StatusUnauthorized)
	browser{f, local.base, remote.session}.get("views/nav").is(http.StatusUnauthorized)
	browser{f, remote.base, "alice"}.get("views/nav").is(http.StatusUnauthorized)
	browser{f, f.URL + "/", remote.session}.get("v1/runs").is(http.StatusUnauthorized)

	f.Restart()
	remote.get("views/nav").is(http.StatusOK)
	browser{f, f.signIn(f.Client).base, local.session}.get("views/nav").is(http.StatusUnauthorized)
}

func TestOtherSitesGetNothing(t *testing.T) {
	f := newFixture(t)
	b := f.signIn(f.Client)
	claims, err := grant.Parse(f.Mint(grant.Scope{}))
	f.check(err)
	for _, header := range []http.Header{{"Sec-Fetch-Site": {"same-site"}}, {"Origin": {"http://127.0.0.1:1"}}} {
		b.send(http.MethodPost, "do/revoke", url.Values{"grant": {claims.ID}}, header).is(http.StatusForbidden)
	}
	b.get("do/revoke?grant=" + claims.ID).is(http.StatusNotFound)
	if g, err := f.Client.FindGrant(t.Context(), claims.ID); err != nil || g.State != api.GrantLive {
		t.Errorf("the grant is %s: %v", g.State, err)
	}
	for _, r := range []reply{b.get(""), b.get("console.js"), b.get("views/inbox"), b.get("none"), b.send(http.MethodOptions, "do/revoke", nil, http.Header{})} {
		policy := r.header.Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") ||
			r.header.Get("Set-Cookie")+r.header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("a reply has the headers %v", r.header)
		}
	}
}
