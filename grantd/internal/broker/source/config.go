package source

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Kind says how grantd logs in to a host and creates repositories there.
type Kind string

// The kinds of host.
const (
	Git    Kind = "git"    // any host that takes a user and a password; grantd cannot create repositories there
	Gitea  Kind = "gitea"  // the same, with Gitea's API
	GitHub Kind = "github" // a GitHub App
)

// Host is the configuration of an upstream.
type Host struct {
	// Repos are the names that live there, each of which may end in *. No two hosts share a name.
	Repos []string `yaml:"repos"`
	Kind  Kind     `yaml:"kind"`
	// URL is what precedes a repository's name in its address.
	URL string `yaml:"url"`
	// User is the service account, and App the id of the GitHub App that takes its place.
	User string `yaml:"user"`
	App  int64  `yaml:"app"`
	// Secret names the platform's internal secret that holds the account's token or the app's private key.
	Secret string `yaml:"secret"`
}

// parse checks h and returns its URL, which ends in a slash.
func (h Host) parse() (*url.URL, error) {
	u, err := url.Parse(strings.TrimSuffix(h.URL, "/") + "/")
	switch {
	case err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" || u.User != nil || u.RawQuery+u.Fragment != "":
		return nil, errors.New("url must be like https://git.example.com, with no user, password or query")
	case h.Kind != Git && h.Kind != Gitea && h.Kind != GitHub:
		return nil, fmt.Errorf("kind must be git, gitea or github, not %q", h.Kind)
	case h.Kind == GitHub && (h.App <= 0 || h.User != ""):
		return nil, errors.New("the kind github needs app, the id of a GitHub App, and no user")
	case h.Kind != GitHub && (h.User == "" || h.App != 0):
		return nil, fmt.Errorf("the kind %s needs user, the name of a service account, and no app", h.Kind)
	case len(h.Repos) == 0:
		return nil, errors.New("repos must say which repositories live there, such as acme/*")
	}
	for _, pattern := range h.Repos {
		if name, wild := strings.CutSuffix(pattern, "*"); wild {
			pattern = name + "x"
		}
		if repo, err := grant.ParseRepo(pattern); repo != pattern || err != nil {
			return nil, fmt.Errorf("repos: %w", cmp.Or(err, fmt.Errorf("leave the .git off %q", pattern)))
		}
	}
	if err := grant.CheckSecretName(h.Secret); err != nil {
		return nil, fmt.Errorf("secret must name an internal secret, not hold its value: %w", err)
	}
	return u, nil
}

// intersect returns the pattern for the names that two patterns both match, if there are any. A name is a pattern too.
func intersect(a, b string) (string, bool) {
	if start, wild := strings.CutSuffix(a, "*"); wild && strings.HasPrefix(strings.TrimSuffix(b, "*"), start) {
		return b, true
	}
	start, wild := strings.CutSuffix(b, "*")
	return a, a == b || wild && strings.HasPrefix(a, start)
}
