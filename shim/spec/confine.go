package spec

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Sandbox is what the shim brings to a container.
type Sandbox struct {
	Binds  []Bind
	Limits Limits
	// Network is the path of the network namespace that the run's containers share. If it is empty the container gets a
	// new one, or with Open the client's.
	Network string
	Open    bool
}

// Confine makes a spec that has passed Check into that of a sandbox.
func Confine(s *specs.Spec, box Sandbox) error {
	dropCredentials(s)
	ConfineProcess(s.Process, Workdir(s))
	if s.Linux.Seccomp == nil {
		s.Linux.Seccomp = seccomp.DefaultProfile(s)
	}
	s.Mounts = confineMounts(s, box.Open)
	for _, b := range box.Binds {
		s.Mounts = append(s.Mounts, b.mount())
	}
	s.Linux.NetDevices = nil
	if !box.Open || box.Network != "" {
		cutNetwork(s, box.Network)
	} else if err := checkOwnNetwork(s); err != nil {
		return err
	}
	s.Linux.Resources = cmp.Or(s.Linux.Resources, &specs.LinuxResources{})
	return box.Limits.Bound(s.Linux.Resources)
}

// dropCredentials is needed because runc keeps the annotations in its state and hands them to every hook.
func dropCredentials(s *specs.Spec) {
	delete(s.Annotations, GrantAnnotation)
	delete(s.Annotations, ControlAnnotation)
}

// Workdir returns where a container's processes start when their working directory is "/", which is how clients say
// that none is set. Once the container itself has another, "/" must be somebody's choice.
func Workdir(s *specs.Spec) string {
	if cmp.Or(s.Process.Cwd, "/") == "/" {
		return Workspace
	}
	return "/"
}

// ExplicitWorkdir returns how a spec names a directory that a user chose, which may be relative to the workspace.
func ExplicitWorkdir(dir string) string {
	if !path.IsAbs(dir) {
		dir = path.Join(Workspace, dir)
	}
	if dir == "/" {
		return "/."
	}
	return dir
}

// ConfineProcess confines a process that has passed CheckProcess. workdir is Workdir of the spec that the client sent.
func ConfineProcess(p *specs.Process, workdir string) {
	p.NoNewPrivileges = true
	p.Capabilities = cmp.Or(p.Capabilities, &specs.LinuxCapabilities{})
	for _, set := range capabilitySets(p.Capabilities) {
		*set = slices.DeleteFunc(slices.Clone(*set), func(name string) bool { return name == "CAP_NET_RAW" })
	}
	if cmp.Or(p.Cwd, "/") == "/" {
		p.Cwd = workdir
	}
}

// checkOwnNetwork refuses a namespace that others use, in which the shim must neither block addresses nor listen.
func checkOwnNetwork(s *specs.Spec) error {
	switch asked, found := namespace(s.Linux.Namespaces, specs.NetworkNamespace); {
	case !found:
		return voids("sharing the node's network, even under --network open,", "--net host (ctr: --net-host; a pod: hostNetwork)")
	case strings.HasPrefix(asked.Path, "/proc/"):
		return voids("sharing another process's network, even under --network open,", "--net container:NAME (ctr: --with-ns)")
	}
	return nil
}

func cutNetwork(s *specs.Spec, shared string) {
	others := slices.DeleteFunc(s.Linux.Namespaces, func(n specs.LinuxNamespace) bool {
		return n.Type == specs.NetworkNamespace
	})
	s.Linux.Namespaces = slices.Concat(others, []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: shared}})
	// nerdctl's hook would plug in whichever networks this names.
	if _, ok := s.Annotations[networksAnnotation]; ok {
		s.Annotations[networksAnnotation] = `["none"]`
	}
	if s.Hooks != nil {
		//nolint:staticcheck // Prestart is deprecated, but runc still runs it.
		s.Hooks.Prestart = slices.DeleteFunc(s.Hooks.Prestart, isDockerNetworkHook)
	}
}
