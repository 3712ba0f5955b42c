package server

import (
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// secretAPI stores secrets, and gives a run those that its grant names.
type secretAPI struct {
	broker *broker.Broker
	ledger *ledger.Ledger
}

func (a *secretAPI) set(c *call, req api.SetSecretRequest) (api.Secret, error) {
	return a.broker.SetSecret(c.ctx, c.caller, req)
}

func (a *secretAPI) remove(c *call, ref api.SecretRef) (api.SecretRef, error) {
	return a.broker.RemoveSecret(c.ctx, c.caller, ref)
}

func (a *secretAPI) list(c *call) error {
	secrets, err := a.ledger.Secrets.List(c.ctx, c.viewer())
	if err != nil {
		return err
	}
	return c.reply(secrets)
}

func (a *secretAPI) get(c *call, r *run) error {
	value, err := broker.Secrets{Broker: a.broker}.Get(c.ctx, r.brokered(), c.r.PathValue("name"))
	if err != nil {
		return err
	}
	return c.reply(api.SecretValue{Value: value})
}
