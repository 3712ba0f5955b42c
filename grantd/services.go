package grantd

import (
	"github.com/grantfs/grantfs/grantd/internal/broker"
)

// services returns what sandboxes can reach through their gateways.
func (d *Daemon) services(b *broker.Broker) (map[string]broker.Service, error) {
	services := map[string]broker.Service{}
	return services, nil
}
