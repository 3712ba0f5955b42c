package source

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker"
)

// A service is one of the two programs behind git's HTTP protocol.
type service string

const (
	uploadPack  service = "git-upload-pack"
	receivePack service = "git-receive-pack"
)

func (s service) action() grant.Action {
	if s == receivePack {
		return grant.Push
	}
	return grant.Fetch
}

// mediaType returns the Content-Type of the service's advertisement, request or result.
func (s service) mediaType(part string) string { return fmt.Sprintf("application/x-%s-%s", s, part) }

// errAbsent means that a host has no such repository, or hides it from the service identity.
var errAbsent = errors.New("no such repository")

// host is an upstream.
type host struct {
	Host
	base     *url.URL
	broker   *broker.Broker
	identity identity
}

// identity is who grantd is to a host.
type identity interface {
	// login returns credentials with which a grant may use a service of a repository until it calls release.
	login(ctx context.Context, grantID, repo string, s service) (c credentials, release func(), err error)
	// create makes an empty, private repository. It fails if the name is taken.
	create(ctx context.Context, org, name string) error
}

type credentials struct{ user, password string }

func (c credentials) basic() string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.user+":"+c.password))
}

func (h *host) secret(ctx context.Context) (string, error) {
	return h.broker.Credential(ctx, api.Owner{Kind: api.OwnerPlatform}, h.Secret)
}

// account is the identity of a service account, whose token is good for all its repositories.
type account struct{ *host }

func (a account) login(ctx context.Context, _, _ string, _ service) (credentials, func(), error) {
	password, err := a.secret(ctx)
	return credentials{a.User, password}, func() {}, err
}

func (a account) create(ctx context.Context, org, name string) error {
	password, err := a.secret(ctx)
	if err != nil {
		return err
	}
	return a.createAt(ctx, a.base.JoinPath("api/v1"), org, name, credentials{a.User, password}.basic(), password)
}

// createAt makes the call for a new repository, on which Gitea and GitHub agree.
func (h *host) createAt(ctx context.Context, root *url.URL, org, name, authorization, token string) error {
	body, err := json.Marshal(struct {
		Name    string `json:"name"`
		Private bool   `json:"private"`
	}{name, true})
	if err != nil {
		return err
	}
	r := &http.Request{
		Method: http.MethodPost, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
	resp, err := h.send(r.WithContext(ctx), root.JoinPath("orgs", org, "repos"), authorization, token)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return h.refused(resp, "create "+org+"/"+name)
	}
	return nil
}

func (h *host) send(r *http.Request, to *url.URL, authorization, token string) (*http.Response, error) {
	return h.broker.Send(r, broker.Upstream{URL: to, Header: http.Header{"Authorization": {authorization}}, Masked: []string{token}})
}

// gitAgent begins as git's own does, because some hosts give a web page to others.
const gitAgent = "git/grantfs"

// git sends a request to a service: a GET for its advertisement, or a POST. It builds the address itself, so that
// the host can read nothing into it but what was checked. It returns only a reply of the smart protocol.
func (h *host) git(r *http.Request, c credentials, repo string, s service) (*http.Response, error) {
	to, want := h.base.JoinPath(repo+".git", string(s)), s.mediaType("result")
	if r.Method == http.MethodGet {
		to, want = h.base.JoinPath(repo+".git", "info/refs"), s.mediaType("advertisement")
		to.RawQuery = "service=" + string(s)
	} else {
		r.Header.Set("Content-Type", s.mediaType("request"))
	}
	r.Header.Set("User-Agent", gitAgent)
	resp, err := h.send(r, to, c.basic(), c.password)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK && strings.HasPrefix(resp.Header.Get("Content-Type"), want) {
		resp.Header = replyHeader(want)
		return resp, nil
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return nil, api.WithHint(api.Errorf(api.CodeUnavailable, "%s does not speak git's smart HTTP protocol", h.base),
			"check its url in grantd's configuration")
	case http.StatusNotFound:
		return nil, errAbsent
	default:
		return nil, h.refused(resp, s.action().Verb()+" "+repo)
	}
}

func replyHeader(mediaType string) http.Header {
	return http.Header{"Content-Type": {mediaType}, "Cache-Control": {"no-cache"}}
}

// refused explains an error reply from the host. doing completes "cannot …".
func (h *host) refused(resp *http.Response, doing string) error {
	if resp.StatusCode/100 == 3 {
		return api.WithHint(api.Errorf(api.CodeDenied, "cannot %s: %s answered with a redirect, which grantd does not follow", doing, h.base.Host),
			"if the repository has moved, get a grant for its new name")
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 300)) // the status will do without it
	code, hint := api.CodeUnavailable, ""
	if resp.StatusCode/100 == 4 {
		code = api.CodeDenied
	}
	if resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden {
		hint = "an administrator should check the secret " + h.Secret + " and the rights of its owner on the host"
	}
	return api.WithHint(api.Errorf(code, "cannot %s: %s answered %d %q", doing, h.base.Host, resp.StatusCode, bytes.TrimSpace(text)),
		hint)
}
