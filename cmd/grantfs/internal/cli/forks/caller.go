package forks

import (
	"context"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// call makes one call about forks: as the job's own run, or inside a sandbox as the sandbox's. It passes the reply to use.
func call[T any](job *app.Job, scope grant.Scope, request func(context.Context, *api.RunClient) (T, error), use func(T) error) error {
	if app.InSandbox() && job.Flags.Check(job.Cmd) != nil {
		return job.App.CallSelf(nil, func(self *api.RunClient, _ string) error {
			reply, err := request(job.Cmd.Context(), self)
			if err != nil {
				return err
			}
			return use(reply)
		})
	}
	return job.Do(scope, func(ctx context.Context, s *transfer.Session) error {
		reply, err := transfer.Call(ctx, s, request)
		if err != nil {
			return err
		}
		return use(reply)
	})
}
