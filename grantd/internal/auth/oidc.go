package auth

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/grantfs/grantfs/grantd/api"
)

// algorithms are all asymmetric, so that a public key can never serve as a secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// issuer verifies the tokens of one OIDC provider.
type issuer struct {
	issuerEntry
	config oidc.Config
	client *http.Client
	// verifier is discovered on first use, so that grantd starts while the provider is down.
	verifier atomic.Pointer[oidc.IDTokenVerifier]
}

func (p *Policy) addIssuer(e issuerEntry, dir string) error {
	switch {
	case !strings.HasPrefix(e.URL, "https://") || e.Audience == "":
		return errors.New("give an https:// url and an audience")
	case p.issuers[e.URL] != nil:
		return errors.New("an earlier entry has the same url")
	case e.Kubernetes && (e.NameClaim != "" || e.GroupsClaim != ""):
		return errors.New("a Kubernetes issuer takes no name_claim or groups_claim")
	case (e.Prefix != "" || !e.Kubernetes) && !strings.HasSuffix(e.Prefix, ":"):
		return errors.New(`give a prefix that ends in a colon, such as "corp:", so that its users cannot pass for others`)
	}
	beside := func(name string) string {
		if name == "" || filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(dir, name)
	}
	e.ClientSecretFile = beside(e.ClientSecretFile)
	roots, err := api.LoadCA(beside(e.CAFile))
	if err != nil {
		return err
	}
	transport := &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
	}
	i := &issuer{issuerEntry: e, client: &http.Client{Transport: transport, Timeout: 10 * time.Second}}
	i.config.ClientID = e.Audience
	for _, a := range algorithms {
		i.config.SupportedSigningAlgs = append(i.config.SupportedSigningAlgs, string(a))
	}
	if e.KeysFile != "" {
		keys, err := loadKeys(beside(e.KeysFile))
		if err != nil {
			return err
		}
		i.verifier.Store(oidc.NewVerifier(e.URL, keys, &i.config))
	}
	p.issuers[e.URL] = i
	return nil
}

func loadKeys(path string) (*oidc.StaticKeySet, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var set jose.JSONWebKeySet
	if err := json.Unmarshal(text, &set); err != nil || len(set.Keys) == 0 {
		return nil, errors.Join(fmt.Errorf("keys_file %s is not a JWKS with a key", path), err)
	}
	keys := new(oidc.StaticKeySet)
	for _, k := range set.Keys {
		keys.PublicKeys = append(keys.PublicKeys, k.Public().Key)
	}
	return keys, nil
}

func (i *issuer) identify(ctx context.Context, credential string) (Identity, error) {
	if i.verifier.Load() == nil {
		provider, err := oidc.NewProvider(oidc.ClientContext(ctx, i.client), i.URL)
		if err != nil {
			return Identity{}, i.unreachable(err)
		}
		i.verifier.CompareAndSwap(nil, provider.Verifier(&i.config))
	}
	token, err := i.verifier.Load().Verify(ctx, credential)
	// go-oidc gives this failure no type. Reported as a bad token, it would make a node give up its run.
	if err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys") {
		return Identity{}, i.unreachable(err)
	}
	if err != nil {
		return Identity{}, unknownCaller(err.Error())
	}
	read := i.user
	if i.Kubernetes {
		read = serviceAccount
	}
	id, err := read(token)
	if err != nil {
		return Identity{}, unknownCaller(err.Error())
	}
	id.Name = i.Prefix + id.Name
	for n, group := range id.Groups {
		id.Groups[n] = i.Prefix + group
	}
	return id, nil
}

func (i *issuer) unreachable(err error) *api.Error {
	return &api.Error{
		Code:    api.CodeUnavailable,
		Message: fmt.Sprintf("grantd cannot reach the issuer %s: %v", i.URL, err),
		Hint:    "check the issuer's url and ca_file in the policy, or give its keys as keys_file",
	}
}

// serviceAccount names its holder NAMESPACE/NAME, which is how a grant names an agent in a pod.
func serviceAccount(token *oidc.IDToken) (Identity, error) {
	account, ok := strings.CutPrefix(token.Subject, "system:serviceaccount:")
	namespace, name, _ := strings.Cut(account, ":")
	if !ok || namespace == "" || name == "" {
		return Identity{}, errors.New("the token is not a service account's")
	}
	// The API server names the node in a token that is bound to a pod or to a node.
	var bound struct {
		Kubernetes struct {
			Node struct {
				Name string `json:"name"`
			} `json:"node"`
		} `json:"kubernetes.io"`
	}
	err := token.Claims(&bound)
	return Identity{Name: namespace + "/" + name, Groups: []string{"system:serviceaccounts:" + namespace}, Host: bound.Kubernetes.Node.Name}, err
}

func (i *issuer) user(token *oidc.IDToken) (id Identity, err error) {
	var claims map[string]json.RawMessage
	if err := token.Claims(&claims); err != nil {
		return id, err
	}
	nameClaim := cmp.Or(i.NameClaim, "sub")
	if json.Unmarshal(claims[nameClaim], &id.Name) != nil || id.Name == "" {
		return id, fmt.Errorf("the token has no claim %s to name its holder", nameClaim)
	}
	// Entra ID has no email_verified. Its optional claim xms_edov says that the address's domain is the tenant's own.
	if nameClaim == "email" && string(claims["email_verified"]) != "true" && string(claims["xms_edov"]) != "true" {
		return id, errors.New("the issuer has not verified the token's email address: it has neither email_verified nor, from Entra ID, xms_edov")
	}
	if groups, ok := claims[i.GroupsClaim]; ok && i.GroupsClaim != "" && json.Unmarshal(groups, &id.Groups) != nil {
		return id, fmt.Errorf("the token's claim %s is not a list of names", i.GroupsClaim)
	}
	return id, nil
}
