package server

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

const (
	// credentialType keeps a credential from being taken for a grant or a receipt. It has the format's version.
	credentialType = "grantfs-credential-1+jwt"
	// maxCredentialTTL bounds how long a credential outlasts a change to its holder's groups or key.
	maxCredentialTTL = 24 * time.Hour
)

// credential lets the sandbox service make calls about sessions in a caller's name. It holds who the caller is, and the
// policy in force says what they may do.
type credential struct {
	Name    string   `json:"sub"`
	Groups  []string `json:"groups,omitempty"`
	Owner   bool     `json:"owner,omitempty"`
	Expires int64    `json:"exp"`
	// Session, if set, is the only one that the credential is for.
	Session string `json:"session,omitempty"`
}

// credentials signs and checks them.
type credentials struct {
	keys   *signingKeys
	policy func() *auth.Policy
}

func (cs *credentials) issue(c *call, req api.CredentialRequest) (api.Credential, error) {
	ttl := time.Duration(req.TTL)
	if ttl < time.Second || ttl > maxCredentialTTL {
		return api.Credential{}, api.Errorf(api.CodeInvalid, "a credential lasts from a second to %v hours", maxCredentialTTL.Hours())
	}
	expires := time.Now().Add(ttl).Truncate(time.Second)
	signed, err := cs.sign(c.ctx, c.caller.Identity, "", expires)
	return api.Credential{Credential: signed, Expires: expires.UTC()}, err
}

func (cs *credentials) sign(ctx context.Context, id auth.Identity, session string, expires time.Time) (string, error) {
	ring, err := cs.keys.load(ctx)
	if err != nil {
		return "", err
	}
	payload, err := json.Marshal(credential{id.Name, id.Groups, id.Owner, expires.Unix(), session})
	if err != nil {
		return "", err
	}
	return ring.signer.SignAs(credentialType, payload)
}

// sessionHandler answers a call about sessions. If only is set, the caller may act on that session alone.
type sessionHandler func(c *call, only string) error

// presented identifies a caller by the Authorization header alone. The service passes other people's calls on, so who is
// at the other end of the socket must not count.
func (cs *credentials) presented(next sessionHandler) handler {
	return func(c *call) error {
		ring, err := cs.keys.load(c.ctx)
		if err != nil {
			return err
		}
		policy, header := cs.policy(), c.r.Header.Get("Authorization")
		var cred credential
		var id auth.Identity
		payload, err := ring.public.Open(credentialType, strings.TrimPrefix(header, "Bearer "))
		if err != nil {
			id, err = policy.Bearer(c.ctx, header)
		} else {
			err = json.Unmarshal(payload, &cred)
			id = auth.Identity{Name: cred.Name, Groups: cred.Groups, Owner: cred.Owner}
		}
		if err == nil && cred.Name != "" && time.Now().Unix() >= cred.Expires {
			err = api.WithHint(api.Errorf(api.CodeDenied, "the credential has expired"), "`grantfs env` prints a new one")
		}
		if api.CodeOf(err) == api.CodeDenied {
			c.w.Header().Set("WWW-Authenticate", "Bearer")
			return &statusError{http.StatusUnauthorized, &api.Error{Code: api.CodeUnknownCaller, Message: api.Flatten(err).Message,
				Hint: "`grantfs env` prints a credential; an API key of grantd's policy or an OIDC token will do too"}}
		}
		if err != nil {
			return err
		}
		c.identifyAs(policy.Caller(id))
		return next(c, cred.Session)
	}
}
