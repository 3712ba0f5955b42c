package e2b

import (
	"encoding/hex"
	"strings"
)

// Most releases of the SDKs refuse an API key that is not this prefix and lower-case hexadecimal digits.
const keyPrefix = "e2b_"

// APIKey returns a credential in the form that the SDKs accept.
func APIKey(credential string) string { return keyPrefix + hex.EncodeToString([]byte(credential)) }

// credentialOf undoes APIKey. A key in any other form is the credential itself.
func credentialOf(key string) string {
	digits, ok := strings.CutPrefix(key, keyPrefix)
	credential, err := hex.DecodeString(digits)
	if !ok || err != nil || strings.ContainsFunc(string(credential), func(r rune) bool { return r <= ' ' || r > '~' }) {
		return key
	}
	return string(credential)
}
