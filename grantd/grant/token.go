package grant

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// TokenType is the typ header of a grant. It keeps anything else that the same key signs from passing as one.
const TokenType = "grantfs-grant+jwt"

// clockSkew is how far a verifier's clock may be behind the issuer's. Expiry gets no such slack.
const clockSkew = time.Minute

// Why a token is refused.
var (
	ErrMalformed  = errors.New("the token is not a grant")
	ErrUnknownKey = errors.New("the grant was signed with an unknown key")
	ErrSignature  = errors.New("the grant's signature does not match")
	ErrAudience   = errors.New("the grant is for another agent")
	ErrNotYet     = errors.New("the grant is not valid yet")
	ErrExpired    = errors.New("the grant has expired")
)

// KeySet holds the public keys with which grants verify. As JSON it is a JWKS.
type KeySet struct {
	Keys []jose.JSONWebKey `json:"keys"`
}

// NewKeySet returns the set of the given keys, each under its KeyID.
func NewKeySet(keys ...ed25519.PublicKey) KeySet {
	set := KeySet{Keys: make([]jose.JSONWebKey, len(keys))}
	for i, key := range keys {
		set.Keys[i] = jose.JSONWebKey{Key: key, KeyID: KeyID(key), Algorithm: string(jose.EdDSA), Use: "sig"}
	}
	return set
}

// KeyID names a key by its RFC 7638 thumbprint.
func KeyID(key ed25519.PublicKey) string {
	sum, _ := (&jose.JSONWebKey{Key: key}).Thumbprint(crypto.SHA256) // fails only for other types of key
	return base64.RawURLEncoding.EncodeToString(sum)
}

// Signer turns claims into tokens.
type Signer struct {
	key ed25519.PrivateKey
	id  string
}

// NewSigner returns a Signer that signs with key.
func NewSigner(key ed25519.PrivateKey) *Signer {
	return &Signer{key, KeyID(key.Public().(ed25519.PublicKey))}
}

// KeyID returns the kid of the tokens that s signs.
func (s *Signer) KeyID() string { return s.id }

// Sign returns c as a compact JWS. It refuses claims that Verify would refuse whatever the time and agent.
func (s *Signer) Sign(c *Claims) (string, error) {
	if err := c.validate(); err != nil {
		return "", err
	}
	payload, err := json.Marshal(c)
	if err != nil {
		return "", err
	}
	token, err := s.SignAs(TokenType, payload)
	if len(token) > MaxTokenSize {
		return "", fmt.Errorf("the token would take %d bytes, and the limit is %d: use fewer or shorter patterns", len(token), MaxTokenSize)
	}
	return token, err
}

// Verify returns the claims of a token that one of keys signed, that is for agent and that is valid at now.
// It cannot know of revocation: only grantd does.
func Verify(token string, keys KeySet, agent string, now time.Time) (*Claims, error) {
	c, err := Authenticate(token, keys)
	if err != nil {
		return nil, err
	}
	if err := c.CheckAgent(agent); err != nil {
		return nil, err
	}
	if err := c.ValidAt(now); err != nil {
		return nil, err
	}
	return c, nil
}

// Authenticate returns the claims of a token that one of keys signed, whoever it is for and whenever it was valid.
// To decide whether to honour a token, use Verify.
func Authenticate(token string, keys KeySet) (*Claims, error) {
	signed, err := parseJWS(token)
	if err != nil {
		return nil, err
	}
	id := signed.Signatures[0].Protected.KeyID
	for _, key := range keys.Keys {
		if key.KeyID == id {
			payload, err := signed.Verify(key.Key)
			if err != nil {
				return nil, fmt.Errorf("%w: it was forged, or changed after it was signed", ErrSignature)
			}
			return parseClaims(payload)
		}
	}
	return nil, fmt.Errorf("%w, %.50q: it may come from another grantd", ErrUnknownKey, id)
}

// Parse returns a token's claims with no check of signature, audience or time.
func Parse(token string) (*Claims, error) {
	signed, err := parseJWS(token)
	if err != nil {
		return nil, err
	}
	return parseClaims(signed.UnsafePayloadWithoutVerification())
}

// CheckAgent returns an error that wraps ErrAudience if the grant is not for agent.
func (c *Claims) CheckAgent(agent string) error {
	if c.Agent != agent {
		return fmt.Errorf("%w: grant %s is for %q, not %q", ErrAudience, c.ShortID(), c.Agent, agent)
	}
	return nil
}

// ValidAt returns an error that wraps ErrNotYet or ErrExpired if now is outside the grant's lifetime.
func (c *Claims) ValidAt(now time.Time) error {
	if start := time.Unix(c.NotBefore, 0); now.Add(clockSkew).Before(start) {
		return fmt.Errorf("%w: grant %s starts at %s; check this machine's clock", ErrNotYet, c.ShortID(), formatTime(start))
	}
	if !now.Before(c.Expiry()) {
		return fmt.Errorf("%w: grant %s ran out at %s", ErrExpired, c.ShortID(), formatTime(c.Expiry()))
	}
	return nil
}

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func parseJWS(token string) (*jose.JSONWebSignature, error) {
	if len(token) > MaxTokenSize {
		return nil, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrMalformed, len(token), MaxTokenSize)
	}
	if strings.Count(token, ".") != 2 {
		return nil, fmt.Errorf("%w: a grant is three parts joined by dots", ErrMalformed)
	}
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.EdDSA})
	if e, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return nil, fmt.Errorf("%w: its algorithm is %.20q, and only EdDSA is accepted", ErrMalformed, e.Got)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %.200q", ErrMalformed, err.Error())
	}
	if err := checkSpelling(token); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	header := signed.Signatures[0].Protected
	if typ, _ := header.ExtraHeaders[jose.HeaderType].(string); typ != TokenType {
		return nil, fmt.Errorf("%w: its type is %.50q, not %q", ErrMalformed, typ, TokenType)
	}
	if header.KeyID == "" {
		return nil, fmt.Errorf("%w: it names no key", ErrMalformed)
	}
	return signed, nil
}

func parseClaims(payload []byte) (*Claims, error) {
	c := new(Claims)
	decoder := json.NewDecoder(bytes.NewReader(payload))
	// A claim that this version does not know may be a restriction that it would fail to enforce.
	decoder.DisallowUnknownFields()
	err := decoder.Decode(c)
	// An unknown claim does not stop the decoder, and a later version is the better explanation of it.
	if err == nil || c.Version > Version {
		err = c.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return c, nil
}
