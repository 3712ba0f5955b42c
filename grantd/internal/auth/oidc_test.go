package auth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/grantfs/grantfs/grantd/api"
)

// provider is an OIDC issuer on loopback.
type provider struct {
	*httptest.Server
	t    *testing.T
	key  atomic.Pointer[ecdsa.PrivateKey]
	down atomic.Bool
}

func newProvider(t *testing.T) *provider {
	p := &provider{t: t}
	p.rotate()
	p.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case p.down.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.URL.Path == "/keys":
			fmt.Fprint(w, p.keys())
		default:
			fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
		}
	}))
	t.Cleanup(p.Close)
	return p
}

func (p *provider) rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(p.t, err)
	p.key.Store(key)
}

func (p *provider) keys() string {
	set, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: p.key.Load().Public()}}})
	check(p.t, err)
	return string(set)
}

// policy returns a policy that trusts the provider, with more settings for it.
func (p *provider) policy(settings string) *Policy {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw})
	return load(p.t, fmt.Sprintf("issuers: [{url: %q, audience: grantd, ca_file: ca.pem, %s}]", p.URL, settings),
		"ca.pem", string(ca), "keys.json", p.keys())
}

func (p *provider) claims(changes jwt.MapClaims) jwt.MapClaims {
	claims := jwt.MapClaims{"iss": p.URL, "aud": "grantd", "sub": "root", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	return claims
}

func (p *provider) header(changes jwt.MapClaims) string {
	token, err := jwt.NewWithClaims(jwt.SigningMethodES256, p.claims(changes)).SignedString(p.key.Load())
	check(p.t, err)
	return "Bearer " + token
}

func wantIdentity(t *testing.T, p *Policy, header, name string, groups ...string) {
	t.Helper()
	id, err := p.Bearer(t.Context(), header)
	if err != nil || id.Name != name || !slices.Equal(id.Groups, groups) || id.Owner {
		t.Errorf("got %+v, %v; want %s in %v", id, err, name, groups)
	}
}

func wantRefusal(t *testing.T, p *Policy, header string, code api.Code, message string) {
	t.Helper()
	if id, err := p.Bearer(t.Context(), header); api.CodeOf(err) != code || !strings.Contains(err.Error(), message) {
		t.Errorf("got %+v, %v; want %s with %q", id, err, code, message)
	}
}

func TestOIDC(t *testing.T) {
	issuer, stranger := newProvider(t), newProvider(t)
	issuer.down.Store(true)
	p := issuer.policy(`prefix: "corp:", groups_claim: groups`)
	wantRefusal(t, p, issuer.header(nil), api.CodeUnavailable, "cannot reach the issuer")
	issuer.down.Store(false)
	wantIdentity(t, p, issuer.header(jwt.MapClaims{"groups": []string{"grantfs"}}), "corp:root", "corp:grantfs")
	issuer.rotate()
	awaitCode(t, p, issuer.header(nil), "")

	unsigned, err := jwt.NewWithClaims(jwt.SigningMethodNone, issuer.claims(nil)).SignedString(jwt.UnsafeAllowNoneSignatureType)
	check(t, err)
	symmetric, err := jwt.NewWithClaims(jwt.SigningMethodHS256, issuer.claims(nil)).SignedString([]byte(issuer.keys()))
	check(t, err)
	for header, message := range map[string]string{
		issuer.header(jwt.MapClaims{"aud": "other"}):      "audience",
		issuer.header(jwt.MapClaims{"exp": 1}):            "expired",
		issuer.header(jwt.MapClaims{"exp": nil}):          "",
		issuer.header(jwt.MapClaims{"sub": ""}):           "no claim sub",
		issuer.header(jwt.MapClaims{"groups": 7}):         "not a list",
		stranger.header(nil):                              "does not name the token's issuer",
		stranger.header(jwt.MapClaims{"iss": issuer.URL}): "signature",
		"Bearer " + unsigned:                              "neither",
		"Bearer " + symmetric:                             "neither",
	} {
		wantRefusal(t, p, header, api.CodeDenied, message)
	}

	// A node must be told to try again, not that it is nobody, when only the issuer is at fault.
	issuer.rotate()
	issuer.down.Store(true)
	awaitCode(t, p, issuer.header(nil), api.CodeUnavailable)
}

// awaitCode polls, because a token that arrives just as a fetch of the issuer's keys ends shares that fetch's result.
func awaitCode(t *testing.T, p *Policy, header string, code api.Code) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		_, err := p.Bearer(t.Context(), header)
		if api.CodeOf(err) == code {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %v, want the code %q", err, code)
		}
	}
}

func TestEmailMustBeVerified(t *testing.T) {
	issuer := newProvider(t)
	p := issuer.policy(`prefix: "corp:", name_claim: email`)
	wantIdentity(t, p, issuer.header(jwt.MapClaims{"email": "dev@example.com", "email_verified": true}), "corp:dev@example.com")
	wantIdentity(t, p, issuer.header(jwt.MapClaims{"email": "dev@example.com", "xms_edov": true}), "corp:dev@example.com")
	wantRefusal(t, p, issuer.header(jwt.MapClaims{"email": "dev@example.com", "xms_edov": false}), api.CodeDenied, "not verified")
}

func TestKubernetesServiceAccounts(t *testing.T) {
	issuer := newProvider(t)
	issuer.down.Store(true) // a cluster hides its discovery document from outsiders
	p := issuer.policy("kubernetes: true, keys_file: keys.json")
	wantIdentity(t, p, issuer.header(jwt.MapClaims{"sub": "system:serviceaccount:ci:builder", "aud": []string{"grantd"}}),
		"ci/builder", "system:serviceaccounts:ci")
	wantRefusal(t, p, issuer.header(nil), api.CodeDenied, "not a service account")
}

func TestEachKubernetesNodeHasItsOwnName(t *testing.T) {
	issuer := newProvider(t)
	p := load(t, fmt.Sprintf(`
issuers: [{url: %q, audience: grantd, kubernetes: true, keys_file: keys.json}]
access:
  - {names: infra/node, roles: node, vouches_for: "shared/*"}
  - {names: infra/node@gpu-*, roles: node, vouches_for: "research/*"}`, issuer.URL), "keys.json", issuer.keys())
	caller := func(account, host string) *Caller {
		id, err := p.Bearer(t.Context(), issuer.header(jwt.MapClaims{
			"sub": "system:serviceaccount:infra:" + account, "kubernetes.io": jwt.MapClaims{"node": jwt.MapClaims{"name": host}},
		}))
		check(t, err)
		return p.Caller(id)
	}
	plain, gpu, unbound := caller("node", "plain-1"), caller("node", "gpu-1"), caller("node", "")
	if plain.Name != "infra/node@plain-1" || plain.NodeName() != "plain-1" || unbound.Name != "infra/node" {
		t.Errorf("got the names %s and %s", plain.Name, unbound.Name)
	}
	if !plain.Started(plain.Name) || plain.Started(gpu.Name) || unbound.Started(gpu.Name) || unbound.Started("") {
		t.Error("a node must act as its own runs, and as no other node's")
	}
	if !plain.Started("infra/node") {
		t.Error("a node cannot finish a run from before nodes had names")
	}
	if !plain.VouchesFor("shared/a") || plain.VouchesFor("research/a") || !gpu.VouchesFor("shared/a") || !gpu.VouchesFor("research/a") {
		t.Error("an entry for some nodes must apply to just those")
	}
	if controller := caller("controller", "plain-1"); controller.Name != "infra/controller" || controller.NodeName() != "" {
		t.Errorf("an account that is no node is named %s, which would change when its pod moves", controller.Name)
	}
}
