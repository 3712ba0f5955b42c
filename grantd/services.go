package grantd

import (
	"context"

	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/broker/models"
	"github.com/grantfs/grantfs/grantd/internal/broker/source"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
)

// services returns what sandboxes can reach through their gateways.
func (d *Daemon) services(b *broker.Broker, r *records.Records) (map[string]broker.Service, error) {
	calls, err := models.New(b, r, d.config.Models)
	if err != nil {
		return nil, err
	}
	d.onClose(func() error { return calls.Flush(context.Background()) })
	repos, err := source.New(b, d.config.Source)
	if err != nil {
		return nil, err
	}
	services := map[string]broker.Service{"secrets": broker.Secrets{Broker: b}, "models": calls, "source": repos}
	return services, nil
}
