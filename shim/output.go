package shim

import (
	"context"
	"io"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/tee"
)

// createKeepingOutput has runc's service create a container whose output also goes to its run, unless capture is off.
func (s *service) createKeepingOutput(ctx context.Context, c *container, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	if !c.pod.run.Claims().Capture {
		return s.runc.Create(ctx, r)
	}
	output, err := tee.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	created, err := s.runc.Create(ctx, r)
	if err != nil {
		output.Close()
		return nil, err
	}
	c.output = output
	output.Start(func(stream api.Stream) io.WriteCloser { return c.pod.run.Output(c.name, stream) })
	return created, nil
}
