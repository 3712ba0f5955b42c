// Package session keeps the console's one-time links and its sessions. The ledger has only digests of their secrets.
package session

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	linkLifetime = 5 * time.Minute
	lifetime     = 12 * time.Hour
	// issuerLifetime is short, because only a new sign-in shows that the issuer has changed or removed a user.
	issuerLifetime = time.Hour
)

// ErrUnknown means that a browser has to sign in.
var ErrUnknown = &api.Error{Code: api.CodeDenied, Message: "you are not signed in", Hint: "run `grantfs console` for a new link"}

// Store has the links and sessions of one site. They mean nothing at another.
type Store struct {
	ledger *ledger.Ledger
	policy func() *auth.Policy
	// site goes into each digest.
	site  string
	local bool
	now   func() time.Time
}

// Local returns a store for the users of this machine. Its sessions end with the process, so that whoever listens on its
// port next can learn nothing of use from a browser.
func Local(l *ledger.Ledger, policy func() *auth.Policy, now func() time.Time) *Store {
	return &Store{ledger: l, policy: policy, site: rand.Text(), local: true, now: now}
}

// Remote returns the store for the holders of keys and tokens, which replicas share.
func Remote(l *ledger.Ledger, policy func() *auth.Policy, now func() time.Time) *Store {
	return &Store{ledger: l, policy: policy, site: "remote", now: now}
}

// kind keeps a link from serving as a session, and a session from being renewed as a link.
type kind string

const (
	link    kind = "link"
	session kind = "session"
)

func (s *Store) digest(k kind, secret string) string {
	sum := sha256.Sum256([]byte(s.site + " " + string(k) + " " + secret))
	return hex.EncodeToString(sum[:])
}

func (s *Store) add(ctx context.Context, k kind, h auth.Holder, lasts time.Duration) (secret string, expires time.Time, err error) {
	secret, expires = rand.Text(), s.now().Add(lasts)
	return secret, expires, s.ledger.AddSignIn(ctx, s.digest(k, secret), h, expires, s.now())
}

func (s *Store) find(ctx context.Context, k kind, secret string) (auth.Holder, error) {
	h, err := s.ledger.SignIn(ctx, s.digest(k, secret), s.now())
	if errors.Is(err, ledger.ErrNotFound) {
		return auth.Holder{}, ErrUnknown
	} else if err != nil {
		return auth.Holder{}, err
	}
	var known bool
	h.Identity, known = s.policy().Recognize(*h)
	if !known || h.Local() != s.local {
		return auth.Holder{}, ErrUnknown
	}
	return *h, nil
}

// NewLink returns a secret that Redeem takes once.
func (s *Store) NewLink(ctx context.Context, h auth.Holder) (secret string, expires time.Time, err error) {
	return s.add(ctx, link, h, linkLifetime)
}

// Redeem uses up a link, and returns whose it was.
func (s *Store) Redeem(ctx context.Context, secret string) (auth.Holder, error) {
	h, err := s.find(ctx, link, secret)
	if err == nil {
		err = s.ledger.EndSignIn(ctx, s.digest(link, secret))
	}
	if errors.Is(err, ErrUnknown) || errors.Is(err, ledger.ErrCondition) {
		return auth.Holder{}, api.WithHint(api.Errorf(api.CodeDenied, "the link has been used, or has expired"), ErrUnknown.Hint)
	}
	return h, err
}

// Begin returns the secret of a new session.
func (s *Store) Begin(ctx context.Context, h auth.Holder) (string, error) {
	lasts := lifetime
	if h.Issuer != "" {
		lasts = issuerLifetime
	}
	secret, _, err := s.add(ctx, session, h, lasts)
	return secret, err
}

// Identify returns whose session it is under the present policy, or ErrUnknown.
func (s *Store) Identify(ctx context.Context, secret string) (auth.Identity, error) {
	h, err := s.find(ctx, session, secret)
	return h.Identity, err
}

// End ends a session. It may be repeated.
func (s *Store) End(ctx context.Context, secret string) error {
	if err := s.ledger.EndSignIn(ctx, s.digest(session, secret)); !errors.Is(err, ledger.ErrCondition) {
		return err
	}
	return nil
}
