package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// onEachContainerd runs a test on the pinned containerd and on the distribution's.
func onEachContainerd(t *testing.T, o rig.Options, test func(t *testing.T, r *rig.Rig)) {
	for _, name := range []string{"pinned", "distro"} {
		t.Run(name, func(t *testing.T) {
			o.DistroContainerd = name == "distro"
			test(t, rig.New(t, o))
		})
	}
}

// sandboxRuns returns the runs of sandboxes that were not refused, newest first.
func sandboxRuns(r *rig.Rig) []api.Run {
	var runs []api.Run
	r.Check(json.Unmarshal([]byte(r.Grantfs("runs", "ls", "--json").OK()), &runs))
	return slices.DeleteFunc(runs, func(run api.Run) bool { return run.Kind != api.KindSandbox || run.State == api.StateRefused })
}

// sandboxStart starts a named container with nerdctl, which stays attached, and waits until it prints "ready".
func sandboxStart(r *rig.Rig, token, name, script string, flags ...string) *rig.Process {
	p := r.Command(slices.Concat([]string{"nerdctl", "run", "-i", "--net", "none", "--name", name},
		rig.GrantFlags(token), flags, []string{r.Busybox(), "sh", "-c", script})...).Start()
	p.Await("ready")
	return p
}

func sandboxInspect(r *rig.Rig, name, field string) string {
	return r.Nerdctl("inspect", "--format", "{{"+field+"}}", name).OK()
}

// sandboxNoTrace waits until nothing is left of any sandbox.
func sandboxNoTrace(r *rig.Rig) {
	r.Eventually("no process, mount or run directory is left", func() bool {
		runs, _ := os.ReadDir(filepath.Join(rig.StateDir, "runs"))
		return len(runs) == 0 && len(r.Leftovers()) == 0
	})
	r.Ctr("containers", "ls", "-q").Prints("")
}

func TestSandboxMainJob(t *testing.T) {
	onEachContainerd(t, rig.Options{Builtin: true}, func(t *testing.T, r *rig.Rig) {
		project := r.TempDir()
		r.WriteFile(project+"/src/main.c", "// TODO: begin\n")
		r.WriteFile(project+"/src/key.pem", "TODO: keep this secret\n")
		r.WriteFile(project+"/notes.txt", "TODO: not granted\n")
		r.Grantfs("ws", "import", "--workspace", "s3://demo", project).OK()
		token := r.Grantfs("grant", "mint", "--workspace", "s3://demo", "--agent", "builder",
			"--read", "src/**", "--deny", "*.pem", "--write", "build/").OK()
		flags := []string{
			"run", "--rm", "--runtime", "io.containerd.grantfs.v1",
			"--annotation", "io.grantfs.grant=" + token, "--annotation", "io.grantfs.agent=builder", r.Busybox(),
		}
		for _, client := range [][]string{append([]string{"nerdctl"}, flags...), slices.Concat([]string{"ctr"}, flags, []string{"job"})} {
			sh := func(script string) rig.Result {
				return r.Command(slices.Concat(client, []string{"sh", "-c", script})...).Run()
			}
			sh("grep -r TODO src > outputs/todo.txt; date > /tmp/note").OK()
			r.Holds("outputs/todo.txt", "src/main.c:// TODO: begin\n")
			if note := r.Get("outputs/rootfs/" + sandboxRuns(r)[0].ID + "/fs/tmp/note"); !strings.Contains(note, "UTC") {
				t.Errorf("%s: captured %q", client[0], note)
			}
			r.Delete("outputs/todo.txt")

			res := sh("echo $PWD * src/*; cat src/key.pem; echo > src/main.c").Exits(1, "No such file", "Permission denied")
			if res.Stdout != "/workspace build outputs src src/main.c\n" {
				t.Errorf("%s: the sandbox saw %q", client[0], res.Stdout)
			}
			if keys := r.Keys("outputs/rootfs/" + sandboxRuns(r)[0].ID); len(keys) > 0 {
				t.Errorf("%s: a run that changed nothing captured %q", client[0], keys)
			}
		}
		sandboxNoTrace(r)
	})
}

func TestSandboxNeedsAGoodGrant(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		expired, good, revoked := r.Mint("--ttl", "1s"), r.Mint("--read", "src"), r.Mint()
		r.Grantfs("grant", "revoke", revoked).OK()
		wide := r.Mint("--write", "/")
		forged := wide[:strings.LastIndex(wide, ".")] + good[strings.LastIndex(good, "."):]
		r.Eventually("the grant runs out", func() bool {
			return r.Grantfs("grant", "verify", expired, "--agent", rig.Agent).Status != 0
		})
		r.Proxy.Forget()
		for name, c := range map[string]struct {
			flags []string
			want  string
		}{
			"missing":   {rig.GrantFlags(""), "no grant; hint: pass --annotation io.grantfs.grant=TOKEN"},
			"malformed": {rig.GrantFlags("not-a-token"), "hint:"},
			"forged":    {rig.GrantFlags(forged), "signature"},
			"expired":   {rig.GrantFlags(expired), "hint:"},
			"revoked":   {rig.GrantFlags(revoked), "revoked"},
			"no agent":  {append(rig.GrantFlags(good), "--annotation", "io.grantfs.agent="), "io.grantfs.agent=NAME"},
			"audience":  {append(rig.GrantFlags(good), "--annotation", "io.grantfs.agent=reviewer"), "reviewer"},
			"namespace": {append(rig.GrantFlags(good), "--annotation", "io.kubernetes.cri.sandbox-namespace=team"), "team/builder"},
			"no upper":  {append(rig.GrantFlags(good), "--snapshotter", "native"), "--snapshotter overlayfs"},
		} {
			t.Run(name, func(t *testing.T) {
				r := r.For(t)
				args := slices.Concat([]string{"ctr", "run", "--rm"}, c.flags, []string{r.Busybox(), "refused", "echo", "started"})
				if res := r.Command(args...).Run().Fails("grantfs: ", c.want); res.Stdout != "" || strings.Contains(res.Stderr, good) {
					t.Errorf("got %v", res)
				}
			})
		}
		r.Sandbox(forged, r.Busybox(), "true").Run().Fails("grantfs: ", "signature")
		if n := r.Proxy.Count(); n > 0 {
			t.Errorf("refused starts made %d requests to the store", n)
		}
		if runs := sandboxRuns(r); len(runs) > 0 {
			t.Errorf("refused starts left the runs %+v", runs)
		}
		r.Sandbox(good, r.Busybox(), "true", "--entrypoint", "/absent").Run().Fails("/absent")
		config := r.TempDir() + "/node.yaml"
		r.WriteFile(config, "grantd: /run/grantfs/absent.sock")
		r.CtrSandbox(good, r.Busybox(), "true", "--runtime-config-path", config).Run().
			Fails("cannot reach grantd at /run/grantfs/absent.sock", "hint:")
		sandboxNoTrace(r)
	})
}

func TestNoRunStartsInAMissingBucket(t *testing.T) {
	r := rig.New(t, rig.Options{})
	started := func(workspace string) rig.Result {
		return r.Grantfs("run", "--workspace", workspace, r.Busybox(), "--", "echo", "started")
	}
	if res := started("s3://missing").Exits(125, "the store has no bucket missing", "hint: create the bucket"); res.Stdout != "" {
		t.Errorf("got %v", res)
	}
	r.Grantfs("mount", "--workspace", "s3://missing", r.TempDir()).Exits(1, "the store has no bucket missing")
	sandboxNoTrace(r)

	outage := r.Proxy.Inject(s3proxy.SlowDown)
	started(rig.Workspace).Prints("started")
	outage.Remove()
}

func TestSandboxPosingAsAPauseContainerGetsNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Ctr(slices.Concat([]string{"run", "--rm"}, rig.GrantFlags(r.Mint("--write", "/")), []string{
		"--annotation", "io.kubernetes.cri.container-type=sandbox", "--annotation", "io.kubernetes.cri.sandbox-id=pause",
		r.Busybox(), "pause", "sh", "-c", "grep CapBnd /proc/self/status; grep grantfs /proc/mounts | cut -d' ' -f2 | grep -vx /; true",
	})...).Prints("CapBnd:\t0000000000000000")
	if runs := sandboxRuns(r); len(runs) > 0 {
		t.Errorf("it started the runs %+v", runs)
	}
}

func TestSandboxUsersAndDirectories(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/a", "one\n")
	token := r.Mint("--write", "src")
	image := r.Import(rig.Image{
		Name: "app", Config: oci.ImageConfig{User: "agent", WorkingDir: "/tmp", Volumes: map[string]struct{}{"/tmp": {}}},
	})
	r.Sandbox(token, image, "id -u; pwd; date > kept; echo two >> /workspace/src/a; grantfs sync 2>&- >&-").Run().Prints("1000\n/tmp")
	r.Holds("src/a", "one\ntwo\n")
	r.Get("outputs/rootfs/" + sandboxRuns(r)[0].ID + "/fs/tmp/kept") // an image's VOLUME is captured

	r.Sandbox(token, r.Busybox(), "pwd; echo three >> a", "--user", "4321", "--workdir", "/workspace/src", "--read-only").
		Run().Prints("/workspace/src")
	r.Holds("src/a", "one\ntwo\nthree\n")
}

func TestSandboxPod(t *testing.T) { onEachContainerd(t, rig.Options{}, testSandboxPod) }

func testSandboxPod(t *testing.T, r *rig.Rig) {
	token, inPod := r.Mint("--write", "/"), []string{"--annotation", "io.containerd.runc.v2.group=pod"}
	first := sandboxStart(r, token, "first",
		"echo shared > a; echo 1 > /tmp/mine; httpd -p 127.0.0.1:8080 -h /workspace; echo ready; read _; cat b", inPod...)

	r.CtrSandbox(r.Mint("--read", "**"), r.Busybox(), "true", inPod...).Run().Fails("another grant")
	r.Sandbox(token, r.Busybox(),
		"wget -qO b http://localhost:8080/a; echo 2 > /tmp/mine; wget -q http://closed.invalid || exit 3",
		append(inPod, "--annotation", "io.kubernetes.cri.container-name=second")...).Run().Exits(3, "403") // from the pod's gateway
	r.Holds("b", "shared\n")
	runs := sandboxRuns(r)
	if len(runs) != 1 || runs[0].State != api.StateRunning || len(r.Shims()) != 1 {
		t.Fatalf("got the runs %+v and the shims %v, want one of each", runs, r.Shims())
	}
	r.Holds("outputs/rootfs/"+runs[0].ID+"/second/fs/tmp/mine", "2\n")

	first.Wait().Prints("ready\nshared")
	r.Grantfs("logs", runs[0].ID).Exits(0, "403")
	r.Grantfs("logs", "--container", sandboxInspect(r, "first", ".ID"), runs[0].ID).Prints("ready\nshared")
	r.Holds("outputs/rootfs/"+runs[0].ID+"/"+sandboxInspect(r, "first", ".ID")+"/fs/tmp/mine", "1\n")
}

func TestSandboxPodOfAKilledShim(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint()
	var boxes []*rig.Process
	for _, name := range []string{"one", "two"} {
		boxes = append(boxes, sandboxStart(r, token, name, "echo "+name+" > /tmp/mine; echo ready; exec sleep 600", "--rm",
			"--annotation", "io.containerd.runc.v2.group=pod", "--annotation", "io.kubernetes.cri.container-name="+name))
	}
	r.Nerdctl("pause", "two").OK()
	r.Check(syscall.Kill(r.Shims()[0], syscall.SIGKILL))
	for _, box := range boxes {
		box.Wait().Fails()
	}
	sandboxNoTrace(r)
	for _, name := range []string{"one", "two"} {
		r.Holds("outputs/rootfs/"+sandboxRuns(r)[0].ID+"/"+name+"/fs/tmp/mine", name+"\n")
	}
}
