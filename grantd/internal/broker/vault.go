package broker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/vault"
)

// OpenVault refuses a key that does not open the ledger's secrets, so that they never come to have two. With create, it
// makes the file if there is none and the ledger has no secrets.
func OpenVault(ctx context.Context, l *ledger.Ledger, keyFile string, create bool) (*vault.Vault, error) {
	sample, err := l.Secrets.Any(ctx)
	if err != nil && !errors.Is(err, ledger.ErrNotFound) {
		return nil, err
	}
	const restore = "name the key that the ledger's secrets were set with as secrets_key_file"
	v, err := vault.Load(keyFile, create && sample == nil)
	if errors.Is(err, fs.ErrNotExist) && sample != nil {
		return nil, &api.Error{Message: err.Error(), Hint: restore} // not wrapped: a caller's hint for a missing file would not fit
	} else if err != nil {
		return nil, err
	}
	if sample != nil {
		if _, err := openSecret(v, sample); err != nil {
			return nil, api.WithHint(fmt.Errorf("cannot use the key in %s: %w", keyFile, err), restore)
		}
	}
	err = l.Secrets.AgreeOnKey(ctx, v.Digest)
	if errors.Is(err, ledger.ErrCondition) {
		err = api.WithHint(fmt.Errorf("cannot use the key in %s: the ledger's first replica had another", keyFile),
			"give every replica the same secrets_key_file")
	}
	return v, err
}

// binding is authenticated with a value, so that whoever can only edit the ledger cannot give the value another owner,
// projection or upstream.
func binding(s api.Secret) []byte {
	return fmt.Appendf(nil, "%q %t", []string{string(s.Owner.Kind), s.Owner.Name, s.Name, string(s.As), s.Variable, s.Upstream, s.Header}, s.Vetted)
}

func sealSecret(v *vault.Vault, s api.Secret, value []byte) ledger.Secret {
	return ledger.Secret{Secret: s, Sealed: v.Seal(value, binding(s))}
}

func openSecret(v *vault.Vault, s *ledger.Secret) ([]byte, error) {
	value, err := v.Open(s.Sealed, binding(s.Secret))
	if err != nil {
		return nil, fmt.Errorf("the secret %s of %s %w", s.Name, s.Owner, err)
	}
	return value, nil
}

// Credential returns the value of a secret that its owner set for grantd's own use. If there is none, the error has
// api.CodeNotFound.
func (b *Broker) Credential(ctx context.Context, owner api.Owner, name string) (string, error) {
	s, err := b.Ledger.Secrets.Get(ctx, api.SecretRef{Owner: owner, Name: name})
	if errors.Is(err, ledger.ErrNotFound) || err == nil && s.As != api.Internal {
		flag := "--" + owner.String()
		return "", api.WithHint(api.Errorf(api.CodeNotFound, "grantd has no internal secret %s of %s", name, owner),
			fmt.Sprintf("set it with: grantfs secret set %s %s --internal", name, flag))
	}
	if err != nil {
		return "", err
	}
	value, err := openSecret(b.vault, s)
	return string(value), err
}
