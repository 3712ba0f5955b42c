package spec

import (
	"fmt"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Pause is the container with which containerd holds a Kubernetes pod's namespaces. It runs the node's own pause image,
// and is no sandbox.
type Pause struct {
	Pid        int
	Namespaces []specs.LinuxNamespace
}

// IsPause reports whether the container id is a pod's pause container.
func IsPause(s *specs.Spec, id string) bool {
	return s.Annotations[containerTypeAnnotation] == "sandbox" && s.Annotations[podIDAnnotation] == id
}

// ConfinePause removes the privileges that a pause container does not need.
func ConfinePause(s *specs.Spec) {
	dropCredentials(s)
	s.Process.Capabilities, s.Process.NoNewPrivileges = &specs.LinuxCapabilities{}, true
}

// HasNetwork reports whether the pod has a network namespace other than the node's.
func (p Pause) HasNetwork() bool {
	_, found := namespace(p.Namespaces, specs.NetworkNamespace)
	return found
}

// Resolve spells out what a container would get by joining the pause container's namespaces. One that the pod shares
// with the node is left out, and the pod's network gets its own name.
func (p Pause) Resolve(s *specs.Spec) {
	var resolved []specs.LinuxNamespace
	for _, n := range s.Linux.Namespaces {
		if joins(n, p.Pid) {
			own, found := namespace(p.Namespaces, n.Type)
			if !found {
				continue
			}
			if n.Type == specs.NetworkNamespace {
				n = own
			}
		}
		resolved = append(resolved, n)
	}
	s.Linux.Namespaces = resolved
}

// joins reports whether n is the namespace of a process.
func joins(n specs.LinuxNamespace, pid int) bool {
	file := string(n.Type)
	if n.Type == specs.NetworkNamespace {
		file = "net"
	}
	return n.Path == fmt.Sprintf("/proc/%d/ns/%s", pid, file)
}

func namespace(list []specs.LinuxNamespace, kind specs.LinuxNamespaceType) (specs.LinuxNamespace, bool) {
	if i := slices.IndexFunc(list, func(n specs.LinuxNamespace) bool { return n.Type == kind }); i >= 0 {
		return list[i], true
	}
	return specs.LinuxNamespace{}, false
}
