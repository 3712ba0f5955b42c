package source

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/bradleyfalzon/ghinstallation/v2"
	"github.com/google/go-github/v88/github"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// tokenIdle is how long an unused token waits for the next request of a git command, before it is revoked.
	tokenIdle = 2 * time.Second
	// tokenReuse is how long a token, which lasts an hour, is given to new requests.
	tokenReuse = 30 * time.Minute
	// tokenSpread is how long a new token may take to reach all of GitHub's servers.
	tokenSpread = 5 * time.Second
	tokenUser   = "x-access-token"
	// apiTimeout bounds a call to a host's API.
	apiTimeout = 30 * time.Second
)

// app is the identity of a GitHub App. Each of its tokens is for one grant, one repository and one permission.
type app struct {
	*host
	api *url.URL

	mu     sync.Mutex
	leases map[leaseKey]*lease
}

type leaseKey struct {
	grantID, repo string
	service       service
}

type lease struct {
	token  string
	minted time.Time
	users  int
}

func newApp(h *host) *app {
	a := &app{host: h, api: h.base.JoinPath("api/v3"), leases: map[leaseKey]*lease{}}
	// Only a server that a company runs itself has its API at the same host.
	if h.base.Host == "github.com" || strings.HasSuffix(h.base.Host, ".ghe.com") {
		a.api = &url.URL{Scheme: "https", Host: "api." + h.base.Host, Path: "/"}
	}
	return a
}

func (a *app) login(ctx context.Context, grantID, repo string, s service) (credentials, func(), error) {
	key := leaseKey{grantID, repo, s}
	l := a.reuse(key)
	if l == nil {
		_, name, ok := split(repo)
		if !ok {
			return credentials{}, nil, errAbsent
		}
		contents := "read"
		if s == receivePack {
			contents = "write"
		}
		token, err := a.mint(ctx, "repos/"+repo, &github.InstallationTokenOptions{
			Repositories: []string{name}, Permissions: &github.InstallationPermissions{Contents: &contents},
		})
		if err != nil {
			return credentials{}, nil, err
		}
		a.awaitToken(ctx, credentials{tokenUser, token}, repo)
		l = &lease{token: token, minted: time.Now(), users: 1}
		a.mu.Lock()
		a.leases[key] = l
		a.mu.Unlock()
	}
	return credentials{tokenUser, l.token}, func() { time.AfterFunc(tokenIdle, func() { a.release(key, l) }) }, nil
}

// awaitToken waits while the host denies all knowledge of a new token or of its repository. A git request cannot be sent
// twice, since its body is a stream.
func (a *app) awaitToken(ctx context.Context, c credentials, repo string) {
	ctx, cancel := context.WithTimeout(ctx, tokenSpread)
	defer cancel()
	to := a.base.JoinPath(repo+".git", "info/refs")
	to.RawQuery = "service=" + string(uploadPack)
	// Version 2 of the protocol answers without listing the references.
	probe := (&http.Request{Method: http.MethodGet, Header: http.Header{"Git-Protocol": {"version=2"}, "User-Agent": {gitAgent}}}).WithContext(ctx)
	for pause := tokenSpread / 50; ; pause *= 2 {
		resp, err := a.send(probe, to, c.basic(), c.password)
		if err != nil {
			return
		}
		resp.Body.Close()
		if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusNotFound {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (a *app) reuse(key leaseKey) *lease {
	a.mu.Lock()
	defer a.mu.Unlock()
	l := a.leases[key]
	if l == nil || time.Since(l.minted) > tokenReuse {
		return nil
	}
	l.users++
	return l
}

// release ends one use of a lease. The last one revokes its token.
func (a *app) release(key leaseKey, l *lease) {
	a.mu.Lock()
	l.users--
	last := l.users == 0
	if last && a.leases[key] == l {
		delete(a.leases, key)
	}
	a.mu.Unlock()
	if last {
		a.revoke(l.token)
	}
}

// create uses the one token that cannot name its repository, which does not exist yet. It serves a single call.
func (a *app) create(ctx context.Context, org, name string) error {
	token, err := a.mint(ctx, "orgs/"+org, &github.InstallationTokenOptions{
		Permissions: &github.InstallationPermissions{Administration: new("write")},
	})
	if errors.Is(err, errAbsent) {
		return api.WithHint(api.Errorf(api.CodeDenied, "cannot create %s/%s: GitHub App %d is not installed in an organisation %[1]s", org, name, a.App),
			"install the app there")
	}
	if err != nil {
		return err
	}
	defer a.revoke(token)
	return a.createAt(ctx, a.api, org, name, "Bearer "+token, token)
}

// mint returns a new token of the installation that covers subject, which is repos/OWNER/NAME or orgs/NAME.
func (a *app) mint(ctx context.Context, subject string, scope *github.InstallationTokenOptions) (string, error) {
	key, err := a.secret(ctx)
	if err != nil {
		return "", err
	}
	signer, err := ghinstallation.NewAppsTransport(a.broker.Transport(), a.App, []byte(key))
	if err != nil {
		return "", api.WithHint(api.Errorf(api.CodeUnavailable, "the secret %s is not a GitHub App's private key", a.Secret),
			"set it to the .pem file that GitHub gave")
	}
	signer.BaseURL = a.api.String()
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	id, err := a.installation(ctx, signer, subject)
	if err != nil {
		return "", err
	}
	installation := ghinstallation.NewFromAppsTransport(signer, id)
	installation.InstallationTokenOptions = scope
	token, err := installation.Token(ctx)
	if failure, ok := errors.AsType[*ghinstallation.HTTPError](err); ok && failure.Response != nil {
		defer failure.Response.Body.Close()
		return "", a.apiRefused(failure.Response, subject)
	}
	if err != nil {
		return "", a.apiUnreachable(err)
	}
	return token, nil
}

func (a *app) installation(ctx context.Context, signer http.RoundTripper, subject string) (int64, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, a.api.JoinPath(subject, "installation").String(), nil)
	if err != nil {
		return 0, err
	}
	resp, err := signer.RoundTrip(r)
	if err != nil {
		return 0, a.apiUnreachable(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return 0, errAbsent
	}
	if resp.StatusCode != http.StatusOK {
		return 0, a.apiRefused(resp, subject)
	}
	var found struct{ ID int64 }
	if err := json.NewDecoder(resp.Body).Decode(&found); err != nil {
		return 0, a.apiUnreachable(err)
	}
	return found.ID, nil
}

// apiRefused leaves out what the API said, which does not pass the broker's mask and could repeat the app's credential.
func (a *app) apiRefused(resp *http.Response, subject string) error {
	if resp.StatusCode == http.StatusUnprocessableEntity {
		return api.WithHint(api.Errorf(api.CodeDenied, "cannot get a token for %s: GitHub App %d lacks the permission", subject, a.App),
			"give the app write access to contents, and to administration if it is to create repositories")
	}
	said := io.NopCloser(strings.NewReader(http.StatusText(resp.StatusCode)))
	return a.refused(&http.Response{StatusCode: resp.StatusCode, Body: said}, "get a token for "+subject)
}

// jwt matches the app's credential, which an error about a malformed reply could quote.
var jwt = regexp.MustCompile(`eyJ[\w.-]+`)

func (a *app) apiUnreachable(err error) error {
	return api.Errorf(api.CodeUnavailable, "the call to %s failed: %.300s", a.api.Host, jwt.ReplaceAllString(err.Error(), "***"))
}

// revoke ends a token. If that fails the token, which only this process knew, runs out by itself.
func (a *app) revoke(token string) {
	ctx, cancel := context.WithTimeout(context.Background(), apiTimeout)
	defer cancel()
	r := &http.Request{Method: http.MethodDelete}
	resp, err := a.send(r.WithContext(ctx), a.api.JoinPath("installation/token"), "Bearer "+token, token)
	if err == nil {
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusNoContent {
			return
		}
		err = a.refused(resp, "revoke a token")
	}
	a.broker.Log.Warn("an installation token was not revoked", "error", err)
}

// split returns the parts of a name of the form OWNER/NAME.
func split(repo string) (owner, name string, ok bool) {
	owner, name, ok = strings.Cut(repo, "/")
	return owner, name, ok && !strings.Contains(name, "/")
}
