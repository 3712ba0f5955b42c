package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/grantfs/grantfs/grantd/api"
)

// keyPrefix lets people and secret scanners tell an API key when they see one.
const keyPrefix = "grantfs_"

// NewAPIKey returns a random API key and the digest that stands for it in a policy.
func NewAPIKey() (key, sum string) {
	key = keyPrefix + rand.Text()
	d := sha256.Sum256([]byte(key))
	return key, hex.EncodeToString(d[:])
}

func (p *Policy) addKey(k apiKey) error {
	_, repeated := p.keys[k.SHA256]
	switch {
	case k.Name == "" || k.SHA256 == digest{}:
		return errors.New("give a name and a sha256")
	case k.Name == "root":
		return errors.New("the name root belongs to the local administrator: choose another, with the role admin")
	case strings.Contains(strings.Join(k.Groups, ""), ","):
		return errors.New("a group's name has a comma in it: for several, write [a, b]")
	case repeated:
		return errors.New("an earlier entry has the same key")
	}
	p.keys[k.SHA256] = Identity{Name: k.Name, Groups: k.Groups}
	return nil
}

// Bearer identifies a caller by an Authorization header, which holds an API key or an OIDC token.
func (p *Policy) Bearer(ctx context.Context, header string) (Identity, error) {
	scheme, credential, _ := strings.Cut(header, " ")
	if !strings.EqualFold(scheme, "Bearer") || credential == "" {
		return Identity{}, unknownCaller("the request has no credential")
	}
	// Only digests are compared, so the time that this takes says nothing of any key.
	if id, ok := p.keys[sha256.Sum256([]byte(credential))]; ok {
		return id, nil
	}
	var unverified jwt.Claims
	token, err := jwt.ParseSigned(credential, algorithms)
	if err != nil || token.UnsafeClaimsWithoutVerification(&unverified) != nil {
		return Identity{}, unknownCaller("the credential is neither an API key in the policy nor an OIDC token")
	}
	issuer, ok := p.issuers[unverified.Issuer]
	if !ok {
		return Identity{}, unknownCaller(fmt.Sprintf("the policy does not name the token's issuer, %.200q", unverified.Issuer))
	}
	return issuer.identify(ctx, credential)
}

func unknownCaller(why string) *api.Error {
	return &api.Error{
		Code:    api.CodeDenied,
		Message: "grantd cannot tell who is calling: " + why,
		Hint:    "send an API key or OIDC token as `Authorization: Bearer …`; grantfs reads it from the node's credential_file",
	}
}
