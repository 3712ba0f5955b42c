package auth

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/go-jose/go-jose/v4/jwt"
)

// Holder is an identity that is remembered between calls, with what established it. With neither a key nor an issuer, that
// was the local socket.
type Holder struct {
	Identity
	// KeySHA256 is the digest of an API key, and Issuer the URL of an OIDC issuer.
	KeySHA256, Issuer string
}

// HolderOf returns the holder of a credential that Bearer has accepted as id. header is the one that Bearer was given.
func HolderOf(id Identity, header string) Holder {
	_, credential, _ := strings.Cut(header, " ")
	var claims jwt.Claims
	if token, err := jwt.ParseSigned(credential, algorithms); err == nil && token.UnsafeClaimsWithoutVerification(&claims) == nil {
		return Holder{Identity: id, Issuer: claims.Issuer}
	}
	sum := sha256.Sum256([]byte(credential))
	return Holder{Identity: id, KeySHA256: hex.EncodeToString(sum[:])}
}

// Local reports whether the kernel identified the holder.
func (h Holder) Local() bool { return h.KeySHA256 == "" && h.Issuer == "" }

// Recognize returns who a holder is under this policy. It reports false if the policy no longer has its key or its issuer.
func (p *Policy) Recognize(h Holder) (Identity, bool) {
	switch {
	case h.Local():
		return h.Identity, true
	case h.Issuer != "":
		i := p.issuers[h.Issuer]
		return h.Identity, i != nil && !h.Owner && strings.HasPrefix(h.Name, i.Prefix)
	}
	var key digest
	err := key.UnmarshalText([]byte(h.KeySHA256))
	id, known := p.keys[key]
	return id, known && err == nil
}
