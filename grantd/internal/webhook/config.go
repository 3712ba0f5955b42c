package webhook

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Format says what a webhook's messages look like.
type Format string

// The formats.
const (
	JSON  Format = "json"
	Slack Format = "slack"
)

// events are the kinds of update for which there are webhooks.
var events = []api.UpdateKind{api.UpdateAsked, api.UpdateHeld, api.UpdateBudget, api.UpdateEnded}

var hookName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// Hook is the configuration of a webhook.
type Hook struct {
	// Name identifies the hook in logs, and its queue in the ledger.
	Name string `yaml:"name"`
	// URL is the receiver's address. URLSecret instead names the platform's internal secret that holds it.
	URL       string `yaml:"url"`
	URLSecret string `yaml:"url_secret"`
	// Secret names the platform's internal secret with which messages are signed.
	Secret string `yaml:"secret"`
	// Format is JSON by default.
	Format Format `yaml:"format"`
	// Events and Users narrow what is sent. If one is empty, it does not.
	Events []api.UpdateKind `yaml:"events"`
	Users  []string         `yaml:"users"`
}

// Check returns what is wrong with a list of hooks. No message quotes a URL, which may be a credential.
func Check(hooks []Hook) error {
	for i, h := range hooks {
		err := h.check()
		if err == nil && slices.ContainsFunc(hooks[:i], func(other Hook) bool { return other.Name == h.Name }) {
			err = fmt.Errorf("another has the name %s", h.Name)
		}
		if err != nil {
			return fmt.Errorf("webhook %d: %w", i+1, err)
		}
	}
	return nil
}

func (h Hook) check() error {
	switch {
	case !hookName.MatchString(h.Name):
		return errors.New("name must be up to 64 letters, digits, dots, dashes and underscores")
	case (h.URL == "") == (h.URLSecret == ""):
		return errors.New("it needs either url or url_secret")
	case h.Format != "" && h.Format != JSON && h.Format != Slack:
		return fmt.Errorf("format must be json or slack, not %.40q", h.Format)
	case h.Secret == "" && h.Format != Slack:
		return errors.New("it needs secret, the name of the internal secret that signs its messages")
	}
	for _, name := range []string{h.Secret, h.URLSecret} {
		if name != "" && grant.CheckSecretName(name) != nil {
			return errors.New("secret and url_secret must name an internal secret, not hold its value")
		}
	}
	for _, event := range h.Events {
		if !slices.Contains(events, event) {
			return fmt.Errorf("events must be among %s, not %.40q", events, event)
		}
	}
	if h.URL == "" {
		return nil
	}
	return checkURL(h.URL)
}

func checkURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return errors.New("its URL must be like https://hooks.example.com/grantfs")
	}
	return nil
}

// wants reports whether the hook is for a kind of update.
func (h Hook) wants(kind api.UpdateKind) bool {
	return slices.Contains(events, kind) && (len(h.Events) == 0 || slices.Contains(h.Events, kind))
}

// serves reports whether the hook is for a user's grants.
func (h Hook) serves(user string) bool { return len(h.Users) == 0 || slices.Contains(h.Users, user) }
