package spec

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	processLimit = "RLIMIT_NPROC"
	// gVisor takes up to threadsPerProcess threads of the node for each of the workload's, and spareThreads and two for
	// each core for itself. It crashes when it cannot have one.
	threadsPerProcess = 4
	spareThreads      = 256
	// maxThreads is the greatest limit that a cgroup takes.
	maxThreads = 4 << 20
)

// gVisorPrefixes start the annotations that change runsc's flags, mounts and cgroups, or put a container in another's kernel.
var gVisorPrefixes = []string{"dev.gvisor.", "io.kubernetes.cri"}

// CheckGVisor refuses a container for which runsc could not keep a sandbox's guarantees.
func CheckGVisor(s *specs.Spec, inPod bool) error {
	if inPod {
		return api.WithHint(errors.New("--isolation gvisor cannot run a pod or a group: "+
			"its containers would not see each other's locks on the workspace"), "run a lone container, or use a grant without --isolation")
	}
	if _, found := namespace(s.Linux.Namespaces, specs.UserNamespace); found {
		return api.WithHint(errors.New("--isolation gvisor cannot run a container in a user namespace"),
			"run without --uidmap (Docker: with --userns host)")
	}
	return nil
}

// ForGVisor adapts a confined spec to runsc, on a node with that many cores.
func ForGVisor(s *specs.Spec, cores int) {
	maps.DeleteFunc(s.Annotations, func(name, _ string) bool {
		return slices.ContainsFunc(gVisorPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	for i, m := range s.Mounts {
		if destination(m) == Workspace {
			// gVisor would keep a file open after the workload has closed it, and so hold back its publish and pin its version.
			s.Mounts[i].Options = append(s.Mounts[i].Options, "disable_file_handle_sharing", "dcache=0")
		}
	}
	if !slices.ContainsFunc(s.Mounts, func(m specs.Mount) bool { return m.Destination == "/tmp" }) {
		// Unless the spec has a mount there, runsc hides an empty /tmp from capture under a tmpfs. It skips an unknown type.
		s.Mounts = append(s.Mounts, specs.Mount{Type: "rootfs", Destination: "/tmp"})
	}
	limitProcesses(s, cores)
}

// limitProcesses moves the limit on processes into gVisor, and leaves the cgroup one that has room for gVisor's own threads.
func limitProcesses(s *specs.Spec, cores int) {
	pids := s.Linux.Resources.Pids
	inner := specs.POSIXRlimit{Type: processLimit, Soft: uint64(*pids.Limit), Hard: uint64(*pids.Limit)}
	s.Process.Rlimits = slices.DeleteFunc(s.Process.Rlimits, func(asked specs.POSIXRlimit) bool {
		if asked.Type == processLimit {
			inner.Soft, inner.Hard = min(inner.Soft, asked.Soft), min(inner.Hard, asked.Hard)
		}
		return asked.Type == processLimit
	})
	s.Process.Rlimits = append(s.Process.Rlimits, inner)
	pids.Limit = new(min(threadsPerProcess*min(*pids.Limit, maxThreads)+spareThreads+2*int64(cores), maxThreads))
}
