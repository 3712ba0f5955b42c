package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

const (
	// sandboxPrivileges prints what a process may do, and sandboxConfined is the answer for root: the usual capabilities
	// but NET_RAW.
	sandboxPrivileges = `grep -E '^(CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | xargs`
	sandboxConfined   = "CapBnd: 00000000a80405fb NoNewPrivs: 1 Seccomp: 2"
	// sandboxLimits prints the bytes of memory, the microseconds of CPU per 100 ms, and the processes.
	sandboxLimits = `cd /sys/fs/cgroup; if [ -e memory.max ]
		then echo $(cat memory.max) $(cut -d' ' -f1 cpu.max) $(cat pids.max)
		else cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us pids/pids.max | xargs; fi`
)

func TestSandboxHasOnlyLoopback(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint()
	nodes, err := os.Readlink("/proc/self/ns/net")
	r.Check(err)
	script := fmt.Sprintf(`[ "$(readlink /proc/self/ns/net)" != %q ]
		ip -o link show up | cut -d: -f2; ip route
		httpd -p 127.0.0.1:80 -h /etc; wget -qO- http://localhost/passwd | grep -c ^root`, nodes)
	for _, network := range [][]string{nil, {"--net", "host"}, {"-p", "127.0.0.1:8080:80"}} {
		r.Nerdctl(slices.Concat([]string{"run", "--rm"}, network, rig.GrantFlags(token),
			[]string{r.Busybox(), "sh", "-ec", script})...).Prints("lo\n1")
	}
	r.CtrSandbox(token, r.Busybox(), script, "--net-host").Run().Prints("lo\n1")

	// This is what `ctr run --cni` does.
	task := sandboxTask(t, r, token, "true")
	r.Command("nsenter", "--net", "--target", fmt.Sprint(task.Pid()), "busybox", "ip", "link", "add", "eth0", "type", "veth").Run().OK()
	if err := task.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "--cni") {
		t.Errorf("a container with a late interface started: %v", err)
	}
}

func TestSandboxSeesNoSecret(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint("--read", "**")
	sandboxStart(r, token, "box", "echo ready; read _")
	seen := r.Nerdctl("exec", "box", "sh", "-c", `grantfs whoami --json; ls /run/grantfs
		cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/self/mountinfo /etc/host*`).OK()
	if !strings.Contains(seen, rig.Agent) {
		t.Errorf("grantfs whoami does not know the agent:\n%s", seen)
	}
	// runc's state and the bundle are what hooks read.
	seen += r.Sh("/run/containerd", "cat runc/*/*/state.json io.containerd.runtime.v2.task/*/*/*.json").OK()
	for name, secret := range map[string]string{"token": token[strings.LastIndex(token, "."):], "grantd's socket": "grantd.sock\n"} {
		if strings.Contains(seen, secret) {
			t.Errorf("the sandbox or runc has the %s", name)
		}
	}
	r.Nerdctl("exec", "-e", "T="+token, "box", "true").Fails("its own token")
	r.Nerdctl("exec", "box", "touch", "/usr/local/bin/grantfs").Fails("Read-only")
}

func TestSandboxPrivileges(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint()
	r.CtrSandbox(token, r.Busybox(), sandboxPrivileges, "--allow-new-privs").Run().Prints(sandboxConfined)
	sandboxStart(r, token, "box", "echo ready; read _", "--security-opt", "seccomp=unconfined")
	r.Nerdctl("exec", "box", "sh", "-c", sandboxPrivileges).Prints(sandboxConfined)
	r.Nerdctl("exec", "--privileged", "box", "true").Fails("--privileged")

	for _, flags := range [][]string{
		{"--privileged"}, {"--pid", "host"}, {"--ipc", "host"}, {"--cap-add", "SYS_NICE"},
		{"--device", "/dev/zero:/dev/another"}, {"-v", r.TempDir() + ":/data"}, {"--tmpfs", "/workspace/build"},
		{"--security-opt", "systempaths=unconfined"},
	} {
		r.Sandbox(token, r.Busybox(), "true", flags...).Run().Fails("without " + flags[0])
	}
	r.CtrSandbox(token, r.Busybox(), "true", "--privileged").Run().Fails("without --privileged")
	if runs := sandboxRuns(r); len(runs) != 2 {
		t.Errorf("got %d runs, want none for a refused container", len(runs))
	}
}

func TestSandboxLimits(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint("--memory", "64Mi", "--cpus", "1", "--pids", "50")
	r.Sandbox(token, r.Busybox(), sandboxLimits).Run().Prints("67108864 100000 50")
	r.Sandbox(token, r.Busybox(), sandboxLimits, "--memory", "1g", "--cpus", "1.5", "--pids-limit", "20").
		Run().Prints("67108864 100000 20")

	box := sandboxStart(r, token, "box", "echo kept > outputs/kept; echo ready; read _; exec tail /dev/zero",
		"--memory", "32m", "--cpus", "0.5")
	r.Nerdctl("exec", "box", "sh", "-c", sandboxLimits).Prints("33554432 50000 50")
	r.Nerdctl("update", "--memory", "1g", "--pids-limit", "1000", "box").OK()
	r.Nerdctl("exec", "box", "sh", "-c", sandboxLimits).Prints("67108864 50000 50")
	box.Wait().Exits(137) // killed at the memory limit
	r.Holds("outputs/kept", "kept\n")
	if summary := r.Grantfs("runs", "show", "last").OK(); sandboxRuns(r)[0].Exit.Stop != receipt.OutOfMemory ||
		!strings.Contains(summary, "memory") {
		t.Errorf("the summary does not say why the run ended:\n%s", summary)
	}
	r.Sandbox(token, r.Busybox(), "sh -c 'kill -9 $$'; true").Run().Exits(137)
	if exit := sandboxRuns(r)[0].Exit; exit.Stop != "" {
		t.Errorf("an ordinary kill ended with %+v", exit)
	}
}

func TestSandboxPinsOverlayOptions(t *testing.T) {
	r := rig.New(t, rig.Options{Files: map[string]string{"/etc/containerd/config.toml": `version = 3
		disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
			"io.containerd.internal.v1.opt"]
		plugins."io.containerd.snapshotter.v1.overlayfs".mount_options = ["metacopy=on", "redirect_dir=on"]`}})
	image := r.Import(rig.Image{Name: "data", Files: map[string]string{"a/file": "moved", "b/file": "changed mode"}})
	r.Ctr("run", "--rm", image, "stock", "grep", "-c", "metacopy=on", "/proc/mounts").Prints("1")
	r.CtrSandbox(r.Mint(), image, "mv /a /c; chmod 600 /b/file").Run().OK()
	captured := "outputs/rootfs/" + sandboxRuns(r)[0].ID + "/fs/"
	r.Holds(captured+"c/file", "moved")
	r.Holds(captured+"b/file", "changed mode")
}
