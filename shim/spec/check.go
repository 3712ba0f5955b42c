package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
)

// ordinaryCapabilities are those that clients give a container by default.
var ordinaryCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// ordinaryDevices are those that clients allow by default: null, zero, full, the random pair, terminals and tun, which
// is of no use without CAP_NET_ADMIN.
var ordinaryDevices = []string{
	"c 1:3", "c 1:5", "c 1:7", "c 1:8", "c 1:9", "c 5:0", "c 5:1", "c 5:2", "c 136:*", "c 10:200",
}

// Node is what Check needs to know of the machine.
type Node struct {
	// Peers are the first processes of the run's other containers, whose namespaces a container may share.
	Peers []int
	// Pause is the process of the pod's pause container, if it has one.
	Pause int
	// HostPaths may be mounted.
	HostPaths []string
	// Exists reports whether the node has a file.
	Exists func(path string) bool
}

// Check refuses a container that asks for something that would void its grant. The spec must be of a Linux process.
func Check(s *specs.Spec, node Node) error {
	return cmp.Or(
		checkSystemPaths(s),
		node.checkNamespaces(s.Linux.Namespaces),
		CheckProcess(s.Process, s.Annotations[GrantAnnotation]),
		checkDevices(s.Linux),
		checkHooks(s.Hooks),
		node.checkMounts(s),
		checkUnified(s.Linux.Resources),
	)
}

// CheckProcess refuses a process, first or later, that would void the grant or learn its token.
func CheckProcess(p *specs.Process, token string) error {
	switch added := addedCapabilities(p); {
	case len(added) > len(ordinaryCapabilities):
		return voids("having every capability", "--privileged or --cap-add ALL")
	case len(added) > 0:
		return voids("adding "+strings.Join(added, ", "), "--cap-add (a pod: capabilities.add)")
	}
	holdsToken := func(text string) bool { return token != "" && strings.Contains(text, token) }
	if slices.ContainsFunc(p.Env, holdsToken) || slices.ContainsFunc(p.Args, holdsToken) {
		return api.WithHint(errors.New("the sandbox's environment or command holds its own token"),
			"leave it out: inside a sandbox, grantfs needs none")
	}
	return nil
}

func capabilitySets(c *specs.LinuxCapabilities) []*[]string {
	if c == nil {
		return nil
	}
	return []*[]string{&c.Bounding, &c.Effective, &c.Inheritable, &c.Permitted, &c.Ambient}
}

func addedCapabilities(p *specs.Process) []string {
	var added []string
	for _, set := range capabilitySets(p.Capabilities) {
		for _, name := range *set {
			if !slices.Contains(ordinaryCapabilities, name) {
				added = append(added, name)
			}
		}
	}
	slices.Sort(added)
	return slices.Compact(added)
}

// checkSystemPaths requires that the parts of /proc through which root controls the node are masked or read-only.
func checkSystemPaths(s *specs.Spec) error {
	readonly := s.Linux.ReadonlyPaths
	switch {
	case slices.Contains(s.Linux.MaskedPaths, "/proc/kcore") &&
		slices.Contains(readonly, "/proc/sys") && slices.Contains(readonly, "/proc/sysrq-trigger"):
		return nil
	case len(addedCapabilities(s.Process)) > 0:
		return voids("a privileged container", "--privileged (a pod: privileged)")
	}
	return voids("an unmasked /proc", "--security-opt systempaths=unconfined (a pod: procMount)")
}

func (n Node) checkNamespaces(namespaces []specs.LinuxNamespace) error {
	for _, want := range []struct {
		kind     specs.LinuxNamespaceType
		flag     string
		optional bool
	}{
		{kind: specs.PIDNamespace, flag: "--pid (ctr: --with-ns; a pod: hostPID or shareProcessNamespace)"},
		{kind: specs.IPCNamespace, flag: "--ipc (ctr: --with-ns; a pod: hostIPC)"},
		{kind: specs.MountNamespace, flag: "--with-ns"},
		{kind: specs.UserNamespace, flag: "--with-ns", optional: true},
	} {
		asked, found := namespace(namespaces, want.kind)
		if !found {
			if want.optional {
				continue
			}
			return voids(fmt.Sprintf("sharing the node's %s namespace", want.kind), want.flag)
		}
		ofPeer := slices.ContainsFunc(n.Peers, func(pid int) bool { return joins(asked, pid) })
		// The pause process has the pod's network whatever the grant says, so no sandbox may get hold of it.
		ofPause := joins(asked, n.Pause) && want.kind != specs.PIDNamespace
		if asked.Path != "" && !ofPeer && !ofPause {
			return voids(fmt.Sprintf("joining the %s namespace %q", want.kind, asked.Path), want.flag)
		}
	}
	return nil
}

func checkDevices(linux *specs.Linux) error {
	if len(linux.Devices) > 0 {
		return voids(fmt.Sprintf("the device %q", linux.Devices[0].Path), "--device")
	}
	if linux.Resources == nil {
		return nil
	}
	number := func(n *int64) string {
		if n == nil || *n < 0 {
			return "*"
		}
		return fmt.Sprint(*n)
	}
	for _, rule := range linux.Resources.Devices {
		device := fmt.Sprintf("%s %s:%s", cmp.Or(rule.Type, "a"), number(rule.Major), number(rule.Minor))
		// A rule for mknod alone opens nothing.
		if rule.Allow && rule.Access != "m" && !slices.Contains(ordinaryDevices, device) {
			return voids(fmt.Sprintf("access to the devices %q", device), "--device or --device-cgroup-rule")
		}
	}
	return nil
}

// isDockerNetworkHook recognises the hook with which Docker, before 28, connects a container to its networks.
func isDockerNetworkHook(hook specs.Hook) bool {
	return len(hook.Args) > 0 && hook.Args[0] == "libnetwork-setkey" && endsIn(hook.Path, "proc/*/exe")
}

// checkHooks refuses programs that could add devices, mounts or a network that the spec does not show. The hooks of
// nerdctl and Docker are let through, since Confine takes the network from them.
func checkHooks(h *specs.Hooks) error {
	if h == nil {
		return nil
	}
	others := slices.DeleteFunc(slices.Clone(h.CreateRuntime), func(hook specs.Hook) bool {
		i := slices.Index(hook.Args, "oci-hook")
		return i > 0 && hook.Args[i-1] == "internal"
	})
	//nolint:staticcheck // Prestart is deprecated, but runc still runs it.
	others = append(others, slices.DeleteFunc(slices.Clone(h.Prestart), isDockerNetworkHook)...)
	if all := slices.Concat(others, h.CreateContainer, h.StartContainer, h.Poststart); len(all) > 0 {
		return voids(fmt.Sprintf("the OCI hook %q", all[0].Path), "--gpus, or whatever else adds it")
	}
	return nil
}
