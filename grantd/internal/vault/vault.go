// Package vault encrypts values for the ledger, with a key that the ledger never holds.
package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	keySize = 32
	// Prefix is the version of a sealed value: AES-256-GCM after a random nonce, in base64.
	Prefix = "v1:"
)

// Why a value does not open. Each completes a sentence that starts with the value's name.
var (
	ErrFormat = errors.New("is in a format that this grantd does not know")
	ErrKey    = errors.New("has another key, or was altered in the ledger")
)

// Vault is safe for concurrent use.
type Vault struct {
	aead cipher.AEAD
	// Digest tells keys apart without revealing them.
	Digest string
}

// New returns the vault of a key.
func New(key [keySize]byte) *Vault {
	block, _ := aes.NewCipher(key[:])              // fails only for another size of key
	aead, _ := cipher.NewGCMWithRandomNonce(block) // fails only for another cipher
	return &Vault{aead, fmt.Sprintf("%x", sha256.Sum256(key[:]))}
}

// Load returns the vault of the key in a file. With create, it makes the file if there is none.
func Load(file string, create bool) (*Vault, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) && create {
		text, err = makeKey(file)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the key for secrets: %w", err)
	}
	key, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(key) != keySize {
		return nil, api.WithHint(fmt.Errorf("the key for secrets in %s is not %d hex digits", file, 2*keySize),
			fmt.Sprintf("`openssl rand -hex %d` makes one", keySize))
	}
	return New([keySize]byte(key)), nil
}

// makeKey syncs the key and its directory before anything is sealed with it.
func makeKey(file string) ([]byte, error) {
	key := make([]byte, keySize)
	rand.Read(key)
	text := fmt.Appendf(nil, "%x\n", key)
	if err := renameio.WriteFile(file, text, 0o600); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return nil, err
	}
	return text, errors.Join(dir.Sync(), dir.Close())
}

// Seal encrypts a value. It opens only with the same binding, which says what the value is for.
func (v *Vault) Seal(value, binding []byte) string {
	return Prefix + base64.StdEncoding.EncodeToString(v.aead.Seal(nil, nil, value, binding))
}

// Open decrypts what Seal returned, or fails with ErrFormat or ErrKey.
func (v *Vault) Open(sealed string, binding []byte) ([]byte, error) {
	text, known := strings.CutPrefix(sealed, Prefix)
	if !known {
		return nil, ErrFormat
	}
	value, err := base64.StdEncoding.DecodeString(text)
	if err == nil {
		value, err = v.aead.Open(nil, nil, value, binding)
	}
	if err != nil {
		return nil, ErrKey
	}
	return value, nil
}
