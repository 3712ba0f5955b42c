package server

import (
	"context"
	"crypto/ed25519"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

type keyring struct {
	signer *grant.Signer
	public grant.KeySet
	count  int
	// signed has the grant's id for each token whose signature has been checked against public.
	signed *lru.Cache[string, string]
}

// keyring returns the keys as the ledger has them now, since another replica may have rotated them.
func (s *Server) keyring(ctx context.Context) (*keyring, error) {
	count, err := s.Ledger.KeyCount(ctx)
	if err != nil {
		return nil, err
	}
	if ring := s.keys.Load(); ring != nil && ring.count == count {
		return ring, nil
	}
	keys, err := s.Ledger.Keys(ctx)
	if err != nil {
		return nil, err
	}
	if len(keys) == 0 {
		return nil, errors.New("the ledger has lost its signing keys")
	}
	public := make([]ed25519.PublicKey, len(keys))
	for i, k := range keys {
		public[i] = k.Public
	}
	ring := &keyring{signer: grant.NewSigner(keys[0].Private), public: grant.NewKeySet(public...), count: len(keys)}
	ring.signed, _ = lru.New[string, string](rememberedTokens) // fails only for a size below 1
	s.keys.Store(ring)
	return ring, nil
}

func (s *Server) publicKeys(c *call) error {
	ring, err := s.keyring(c.ctx)
	if err != nil {
		return err
	}
	return c.reply(ring.public)
}

func (s *Server) rotateKeys(c *call) error {
	if !c.caller.Is(auth.Admin) {
		return api.Errorf(api.CodeDenied, "%s cannot rotate keys: that takes the role admin", c.caller.Name)
	}
	if err := s.Ledger.RotateKey(c.ctx); err != nil {
		return err
	}
	ring, err := s.keyring(context.WithoutCancel(c.ctx))
	if err != nil {
		return err
	}
	s.Log.Info("rotated the signing key", "key", ring.signer.KeyID(), "by", c.caller.Name)
	return c.reply(ring.public)
}

func (s *Server) sign(ctx context.Context, claims *grant.Claims) (string, error) {
	ring, err := s.keyring(ctx)
	if err != nil {
		return "", err
	}
	token, err := ring.signer.Sign(claims)
	if err != nil {
		return "", api.Errorf(api.CodeInvalid, "%v", err)
	}
	return token, nil
}
