package auth

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/grantfs/grantfs/grantd/api"
)

// Login is one attempt of a browser to sign in at an issuer, by OpenID Connect's code flow with PKCE. The issuer's audience
// is the client's id.
type Login struct {
	Issuer string
	// Redirect is where the issuer sends the browser back to.
	Redirect string
	// Verifier is a secret of the browser that began the attempt.
	Verifier string
}

// LoginIssuers returns the URLs of the issuers at which people can sign in, in order.
func (p *Policy) LoginIssuers() (urls []string) {
	for url, i := range p.issuers {
		if !i.Kubernetes {
			urls = append(urls, url)
		}
	}
	slices.Sort(urls)
	return urls
}

// LoginURL returns where to send a browser. It comes back with state and a code.
func (p *Policy) LoginURL(ctx context.Context, l Login, state string) (string, error) {
	_, config, err := p.oauthClient(ctx, l)
	if err != nil {
		return "", err
	}
	return config.AuthCodeURL(state, oauth2.S256ChallengeOption(l.Verifier), oidc.Nonce(l.nonce())), nil
}

// nonce ties the token to the attempt, also at an issuer that ignores PKCE.
func (l Login) nonce() string { return oauth2.S256ChallengeFromVerifier("nonce " + l.Verifier) }

// FinishLogin exchanges the code with which a browser came back, and identifies its user as Bearer would.
func (p *Policy) FinishLogin(ctx context.Context, l Login, code string) (Holder, error) {
	i, config, err := p.oauthClient(ctx, l)
	if err != nil {
		return Holder{}, err
	}
	tokens, err := config.Exchange(oidc.ClientContext(ctx, i.client), code, oauth2.VerifierOption(l.Verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return Holder{}, api.WithHint(api.Errorf(api.CodeDenied, "the issuer %s refused the sign-in: %.100q", i.URL, refusal.ErrorCode),
			"sign in again; if the issuer wants a client secret, give it as client_secret_file in the policy")
	} else if err != nil {
		return Holder{}, i.unreachable(err)
	}
	credential, _ := tokens.Extra("id_token").(string)
	id, err := i.identify(ctx, credential)
	if err != nil {
		return Holder{}, err
	}
	if token, err := i.verifier.Load().Verify(ctx, credential); err != nil || token.Nonce != l.nonce() {
		return Holder{}, api.WithHint(api.Errorf(api.CodeDenied, "the issuer's token is not for this sign-in"), "sign in again")
	}
	return Holder{Identity: id, Issuer: i.URL}, nil
}

func (p *Policy) oauthClient(ctx context.Context, l Login) (*issuer, *oauth2.Config, error) {
	i := p.issuers[l.Issuer]
	if i == nil || i.Kubernetes {
		return nil, nil, api.Errorf(api.CodeInvalid, "the policy has no issuer %.200q for people", l.Issuer)
	}
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, i.client), i.URL)
	if err != nil {
		return nil, nil, i.unreachable(err)
	}
	config := &oauth2.Config{ClientID: i.Audience, Endpoint: provider.Endpoint(), RedirectURL: l.Redirect}
	if !strings.HasPrefix(config.Endpoint.AuthURL, "https://") || !strings.HasPrefix(config.Endpoint.TokenURL, "https://") {
		return nil, nil, api.Errorf(api.CodeInvalid, "the issuer %s has no https:// address at which to sign in", i.URL)
	}
	// Some issuers refuse a scope that they do not know, and others send groups only if they are asked to.
	var offered struct {
		Scopes []string `json:"scopes_supported"`
	}
	if err := provider.Claims(&offered); err != nil {
		return nil, nil, i.unreachable(err)
	}
	config.Scopes = []string{oidc.ScopeOpenID, "profile", "email"}
	if i.GroupsClaim != "" && slices.Contains(offered.Scopes, "groups") {
		config.Scopes = append(config.Scopes, "groups")
	}
	if i.ClientSecretFile == "" {
		config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
		return i, config, nil
	}
	secret, err := os.ReadFile(i.ClientSecretFile)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the client_secret_file of the issuer %s: %w", i.URL, err)
	}
	config.ClientSecret = strings.TrimSpace(string(secret))
	return i, config, nil
}
