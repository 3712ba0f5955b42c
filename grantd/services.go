package grantd

import (
	"github.com/grantfs/grantfs/grantd/internal/broker"
	"github.com/grantfs/grantfs/grantd/internal/gate"
)

// services returns what sandboxes can reach through their gateways.
func (d *Daemon) services(b *broker.Broker, g *gate.Gate) (map[string]broker.Service, error) {
	services := map[string]broker.Service{"secrets": broker.Secrets{Broker: b}}
	return services, nil
}
