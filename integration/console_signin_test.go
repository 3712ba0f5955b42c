package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"

	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/browser"
)

// loginIssuer stands in for an OpenID provider at which one user is signed in. Its code is the query that asked for it.
type loginIssuer struct {
	*httptest.Server
	key *ecdsa.PrivateKey
	// otherNonce makes it issue the token of some other sign-in.
	otherNonce atomic.Bool
}

func (i *loginIssuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch query := r.URL.Query(); r.URL.Path {
	case "/keys":
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: i.key.Public()}}}) // the sign-in fails otherwise
	case "/authorize":
		answer := url.Values{"state": {query.Get("state")}, "code": {r.URL.RawQuery}}
		http.Redirect(w, r, query.Get("redirect_uri")+"?"+answer.Encode(), http.StatusFound)
	case "/token":
		asked, _ := url.ParseQuery(r.FormValue("code")) // the checks below fail otherwise
		claims := jwt.MapClaims{
			"iss": i.URL, "aud": asked.Get("client_id"), "sub": "reviewer", "groups": []string{"leads"},
			"nonce": asked.Get("nonce"), "exp": time.Now().Add(time.Hour).Unix(),
		}
		if i.otherNonce.Load() {
			claims["nonce"] = "other"
		}
		token, err := jwt.NewWithClaims(jwt.SigningMethodES256, claims).SignedString(i.key)
		if _, secret, _ := r.BasicAuth(); err != nil || secret != "dummy-secret" || r.FormValue("redirect_uri") != asked.Get("redirect_uri") ||
			oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != asked.Get("code_challenge") {
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `{"access_token": "unused", "id_token": %q}`, token)
	default:
		fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%[1]s/keys", "authorization_endpoint": "%[1]s/authorize", "token_endpoint": "%[1]s/token"}`, i.URL)
	}
}

func TestConsoleSignIn(t *testing.T) {
	const remote, local = "https://127.0.0.1:7443/console/", "http://127.0.0.1:7433/console/"
	issuer := new(loginIssuer)
	issuer.Server = httptest.NewTLSServer(issuer)
	t.Cleanup(issuer.Close)
	cert, key := grantdtest.Certificate(t)
	r := rig.New(t, rig.Options{
		Grantd: "console: 127.0.0.1:7433\npolicy: /etc/grantfs/policy.yaml\n" +
			"tls: {listen: '127.0.0.1:7443', cert_file: /etc/grantfs/cert.pem, key_file: /etc/grantfs/key.pem}\n",
		Files: map[string]string{
			"/etc/grantfs/cert.pem": cert, "/etc/grantfs/key.pem": key, "/etc/grantfs/client-secret": "dummy-secret\n",
			"/etc/grantfs/issuer.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw})),
			"/etc/grantfs/policy.yaml": fmt.Sprintf(`
issuers: [{url: %q, audience: console, prefix: "corp:", groups_claim: groups, ca_file: issuer.pem, client_secret_file: client-secret}]
access: [{groups: "corp:leads", roles: admin}]`, issuer.URL),
		},
	})
	var err error
	issuer.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	r.Check(err)
	r.Mint("--read", "src")
	tab := browser.Start(t, r)

	t.Run("another port gets nothing of the session", func(t *testing.T) {
		tab, r := tab.For(t), r.For(t)
		var received sync.Map
		exposed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			received.Store(fmt.Sprint(req.URL, req.Header), true)
			fmt.Fprint(w, "<!doctype html><title>a sandbox's page</title>")
		}))
		defer exposed.Close()
		link := r.Grantfs("console").OK()
		tab.Open(link)
		tab.Shows("#viewer", "root")
		wantEqual(t, "the address", tab.Eval(`return location.href`), local)
		secret := tab.Eval(`return Object.values(localStorage)`)

		tab.Eval(`setTimeout(() => location.assign($0))`, exposed.URL)
		tab.Shows("title", "a sandbox's page")
		wantEqual(t, "what the page can read", tab.Eval(`return document.cookie + document.referrer + localStorage.length + sessionStorage.length`), "00")
		wantEqual(t, "reading a view", tab.Eval(`return fetch($0 + "views/grants", {credentials: "include"}).then((r) => r.text(), () => "refused")`, local), "refused")
		for request := range received.Range {
			if text := fmt.Sprint(request); strings.Contains(text, secret) || strings.Contains(text, "Cookie") {
				t.Errorf("the other port received %s", text)
			}
		}

		tab.Open(local)
		tab.Press("#nav", "root", "Sign out")
		tab.Shows("#sign-in", "grantfs console")
		tab.Open(link)
		tab.Shows("#outcome", "the link has been used")
	})

	t.Run("on a desktop the command opens the link", func(t *testing.T) {
		tab, r := tab.For(t), r.For(t)
		home := r.TempDir()
		r.Check(os.WriteFile(home+"/xdg-open", []byte("#!/bin/sh\necho \"$@\" > ~/new; mv ~/new ~/opened"), 0o755))
		command := inTerminal(r, "grantfs console; until [ -e ~/opened ]; do sleep 0.05; done")
		command.Env = []string{"DISPLAY=:0", "HOME=" + home, "XDG_CACHE_HOME=", "PATH=" + home + ":" + os.Getenv("PATH")}
		command.Run().OK()
		file := strings.TrimSpace(r.ReadFile(home + "/opened"))
		r.Command("stat", "--format=%a", file).Run().Prints("600")
		tab.Eval(`localStorage.clear()`)
		tab.Open("file://" + file)
		tab.Shows("#viewer", "root")
	})

	t.Run("at the policy's issuer", func(t *testing.T) {
		tab, r := tab.For(t), r.For(t)
		tab.Open(remote + "?state=forged&code=other")
		tab.Shows("#outcome", "This tab did not begin that sign-in")
		issuer.otherNonce.Store(true)
		tab.Open(remote + "#/grants")
		tab.Press("#sign-in", "", "Sign in at "+issuer.URL)
		tab.Shows("#outcome", "not for this sign-in")
		issuer.otherNonce.Store(false)
		tab.Press("#sign-in", "", "Sign in at "+issuer.URL)
		tab.Shows("#viewer", "corp:reviewer")

		r.Grantd.Kill()
		tab.Until(`return find("#offline").checkVisibility()`)
		r.Grantd.Start()
		r.Mint("--read", "minted-since")
		tab.Press("#grants li", "minted-since", "Revoke")
		tab.Press("dialog[open]", "", "Revoke")
		tab.Shows("#outcome", "Revoked")
		wantText(t, r.Grantfs("grant", "ls", "--all").OK(), "revoked by corp:reviewer")
	})
}
