package server

import (
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// signingKeys signs grants and receipts with the keys in the ledger.
type signingKeys struct {
	ledger  *ledger.Ledger
	log     *slog.Logger
	current atomic.Pointer[keyring]
}

type keyring struct {
	signer *grant.Signer
	public grant.KeySet
	count  int
	// signed has the grant's id for each token whose signature has been checked against public.
	signed *lru.Cache[string, string]
}

// keyring returns the keys as the ledger has them now, since another replica may have rotated them.
func (k *signingKeys) load(ctx context.Context) (*keyring, error) {
	count, err := k.ledger.Keys.Count(ctx)
	if err != nil {
		return nil, err
	}
	if ring := k.current.Load(); ring != nil && ring.count == count {
		return ring, nil
	}
	keys, err := k.ledger.Keys.List(ctx)
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		return nil, errors.New("the ledger has lost its signing keys")
	}
	public := make([]ed25519.PublicKey, len(keys))
	for i, key := range keys {
		public[i] = key.Public
	}
	ring := &keyring{signer: grant.NewSigner(keys[0].Private), public: grant.NewKeySet(public...), count: len(keys)}
	ring.signed, _ = lru.New[string, string](tokenCacheSize) // fails only for a size below 1
	k.current.Store(ring)
	return ring, nil
}

func (k *signingKeys) show(c *call) error {
	ring, err := k.load(c.ctx)
	if err != nil {
		return err
	}
	return c.reply(ring.public)
}

func (k *signingKeys) rotate(c *call) error {
	if !c.caller.Is(auth.Admin) {
		return api.Errorf(api.CodeDenied, "%s cannot rotate keys: that takes the role admin", c.caller.Name)
	}
	if err := k.ledger.Keys.Rotate(c.ctx); err != nil {
		return err
	}
	ring, err := k.load(context.WithoutCancel(c.ctx))
	if err != nil {
		return err
	}
	k.log.Info("rotated the signing key", "key", ring.signer.KeyID(), "by", c.caller.Name)
	return c.reply(ring.public)
}

func (k *signingKeys) sign(ctx context.Context, claims *grant.Claims) (string, error) {
	ring, err := k.load(ctx)
	if err != nil {
		return "", err
	}
	token, err := ring.signer.Sign(claims)
	if err != nil {
		return "", api.Errorf(api.CodeInvalid, "%v", err)
	}
	return token, nil
}
