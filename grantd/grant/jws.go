package grant

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

// SignAs returns payload as a compact JWS of a type, which says what it may be taken for.
func (s *Signer) SignAs(typ jose.ContentType, payload []byte) (string, error) {
	key := jose.SigningKey{Algorithm: jose.EdDSA, Key: jose.JSONWebKey{Key: s.key, KeyID: s.id}}
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithType(typ))
	if err != nil {
		return "", err
	}
	signed, err := signer.Sign(payload)
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

// checkSpelling refuses the newlines and spare bits that base64 decoders pass over, which would give one JWS many
// spellings.
func checkSpelling(compact string) error {
	for part := range strings.SplitSeq(compact, ".") {
		if _, err := base64.RawURLEncoding.Strict().DecodeString(part); err != nil || strings.ContainsAny(part, "\r\n") {
			return errors.New("it is not plain base64url")
		}
	}
	return nil
}

// Open returns the payload of a compact JWS of a type that one of the keys signed. For a grant, use Verify.
func (k KeySet) Open(typ, compact string) ([]byte, error) {
	signed, err := jose.ParseSignedCompact(compact, []jose.SignatureAlgorithm{jose.EdDSA})
	if err != nil {
		return nil, fmt.Errorf("it is not a JWS with EdDSA: %.200q", err.Error())
	}
	if err := checkSpelling(compact); err != nil {
		return nil, err
	}
	header := signed.Signatures[0].Protected
	if got, _ := header.ExtraHeaders[jose.HeaderType].(string); got != typ {
		return nil, fmt.Errorf("its type is %.50q, not %q", got, typ)
	}
	for _, key := range k.Keys {
		if key.KeyID == header.KeyID {
			return signed.Verify(key.Key)
		}
	}
	return nil, fmt.Errorf("its key, %.50q, is not among those given", header.KeyID)
}
