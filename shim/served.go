package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/shim/gateway"
	"github.com/grantfs/grantfs/shim/podtls"
	"github.com/grantfs/grantfs/shim/process"
	"github.com/grantfs/grantfs/shim/spec"
)

// checkServed completes the plan of a pod that the sandbox service has made.
func (s *service) checkServed(r *taskapi.CreateTaskRequest, p *plan) (err error) {
	p.served, err = spec.ReadServed(p.spec, p.node.SessionNamespace, &p.request)
	switch {
	case err != nil || p.served == spec.Served{}:
		return err
	case s.pause == nil || !s.pause.HasNetwork():
		return errors.New("a session's pod needs a network of its own, for its control endpoint")
	}
	p.podNetwork = fmt.Sprintf("/proc/%d/ns/net", s.pause.Pid)
	if p.served.User == "" {
		return nil
	}
	return setUser(s.background, mount.FromProto(r.GetRootfs()), p.spec.Process, p.served.User)
}

// setUser looks a user up in the image.
func setUser(ctx context.Context, image []mount.Mount, p *specs.Process, user string) error {
	var refusal error
	err := mount.WithReadonlyTempMount(ctx, image, func(root string) error {
		refusal = process.WithUser(user)(ctx, nil, &containers.Container{}, &specs.Spec{Root: &specs.Root{Path: root}, Process: p, Linux: &specs.Linux{}})
		return nil // the mount would put its own words before an error
	})
	return cmp.Or(refusal, err)
}

// listenForService listens at the pod's IP address. Only under an open network is the sandbox itself behind it.
func (p plan) listenForService() (net.Listener, error) {
	network, err := os.Open(p.podNetwork)
	if err != nil {
		return nil, err
	}
	defer network.Close()
	tcp, err := gateway.ListenIn(network, ":"+podtls.Port)
	if err != nil {
		return nil, fmt.Errorf("cannot make the pod's control endpoint: %w", err)
	}
	return podtls.Listen(tcp, p.served.ControlKeys)
}
