package shim

import (
	"os/exec"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/spawn"
	"github.com/grantfs/grantfs/shim/spec"
)

// newSpawner lets a run start children, within the limits of its first container, c.
func (s *service) newSpawner(c *container, p plan) *spawn.Spawner {
	opts := spawn.Options{
		Run: c.pod.run, Node: p.node, Process: c.process, User: p.spec.Process.User, CPU: c.resources.CPU,
		Command: func(args ...string) *exec.Cmd { return s.grantfs(c.pod.options.Program, args...) },
		Cgroup: func() (root, path string, err error) {
			path, err = c.first.Load().cgroup()
			return freezerRoot(), path, err
		},
	}
	switch {
	case c.isDocker:
		opts.Refusal = api.WithHint(api.Errorf(api.CodeDenied, "a sandbox that Docker started has no image in containerd"), "start it with `grantfs run`")
	case spec.RootUID(p.spec) != 0:
		opts.Refusal = api.Errorf(api.CodeDenied, "a child would be outside this sandbox's user namespace")
	}
	return spawn.New(opts, c.pod.routes)
}
