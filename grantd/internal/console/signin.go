package console

import (
	"crypto/rand"
	"encoding/json"
	"net/http"

	"golang.org/x/oauth2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

// LinkPath returns what follows the host in a one-time link. A browser sends the fragment to no server.
func LinkPath(secret string) string { return Path + "#link=" + secret }

// signedIn is the reply that begins a session.
type signedIn struct {
	Session string `json:"session"`
}

// attempt is the reply that begins a sign-in at an issuer. The browser keeps it until it comes back from URL.
type attempt struct {
	URL      string `json:"url"`
	Issuer   string `json:"issuer"`
	State    string `json:"state"`
	Verifier string `json:"verifier"`
}

func replyJSON[T signedIn | attempt](w http.ResponseWriter, reply T) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(reply)
}

func (s *site) signInPage(w http.ResponseWriter, r *http.Request) error {
	var issuers []string
	if r.TLS != nil {
		issuers = s.Policy().LoginIssuers()
	}
	return render(w, http.StatusOK, "sign-in", issuers)
}

func (s *site) redeemLink(w http.ResponseWriter, r *http.Request) error {
	holder, err := s.sessions.Redeem(r.Context(), r.PostForm.Get("link"))
	if err != nil {
		return err
	}
	return s.beginSession(w, r, holder)
}

func (s *site) beginSession(w http.ResponseWriter, r *http.Request, holder auth.Holder) error {
	secret, err := s.sessions.Begin(r.Context(), holder)
	if err != nil {
		return err
	}
	s.Log.Info("signed in to the console", "caller", holder.Name, "from", r.RemoteAddr)
	return replyJSON(w, signedIn{secret})
}

// loginOf returns the sign-in that a request is part of. The issuer checks the address against those registered with it.
func loginOf(r *http.Request, verifier string) (auth.Login, error) {
	if r.TLS == nil {
		return auth.Login{}, api.WithHint(api.Errorf(api.CodeInvalid, "signing in at an issuer needs grantd's TLS address"), "here, use `grantfs console`")
	}
	return auth.Login{Issuer: r.PostForm.Get("issuer"), Redirect: "https://" + r.Host + Path, Verifier: verifier}, nil
}

func (s *site) beginLogin(w http.ResponseWriter, r *http.Request) error {
	login, err := loginOf(r, oauth2.GenerateVerifier())
	if err != nil {
		return err
	}
	a := attempt{Issuer: login.Issuer, State: rand.Text(), Verifier: login.Verifier}
	a.URL, err = s.Policy().LoginURL(r.Context(), login, a.State)
	if err != nil {
		return err
	}
	return replyJSON(w, a)
}

func (s *site) finishLogin(w http.ResponseWriter, r *http.Request) error {
	login, err := loginOf(r, r.PostForm.Get("verifier"))
	if err != nil {
		return err
	}
	holder, err := s.Policy().FinishLogin(r.Context(), login, r.PostForm.Get("code"))
	if err != nil {
		return err
	}
	return s.beginSession(w, r, holder)
}

func (s *site) signOut(_ http.ResponseWriter, r *http.Request) error {
	return s.sessions.End(r.Context(), sessionSecret(r))
}
