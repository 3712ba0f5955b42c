package server

import (
	"context"
	"crypto/ed25519"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

type keyring struct {
	signer *grant.Signer
	public grant.KeySet
}

func (s *Server) loadKeys(ctx context.Context) error {
	keys, err := s.Ledger.Keys(ctx)
	if err != nil {
		return err
	}
	if len(keys) == 0 {
		return s.newKey(ctx)
	}
	public := make([]ed25519.PublicKey, len(keys))
	for i, k := range keys {
		public[i] = k.Public
	}
	s.keys.Store(&keyring{signer: grant.NewSigner(keys[0].Private), public: grant.NewKeySet(public...)})
	return nil
}

func (s *Server) newKey(ctx context.Context) error {
	s.rotating.Lock()
	defer s.rotating.Unlock()
	if err := s.Ledger.RotateKey(ctx); err != nil {
		return err
	}
	return s.loadKeys(context.WithoutCancel(ctx))
}

func (s *Server) publicKeys(c *call) error { return c.reply(s.keys.Load().public) }

func (s *Server) rotateKeys(c *call) error {
	if !c.caller.Is(auth.Admin) {
		return failf(api.CodeDenied, "%s cannot rotate keys: that takes the role admin", c.caller.Name)
	}
	if err := s.newKey(c.ctx); err != nil {
		return err
	}
	s.Log.Info("rotated the signing key", "key", s.keys.Load().signer.KeyID(), "by", c.caller.Name)
	return s.publicKeys(c)
}

func (s *Server) sign(claims *grant.Claims) (string, error) {
	token, err := s.keys.Load().signer.Sign(claims)
	if err != nil {
		return "", failf(api.CodeInvalid, "%v", err)
	}
	return token, nil
}
