package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// docker is a rig with Docker, and an image there.
type docker struct {
	*rig.Rig
	daemon *rig.Daemon
	image  string
}

func startDocker(t *testing.T, o rig.DockerOptions) docker {
	r := rig.New(t, rig.Options{Node: "egress_addresses: [127.0.0.2/32]", Files: map[string]string{
		"/etc/hosts": "127.0.0.1 localhost\n127.0.0.2 granted.test other.test\n", "/etc/resolv.conf": "",
		"/etc/subuid": "daemon:200000:65536\n", "/etc/subgid": "daemon:300000:65536\n",
	}})
	daemon := r.StartDocker(o)
	return docker{r, daemon, r.DockerPull(rig.Image{
		Name: "app", Config: oci.ImageConfig{Volumes: map[string]struct{}{"/tmp": {}}},
		Files: map[string]string{"etc/doomed": "", "etc/same": "as it was"},
	})}
}

func TestDocker(t *testing.T) {
	for name, o := range map[string]rig.DockerOptions{"overlay2": {}, "containerd": {ContainerdStore: true}} {
		t.Run(name, func(t *testing.T) {
			d := startDocker(t, o)
			for _, step := range []struct {
				name string
				run  func(*testing.T, docker)
			}{
				{"main job", dockerMainJob}, {"confinement", dockerConfinement}, {"network", dockerNetwork}, {"limits", dockerLimits},
				{"life cycle", dockerLifeCycle}, {"revocation", dockerRevocation}, {"removal during a publish", dockerRemoval},
				{"death of the shim", dockerShimDies}, {"death of dockerd", dockerDaemonDies},
			} {
				t.Run(step.name, func(t *testing.T) { step.run(t, docker{d.For(t), d.daemon, d.image}) })
			}
			d.Eventually("the refuge is empty", func() bool {
				left, _ := filepath.Glob("/var/lib/*/*/grantfs/*")
				return len(left) == 0
			})
		})
	}
}

func TestDockerWithAUserNamespace(t *testing.T) {
	d := startDocker(t, rig.DockerOptions{RemapUser: "daemon"})
	d.sandbox(d.Mint(), inUserNamespace, "--rm").Run().OK()
	wantUnshifted(t, d.Rig, d.captured(""))
}

// sandbox prepares `docker run` with flags, for a script that stops at its first failure.
func (d docker) sandbox(token, script string, flags ...string) *rig.Cmd {
	return d.Command(slices.Concat([]string{"docker", "run"}, rig.GrantFlags(token), flags, []string{d.image, "sh", "-ec", script})...)
}

// start starts a named container, to which docker stays attached, and waits until it prints "ready".
func (d docker) start(token, name, script string, flags ...string) *rig.Process {
	p := d.sandbox(token, script, append(flags, "-i", "--name", name)...).Start()
	p.Await("ready")
	return p
}

func (d docker) inspect(name, field string) string {
	return d.Docker("inspect", "--format", "{{"+field+"}}", name).OK()
}

func (d docker) captured(path string) string {
	return "outputs/rootfs/" + sandboxRuns(d.Rig)[0].ID + "/" + path
}

func dockerMainJob(t *testing.T, d docker) {
	d.Put("src/main.c", "// TODO: begin\n")
	d.Put("src/key.pem", "TODO: keep this secret\n")
	token := d.Mint("--read", "src", "--deny", "*.pem")
	d.sandbox(token, `grep -r TODO src > outputs/todo; echo note > /tmp/note; rm /etc/doomed; touch /etc/same
		echo > src/main.c || exit 7`, "--rm", "--init").Run().Exits(7, "Permission denied")
	d.Holds("outputs/todo", "src/main.c:// TODO: begin\n")
	d.Holds(d.captured("fs/tmp/note"), "note\n") // in the image's VOLUME
	if got, want := capturedChanges(d.Rig, d.captured("")), []string{"deleted etc/doomed 0:0", "added tmp/note 0:0"}; !slices.Equal(got, want) {
		t.Errorf("captured %q, want %q", got, want)
	}
	if run := sandboxRuns(d.Rig)[0]; run.Image != d.image || run.ImageDigest != d.inspect(d.image, ".Id") || run.Exit.Status() != 7 {
		t.Errorf("got the run %+v", run)
	}
	d.Sh(d.TempDir(), `grantfs receipt get last > receipt; grantfs receipt verify receipt; grep '"src/main.c"' receipt`).OK()
	d.sandbox(token, "test -t 1", "--rm", "--tty", "--read-only", "--user", "agent").Run().OK()
	if keys := d.Keys(d.captured("")); keys != nil {
		t.Errorf("a run that changed nothing captured %q", keys)
	}
	d.sandbox("", "true", "--rm").Run().Exits(125, "no grant; hint: pass --annotation")
}

func dockerConfinement(_ *testing.T, d docker) {
	token := d.Mint()
	d.sandbox(token, sandboxPrivileges, "--rm", "--security-opt", "seccomp=unconfined").Run().Prints(sandboxConfined)
	for _, flags := range [][]string{
		{"--privileged"}, {"--pid", "host"}, {"--ipc", "host"}, {"--cap-add", "SYS_NICE"}, {"--device", "/dev/zero:/dev/another"},
		{"-v", d.TempDir() + ":/data"}, {"-v", "named:/data"}, {"--tmpfs", "/workspace/build"}, {"--security-opt", "systempaths=unconfined"},
	} {
		d.sandbox(token, "true", append(flags, "--rm")...).Run().Exits(125, "without "+flags[0])
	}
}

func dockerNetwork(t *testing.T, d docker) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "outside") }))
	d.Check(server.Listener.Close())
	var err error
	server.Listener, err = net.Listen("tcp", ":80")
	d.Check(err)
	server.Start()
	defer server.Close()

	const interfaces = "ls /sys/class/net | xargs"
	closed, open := d.Mint("--egress", "granted.test"), d.Mint("--network", "open")
	d.sandbox(closed, interfaces, "--rm", "--net", "host").Run().Prints("lo")
	box := d.start(closed, "closed", "echo ready; cat", "--rm", "-p", "127.0.0.1:8080:80")
	d.Docker("exec", "closed", "sh", "-c", interfaces+"; wget -qO- http://granted.test").Prints("lo\noutside")
	d.Docker("exec", "closed", "wget", "-qO-", "http://other.test").Fails("403")
	d.Docker("network", "disconnect", "bridge", "closed").OK()
	d.Docker("network", "connect", "bridge", "closed").OK()
	d.Docker("exec", "closed", "sh", "-c", interfaces).Prints("lo")
	box.Wait().OK()

	// The rig itself answers at this link-local address, so only the sandbox's filter can refuse the connection.
	const linkLocal = "169.254.77.1"
	d.Sh("/", "ip address add "+linkLocal+" dev docker0").OK()
	bridge := d.Docker("network", "inspect", "--format", "{{(index .IPAM.Config 0).Subnet}}", "bridge").OK()
	node := strings.Replace(bridge, ".0/16", ".1", 1)
	d.Docker("run", "--rm", d.image, "wget", "-qO-", "http://"+linkLocal).Prints("outside")
	d.sandbox(open, interfaces+"; wget -qO- http://"+node, "--rm").Run().Prints("eth0 lo\noutside")
	d.sandbox(open, "wget -qO- http://"+linkLocal, "--rm").Run().Fails("refused")
	d.sandbox(open, "true", "--rm", "--net", "host").Run().Exits(125, "without --net host")
}

func dockerLimits(t *testing.T, d docker) {
	token := d.Mint("--memory", "64Mi", "--cpus", "1", "--pids", "50", "--disk", "8Mi")
	box := d.start(token, "limited", "echo ready; cat; exec tail /dev/zero", "--rm", "--memory", "32m")
	d.Docker("exec", "limited", "sh", "-c", sandboxLimits).Prints("33554432 100000 50")
	d.Docker("update", "--memory", "1g", "--memory-swap", "1g", "--pids-limit", "1000", "limited").OK()
	d.Docker("exec", "limited", "sh", "-c", sandboxLimits).Prints("67108864 100000 50")
	box.Wait().Exits(137)
	d.sandbox(token, "head -c 10m /dev/zero > /tmp/big; sleep 60", "--rm").Run().Exits(137)
	if runs := sandboxRuns(d.Rig); runs[1].Exit.Stop != receipt.OutOfMemory || runs[0].Exit.Stop != receipt.OutOfDisk {
		t.Errorf("the runs ended with %+v and %+v", runs[1].Exit, runs[0].Exit)
	}
}

func dockerLifeCycle(t *testing.T, d docker) {
	box := d.start(d.Mint(), "kept", "echo run >> /runs; trap 'echo bye > outputs/bye; exit 9' TERM; echo ready; sleep inf & wait")
	d.Docker("exec", "kept", "sh", "-c", sandboxPrivileges).Prints(sandboxConfined)
	d.Docker("exec", "--user", "1000", "kept", "sh", "-c", "echo exec > outputs/exec; exit 4").Exits(4)
	d.Docker("exec", "--privileged", "kept", "true").Fails()
	d.Docker("pause", "kept").OK()
	d.Docker("unpause", "kept").OK()

	// Docker's own commands still reach a root file system that the shim has moved aside for its capture.
	d.Sh(d.TempDir(), "docker cp kept:/runs copy; docker cp copy kept:/copy; docker diff kept | grep /copy").Prints("A /copy")
	d.Docker("run", "--rm", d.Docker("commit", "kept").OK(), "cat", "/copy").Prints("run")

	d.Docker("stop", "kept").OK()
	d.Holds("outputs/bye", "bye\n")
	d.Holds("outputs/exec", "exec\n")
	box.Wait().Exits(9)
	d.Docker("start", "kept").OK()
	d.Eventually("the container runs again", func() bool { return d.Docker("exec", "kept", "cat", "/runs").OK() == "run\nrun" })
	d.Docker("rm", "--force", "kept").OK()
	d.Holds(d.captured("fs/runs"), "run\nrun\n")
	if status := sandboxRuns(d.Rig)[0].Exit.Status(); status != 137 {
		t.Errorf("the second run ended with %d", status)
	}
}

func dockerRevocation(t *testing.T, d docker) {
	token := d.Mint()
	box := d.start(token, "revoked", "echo staged > outputs/staged; echo ready; exec sleep inf")
	d.Docker("pause", "revoked").OK()
	d.Grantfs("grant", "revoke", token).OK()
	box.Wait().Exits(receipt.StatusStopped)
	if _, published := d.Lookup("outputs/staged"); published {
		t.Error("a revoked run published")
	}
	d.Docker("start", "revoked").Fails("revoked")
}

func dockerRemoval(t *testing.T, d docker) {
	stall := d.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("outputs/slow"))
	defer stall.Remove()
	d.start(d.Mint(), "slow", "echo slow > outputs/slow; echo ready; exec sleep inf")
	id := d.inspect("slow", ".Id")
	removal := d.Command("docker", "rm", "--force", "slow").Start()
	d.Eventually("the publish is under way", func() bool { return stall.Hits() > 0 })
	// If the call that docker is making returned, docker would give up on the exit after ten seconds.
	d.Command("timeout", "1", "ctr", "tasks", "kill", "--signal", "KILL", id).Run().Exits(124)
	if removal.Ended() {
		t.Error("docker removed the container before its publish")
	}
	stall.Remove()
	removal.Wait().OK()
	d.Holds("outputs/slow", "slow\n")
}

func dockerShimDies(_ *testing.T, d docker) {
	const script = "cat /tmp/note || { echo kept | tee /tmp/note outputs/$NAME; sync outputs/$NAME; echo ready; sleep inf; }"
	crash := func(name string, flags ...string) {
		box := d.start(d.Mint(), name, script, append(flags, "-e", "NAME="+name)...)
		d.Check(syscall.Kill(d.Shims(d.inspect(name, ".Id"))[0], syscall.SIGKILL))
		box.Wait().Exits(receipt.StatusUnpublished)
	}
	recovered := func(name string) {
		mountAwaitNoRuns(d.Rig)
		d.Holds(d.captured("fs/tmp/note"), "kept\n")
		sandboxRecovers(d.Rig, "outputs/"+name)
	}

	// The first recovery dies too, so that Docker has surely removed the container before the second begins.
	died := d.Arm("recover-opened")
	crash("removed", "--rm")
	d.Eventually("the recovery dies", func() bool { return died() && len(d.PIDs("grantfs", "recover")) == 0 })
	d.Docker("inspect", "removed").Fails("No such object")
	d.Grantfs("recover").OK()
	recovered("removed")

	crash("restarted")
	recovered("restarted")
	d.Docker("start", "--attach", "restarted").Prints("kept")

	// Docker mounts a root file system that is still moved aside, as when it restarts a container after a power cut.
	died = d.Arm("recover-opened")
	crash("early")
	d.Eventually("the recovery dies", func() bool { return died() && len(d.PIDs("grantfs", "recover")) == 0 })
	crashed := d.captured("fs/tmp/note")
	d.Docker("start", "--attach", "early").Prints("kept")
	mountAwaitNoRuns(d.Rig)
	d.Holds(crashed, "kept\n")
}

func dockerDaemonDies(_ *testing.T, d docker) {
	d.start(d.Mint(), "orphan", "echo kept | tee /tmp/note outputs/orphan; trap exit TERM; echo ready; sleep inf & wait", "--rm")
	// A dockerd that dies before it has noted the start loses track of the container, under any runtime.
	d.Eventually("Docker knows that it runs", func() bool { return d.inspect("orphan", ".State.Running") == "true" })
	d.daemon.Kill()
	d.daemon.Start()
	mountAwaitNoRuns(d.Rig) // a new dockerd stops the containers that the last one left
	d.Holds("outputs/orphan", "kept\n")
	d.Holds(d.captured("fs/tmp/note"), "kept\n")
}
