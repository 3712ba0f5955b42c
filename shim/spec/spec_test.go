package spec

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
	"pgregory.net/rapid"

	"github.com/grantfs/grantfs/grantd/grant"
)

const token = "header.payload.signature"

// ordinary returns the spec that containerd's clients start from.
func ordinary(t *testing.T, opts ...oci.SpecOpts) *specs.Spec {
	t.Helper()
	base := []oci.SpecOpts{
		oci.WithDefaultUnixDevices, oci.WithProcessArgs("true"),
		oci.WithAnnotations(map[string]string{GrantAnnotation: token, AgentAnnotation: "builder"}),
	}
	s, err := oci.GenerateSpec(namespaces.WithNamespace(t.Context(), "test"), nil, &containers.Container{ID: "c"},
		append(base, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func mounting(kind, source, at string, options ...string) oci.SpecOpts {
	return oci.WithMounts([]specs.Mount{{Type: kind, Source: source, Destination: at, Options: options}})
}

func annotated(name, value string) oci.SpecOpts {
	return oci.WithAnnotations(map[string]string{name: value})
}

func joining(kind specs.LinuxNamespaceType, path string) oci.SpecOpts {
	return oci.WithLinuxNamespace(specs.LinuxNamespace{Type: kind, Path: path})
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

var testNode = Node{
	Peers: []int{42}, HostPaths: []string{"/data/models"},
	Exists: func(path string) bool { return path == "/kubelet/pods/u1/volumes/kubernetes.io~configmap/settings" },
}

// inPod mounts source into a container of the pod u1.
func inPod(source, at string) []oci.SpecOpts {
	return []oci.SpecOpts{annotated(podIDAnnotation, "p"), annotated(podUIDAnnotation, "u1"), mounting("bind", source, at, "rbind")}
}

func TestCheck(t *testing.T) {
	type opts = []oci.SpecOpts
	for name, c := range map[string]struct {
		opts opts
		want string
	}{
		"default":          {},
		"no capabilities":  {opts: opts{oci.WithCapabilities(nil)}},
		"node's network":   {opts: opts{oci.WithHostNamespace(specs.NetworkNamespace), oci.WithHostHostsFile, oci.WithHostResolvconf}},
		"peer's processes": {opts: opts{joining(specs.PIDNamespace, "/proc/42/ns/pid")}},
		"tmpfs":            {opts: opts{mounting("tmpfs", "tmpfs", "/workspace2")}},
		"init program":     {opts: opts{mounting("bind", "/usr/bin/tini", "/sbin/tini", "ro"), oci.WithProcessArgs("/sbin/tini", "--", "sh")}},
		"image's volume":   {opts: opts{mounting("none", "/v/abc/_data", "/workspace", "rbind"), annotated(volumesAnnotation, `["abc"]`)}},
		"pod's memory":     {opts: opts{mounting("bind", "/cri/sandboxes/p/shm", "/dev/shm"), annotated(podIDAnnotation, "p")}},
		"allowed path":     {opts: opts{mounting("bind", "/data/models/", "/m", "rbind")}},
		"emptyDir":         {opts: inPod("/kubelet/pods/u1/volumes/kubernetes.io~empty-dir/tmp", "/v")},
		"ConfigMap":        {opts: inPod("/kubelet/pods/u1/volumes/kubernetes.io~configmap/settings", "/v")},
		"part of one":      {opts: inPod("/kubelet/pods/u1/volume-subpaths/settings/main/0", "/v")},
		"downward API":     {opts: inPod("/kubelet/pods/u1/volumes/kubernetes.io~downward-api/me", "/v")},
		"termination log":  {opts: inPod("/kubelet/pods/u1/containers/main/0a1b", "/dev/termination-log")},

		"below allowed":     {opts{mounting("bind", "/data/models/a", "/m")}, "host_paths"},
		"beside allowed":    {opts{mounting("bind", "/data/models2", "/m")}, "host_paths"},
		"as a name file":    {opts{mounting("bind", "/srv/key", "/etc/hosts")}, "host_paths"},
		"Secret volume":     {inPod("/kubelet/pods/u1/volumes/kubernetes.io~secret/key", "/v"), "without -v"},
		"part of another":   {inPod("/kubelet/pods/u1/volume-subpaths/key/main/0", "/v"), "without -v"},
		"another pod's":     {inPod("/kubelet/pods/u2/volumes/kubernetes.io~empty-dir/tmp", "/v"), "without -v"},
		"all its volumes":   {inPod("/kubelet/pods/u1/volumes/kubernetes.io~empty-dir/..", "/v"), "without -v"},
		"volume as init":    {opts{annotated(podIDAnnotation, "p"), mounting("bind", "/x", "/sbin/x", "ro"), oci.WithProcessArgs("/sbin/x", "--")}, "host_paths"},
		"hiding volume":     {inPod("/kubelet/pods/u1/volumes/kubernetes.io~empty-dir/tmp", "/workspace/v"), "hide the workspace"},
		"privileged":        {opts{oci.WithAllKnownCapabilities, oci.WithMaskedPaths(nil)}, "without --privileged"},
		"all capabilities":  {opts{oci.WithAllKnownCapabilities}, "--cap-add ALL"},
		"one capability":    {opts{oci.WithAddedCapabilities([]string{"CAP_SYS_ADMIN"})}, "adding CAP_SYS_ADMIN"},
		"ambient one":       {opts{oci.WithAmbientCapabilities([]string{"CAP_BPF"})}, "adding CAP_BPF"},
		"writable /proc":    {opts{oci.WithReadonlyPaths(nil)}, "systempaths"},
		"node's processes":  {opts{oci.WithHostNamespace(specs.PIDNamespace)}, "--pid"},
		"node's IPC":        {opts{oci.WithHostNamespace(specs.IPCNamespace)}, "--ipc"},
		"node's mounts":     {opts{oci.WithHostNamespace(specs.MountNamespace)}, "mount namespace"},
		"stranger's IPC":    {opts{joining(specs.IPCNamespace, "/proc/7/ns/ipc")}, "--ipc"},
		"stranger's users":  {opts{joining(specs.UserNamespace, "/proc/7/ns/user")}, "user namespace"},
		"device":            {opts{oci.WithLinuxDevice("/dev/null", "rw")}, "--device"},
		"all devices":       {opts{oci.WithAllDevicesAllowed}, `"a *:*"`},
		"bind by type":      {opts{mounting("bind", "/srv", "/srv", "ro")}, "without -v"},
		"bind by option":    {opts{mounting("tmpfs", "/srv", "/srv", "rbind")}, "without -v"},
		"named volume":      {opts{mounting("none", "/v/mine/_data", "/d", "rbind"), annotated(volumesAnnotation, `["abc"]`)}, "without -v"},
		"writable init":     {opts{mounting("bind", "/x", "/sbin/x", "ro", "rw"), oci.WithProcessArgs("/sbin/x", "--")}, "without -v"},
		"node's memory":     {opts{mounting("bind", "/dev/shm", "/dev/shm"), annotated(podIDAnnotation, "p")}, "without -v"},
		"disk":              {opts{mounting("ext4", "/dev/sda", "/mnt")}, `"ext4" mount`},
		"second /proc":      {opts{mounting("proc", "proc", "/mnt")}, `"proc" mount`},
		"writable cgroups":  {opts{mounting("cgroup", "cgroup", "/sys/fs/cgroup", "rw")}, "--systemd"},
		"over workspace":    {opts{mounting("tmpfs", "tmpfs", "/tmp/../workspace/")}, "hide the workspace"},
		"inside workspace":  {opts{mounting("tmpfs", "tmpfs", "workspace/build")}, "--scratch"},
		"token in variable": {opts{oci.WithEnv([]string{"T=" + token})}, "its own token"},
		"token in command":  {opts{oci.WithProcessArgs("echo", token)}, "its own token"},
	} {
		t.Run(name, func(t *testing.T) { wantError(t, Check(ordinary(t, c.opts...), testNode), c.want) })
	}
}

func TestCheckHooksAndRawCgroups(t *testing.T) {
	s := ordinary(t)
	nerdctl := specs.Hook{Path: "/bin/nerdctl", Args: []string{"nerdctl", "internal", "oci-hook", "createRuntime"}}
	s.Hooks = &specs.Hooks{CreateRuntime: []specs.Hook{nerdctl}, Poststop: []specs.Hook{{Path: "/bin/tidy"}}}
	wantError(t, Check(s, Node{}), "")
	s.Linux.Resources.Unified = map[string]string{"memory.swap.max": "0", "memory.oom.group": "1"} // the kubelet's on cgroup v2
	wantError(t, Check(s, Node{}), "")
	s.Linux.Resources.Unified["memory.swap.max"] = "max"
	wantError(t, Check(s, Node{}), "memory.swap.max")
	s.Linux.Resources.Unified = map[string]string{"memory.max": "max"}
	wantError(t, Check(s, Node{}), "--cgroup-conf")
	s.Hooks.CreateRuntime = append(s.Hooks.CreateRuntime, specs.Hook{Path: "/bin/gpu-hook"})
	wantError(t, Check(s, Node{}), "gpu-hook")
}

//nolint:staticcheck // Docker still uses Prestart.
func TestDockersNetworkHookRunsOnlyForAnOpenNetwork(t *testing.T) {
	docker := specs.Hook{Path: "/proc/7/exe", Args: []string{"libnetwork-setkey", "-exec-root=/run/docker", "c", "n"}}
	for open, want := range map[bool]int{false: 0, true: 1} {
		s := ordinary(t)
		s.Hooks = &specs.Hooks{Prestart: []specs.Hook{docker}}
		wantError(t, errors.Join(Check(s, Node{}), Confine(s, Sandbox{Open: open})), "")
		if len(s.Hooks.Prestart) != want {
			t.Errorf("with an open network %t, the hooks are %v", open, s.Hooks.Prestart)
		}
	}
	s := ordinary(t)
	s.Hooks = &specs.Hooks{Prestart: []specs.Hook{docker, {Path: "/bin/gpu-hook", Args: docker.Args}}}
	wantError(t, Check(s, Node{}), "gpu-hook")
}

func TestReadRequest(t *testing.T) {
	got, err := ReadRequest(ordinary(t), "c")
	if want := (Request{Token: token, Audience: "builder"}); err != nil || got != want {
		t.Errorf("a lone container: got %+v, %v", got, err)
	}
	got, err = ReadRequest(ordinary(t, oci.WithAnnotations(map[string]string{
		podNameAnnotation: "web", namespaceAnnotation: "team", nameAnnotation: "main", podImageAnnotation: "alpine",
		DigestAnnotation: "sha256:claimed",
	})), "c")
	if want := (Request{Token: token, Audience: "team/builder", Image: "alpine", Pod: "web", Name: "main"}); err != nil || got != want {
		t.Errorf("in a pod: got %+v, %v", got, err)
	}
	for _, missing := range []string{GrantAnnotation, AgentAnnotation} {
		_, err = ReadRequest(ordinary(t, annotated(missing, ""), annotated(namespaceAnnotation, "team")), "c")
		wantError(t, err, "--annotation "+missing)
	}
}

func TestOwnerFollowsUserNamespace(t *testing.T) {
	mapping := []specs.LinuxIDMapping{{ContainerID: 0, HostID: 5000, Size: 10}, {ContainerID: 1000, HostID: 70000, Size: 10}}
	s := ordinary(t, oci.WithUIDGID(1001, 9), oci.WithUserNamespace(mapping, mapping))
	if uid, gid := Owner(s); uid != 70001 || gid != 5009 {
		t.Errorf("got %d:%d", uid, gid)
	}
}

func TestConfine(t *testing.T) {
	s := ordinary(t, oci.WithNewPrivileges, oci.WithHostHostsFile, joining(specs.NetworkNamespace, "/run/netns/open"),
		annotated(networksAnnotation, `["bridge"]`))
	box := Sandbox{Binds: []Bind{{Source: "/m", Destination: Workspace, Writable: true}}, Limits: Limits{1 << 30, 100, 1, true}}
	if err := Confine(s, box); err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	for _, gone := range []string{token, "CAP_NET_RAW", "/run/netns/open", "bridge", "/etc/hosts"} {
		if strings.Contains(string(text), gone) {
			t.Errorf("the spec still holds %q", gone)
		}
	}
	if !s.Process.NoNewPrivileges || s.Linux.Seccomp == nil || s.Process.Cwd != Workspace ||
		!slices.Contains(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace}) ||
		!slices.Contains(Mountpoints(s), Workspace) || !slices.Contains(s.Process.Capabilities.Effective, "CAP_CHOWN") {
		t.Errorf("got %s", text)
	}
}

func TestConfineDropsAPodsCredentialAndImageVolumes(t *testing.T) {
	s := ordinary(t, slices.Concat(
		inPod("/kubelet/pods/u1/volumes/kubernetes.io~projected/kube-api-access-x", serviceAccountDir),
		inPod("/var/lib/containerd/io.containerd.grpc.v1.cri/containers/c/volumes/0a1b", "/data"),
		inPod("/kubelet/pods/u1/volumes/kubernetes.io~empty-dir/tmp", "/kept"))...)
	wantError(t, errors.Join(Check(s, testNode), Confine(s, Sandbox{})), "")
	if at := Mountpoints(s); slices.Contains(at, serviceAccountDir) || slices.Contains(at, "/data") || !slices.Contains(at, "/kept") {
		t.Errorf("got mounts at %q", at)
	}
}

func TestOpenNetwork(t *testing.T) {
	s := ordinary(t, oci.WithHostResolvconf, joining(specs.NetworkNamespace, "/run/netns/pod"), annotated(networksAnnotation, `["bridge"]`))
	wantError(t, Confine(s, Sandbox{Open: true}), "")
	if !slices.Contains(s.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: "/run/netns/pod"}) ||
		s.Annotations[networksAnnotation] != `["bridge"]` || !slices.Contains(Mountpoints(s), "/etc/resolv.conf") {
		t.Errorf("the client's network is gone: %+v", s)
	}
	wantError(t, Confine(ordinary(t, oci.WithHostNamespace(specs.NetworkNamespace)), Sandbox{Open: true}), "--net host")
	wantError(t, Confine(ordinary(t, joining(specs.NetworkNamespace, "/proc/7/ns/net")), Sandbox{Open: true}), "--net container")
}

func TestSetEnvironment(t *testing.T) {
	for open, want := range map[bool]string{
		false: "PATH=/bin LD_LIBRARY_PATH=/l MINE=1 ANTHROPIC_MODEL=m SAME=1 TOKEN=granted OTHER=default | TOKEN TOKEN ftp_proxy GRANTFS_GRANT OPENAI_BASE_URL",
		true:  "PATH=/bin LD_LIBRARY_PATH=/l MINE=1 ftp_proxy=x ANTHROPIC_MODEL=m SAME=1 TOKEN=granted OTHER=default | TOKEN TOKEN GRANTFS_GRANT OPENAI_BASE_URL",
	} {
		p := specs.Process{Env: strings.Fields("PATH=/bin LD_LIBRARY_PATH=/l MINE=1 TOKEN=a TOKEN=b ftp_proxy=x GRANTFS_GRANT=x OPENAI_BASE_URL=x ANTHROPIC_MODEL=m SAME=1")}
		dropped := SetEnvironment(&p, []string{"SAME=1", "TOKEN=granted"}, []string{"MINE=default", "OTHER=default"}, open)
		if got := strings.Join(p.Env, " ") + " | " + strings.Join(dropped, " "); got != want {
			t.Errorf("open %t: got %s", open, got)
		}
	}
}

func TestWorkingDirectory(t *testing.T) {
	for _, c := range []struct{ container, exec, want string }{
		{"/", "/", Workspace}, {"/", "/tmp", "/tmp"}, {"/app", "/app", "/app"}, {"/app", "/", "/"}, {"/", "/.", "/."},
	} {
		p := specs.Process{Cwd: c.exec}
		ConfineProcess(&p, Workdir(ordinary(t, oci.WithProcessCwd(c.container))))
		if p.Cwd != c.want {
			t.Errorf("%+v: got %s", c, p.Cwd)
		}
	}
}

func TestAbsentLimitGrantsNothing(t *testing.T) {
	for flag, claims := range map[string]grant.Claims{
		"--memory": {CPUs: 1, Pids: 1}, "--pids": {CPUs: 1, Memory: 1}, "--cpus": {Memory: 1, Pids: 1, CPUs: 0.0001},
	} {
		_, err := LimitsOf(&claims, true)
		wantError(t, err, flag)
	}
}

func TestBoundTakesTheSmaller(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		asked := func(name string, most int64) *int64 {
			return rapid.Ptr(rapid.OneOf(rapid.Int64Range(-1, 0), rapid.Int64Range(minQuota, most)), true).Draw(t, name)
		}
		smaller := func(asked *int64, limit float64) float64 {
			if asked == nil || *asked <= 0 {
				return limit
			}
			return min(float64(*asked), limit)
		}
		claims := grant.Claims{
			Memory: rapid.Int64Range(1, 1<<34).Draw(t, "grant's memory"), Pids: rapid.Int64Range(1, 5000).Draw(t, "grant's pids"),
			CPUs: rapid.Float64Range(0.001, 64).Draw(t, "grant's cpus"),
		}
		memory, pids, quota := asked("memory", 1<<34), asked("pids", 5000), asked("quota", 1<<22)
		period := rapid.Uint64Range(1000, maxPeriod).Draw(t, "period")
		r := specs.LinuxResources{
			Memory: &specs.LinuxMemory{Limit: memory, Swap: asked("swap", 1<<35)},
			Pids:   &specs.LinuxPids{Limit: pids}, CPU: &specs.LinuxCPU{Quota: quota, Period: &period},
		}
		limits, err := LimitsOf(&claims, true)
		if err != nil || limits.Bound(&r) != nil {
			t.Fatalf("refused: %v", err)
		}
		if float64(*r.Memory.Limit) != smaller(memory, float64(claims.Memory)) ||
			*r.Memory.Swap < *r.Memory.Limit || *r.Memory.Swap > claims.Memory {
			t.Errorf("memory %d, with swap %d", *r.Memory.Limit, *r.Memory.Swap)
		}
		if float64(*r.Pids.Limit) != smaller(pids, float64(claims.Pids)) {
			t.Errorf("pids %d", *r.Pids.Limit)
		}
		got, want := float64(*r.CPU.Quota)/float64(*r.CPU.Period), smaller(quota, claims.CPUs*float64(period))/float64(period)
		if got > want*1.000001 || got < want*0.998 || *r.CPU.Quota < minQuota {
			t.Errorf("%d in %d µs, want %g CPUs", *r.CPU.Quota, *r.CPU.Period, want)
		}
	})
}
