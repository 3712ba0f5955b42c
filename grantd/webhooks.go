package grantd

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/server"
	"github.com/grantfs/grantfs/grantd/internal/webhook"
)

// startWebhooks comes before anything that gives notices, so that a new webhook misses none.
func (d *Daemon) startWebhooks(ctx context.Context, s *server.Server) error {
	options := webhook.Options{
		Ledger: s.Ledger, Log: d.log, Describe: s.DescribeUpdate,
		Secret: func(ctx context.Context, name string) (string, error) {
			return s.Broker.Credential(ctx, api.Owner{Kind: api.OwnerPlatform}, name)
		},
	}
	for _, hook := range d.config.Webhooks {
		w, err := webhook.New(ctx, hook, options)
		if err != nil {
			return err
		}
		d.background(w.Run)
	}
	return nil
}
