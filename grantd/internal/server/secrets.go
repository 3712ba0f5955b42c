package server

import (
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/broker"
)

func (s *Server) setSecret(c *call, req api.SetSecretRequest) (api.Secret, error) {
	return s.Broker.SetSecret(c.ctx, c.caller, req)
}

func (s *Server) removeSecret(c *call, ref api.SecretRef) (api.SecretRef, error) {
	return s.Broker.RemoveSecret(c.ctx, c.caller, ref)
}

func (s *Server) listSecrets(c *call) error {
	secrets, err := s.Ledger.Secrets(c.ctx, c.viewer())
	if err != nil {
		return err
	}
	return c.reply(secrets)
}

func (s *Server) secret(c *call, r *run) error {
	value, err := broker.Secrets{Broker: s.Broker}.Get(c.ctx, r.brokered(), c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return c.reply(api.SecretValue{Value: value})
}
