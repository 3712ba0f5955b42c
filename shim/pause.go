package shim

// A Kubernetes pod's first container is containerd's pause container. It is not asked for a grant, because the kubelet
// puts a refusal in the pod's status only if it is that of one of the pod's own containers. The first of those starts the
// run, and the pause container keeps it going while none is alive: after an init container, or before a restart.

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/spec"
)

var errPause = api.WithHint(errors.New("a pod's pause container is no sandbox"), "name one of the pod's own containers")

// createPause has runc create a pause container. The caller holds s.creating.
func (s *service) createPause(ctx context.Context, r *taskapi.CreateTaskRequest, asked *specs.Spec) (*taskapi.CreateTaskResponse, error) {
	spec.ConfinePause(asked)
	text, err := json.Marshal(asked)
	if err == nil {
		err = os.WriteFile(filepath.Join(r.GetBundle(), specFile), text, 0o600)
	}
	if err != nil {
		return nil, err
	}
	c := newContainer(r)
	defer close(c.created)
	s.track(c)
	created, err := s.runc.Create(ctx, r)
	if err != nil {
		s.forget(c)
		return nil, err
	}
	c.setFirst(int(created.GetPid()))
	s.pause = &pause{c, spec.Pause{Pid: c.pid(), Namespaces: asked.Linux.Namespaces}}
	return created, nil
}

// pause is a live pause container.
type pause struct {
	*container
	spec.Pause
}

// endPause allows the run to end with its last container, and waits for that if there is none.
func (s *service) endPause() {
	s.creating.Lock()
	p := s.pod
	s.pause = nil
	s.creating.Unlock()
	if p != nil {
		p.release()
	}
}
