package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/postgres"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestKubernetes(t *testing.T) {
	k, _ := installKubernetes(t, false)
	const nodeToken = "/etc/grantfs/node.token"
	token := k.ReadFile(nodeToken)
	k.Sh("/", "echo >> "+nodeToken).OK() // still valid, but no longer what the kubelet has
	doomed := k.mint()
	k.startPods(strings.NewReplacer("CLOSED", k.mint(), "OPEN", k.mint("--network", "open"), "DOOMED", doomed,
		"IN_USER_NAMESPACE", strconv.Quote(inUserNamespace)))
	run := func(name string, test func(*testing.T, cluster)) {
		t.Run(name, func(t *testing.T) { test(t, cluster{k.For(t)}) })
	}

	run("init container and two containers", func(t *testing.T, k cluster) {
		k.ends("pair", "Succeeded")
		k.Holds("outputs/init", "prepared\n")
		k.Holds("outputs/fetched", "scratch\n") // it was never published, so the containers share a mount and a loopback
		k.Holds("outputs/interfaces", "lo\n")
		k.Holds("outputs/visible", "a\n")
		run := k.finishedRun("pair")
		for file, want := range map[string]string{"first/fs/mine": "0\n", "server/fs/mine": "1\n", "client/fs/tmp/mine": "2\n"} {
			k.Holds("outputs/rootfs/"+run.ID+"/"+file, want)
		}
		if captured := k.Keys("outputs/rootfs/" + run.ID); len(captured) != 6 || run.Exit.Status() != 0 || run.ImageDigest == "" {
			t.Errorf("got the run %+v with the exit %+v and the capture %q", run, run.Exit, captured)
		}
	})
	run("volumes and no service account", func(t *testing.T, k cluster) {
		if got := k.ends("volumes", "Succeeded").Message; got != "farewell\n" {
			t.Errorf("got the termination message %q", got)
		}
		k.Holds("outputs/volumes", `shared hellohellocolour="green"listed`+"\n")
		k.Holds("outputs/host-interfaces", "lo\n")
		asked, got := k.field("volumes", "{.spec.containers[0].volumeMounts}"), k.Get("outputs/mounts")
		if !strings.Contains(asked, "serviceaccount") || strings.Contains(got, "serviceaccount") || !strings.Contains(got, "/workspace") {
			t.Errorf("the pod asked for %s and got:\n%s", asked, got)
		}
	})
	run("user namespace", func(t *testing.T, k cluster) {
		k.ends("shifted", "Succeeded")
		wantUnshifted(t, k.Rig, "outputs/rootfs/"+k.finishedRun("shifted").ID+"/main")
	})
	run("a handler's options", func(_ *testing.T, k cluster) {
		k.await("tuned", "{.status.phase}", "Running")
		id := strings.TrimPrefix(k.field("tuned", "{.status.containerStatuses[0].containerID}"), "containerd://")
		k.Command("runc", "--root", rig.TunedRoot+"/k8s.io", "state", id).Run().OK()
	})
	run("refusals", func(t *testing.T, k cluster) {
		for pod, want := range map[string]string{
			"other/lifted": "other/builder", "no-grant": "annotation io.grantfs.grant: TOKEN", "secret": "kubernetes.io~secret/key",
			"privileged": "a privileged container", "shared-processes": "shareProcessNamespace", "host-ipc": "hostIPC",
			"host-network": "hostNetwork",
		} {
			if got := k.ends(pod, "Failed"); got.Reason != "StartError" || !strings.Contains(got.Message, want) {
				t.Errorf("%s ended with %+v, want a message with %q", pod, got, want)
			}
		}
		if _, wrote := k.Lookup("outputs/refused"); wrote {
			t.Error("a refused container ran")
		}
	})
	run("probes", func(t *testing.T, k cluster) {
		const ready = "{.status.containerStatuses[*].ready}" // the exec, HTTP and TCP probes
		k.await("open", ready, "true true true")
		k.await("closed", ready, "true false false")
		k.Command("kubectl", "events", "--for", "pod/closed", "--watch").Start().Await("connection refused")
		if _, err := fetch(k.field("closed", "{.status.podIP}") + ":8080/src/a"); err == nil {
			t.Error("a pod whose network is not open answered")
		}
	})
	run("traffic", func(_ *testing.T, k cluster) {
		k.Kubectl("expose", "pod/open", "--port", "80", "--target-port", "8080").OK()
		service := k.Kubectl("get", "service/open", "-o", "jsonpath={.spec.clusterIP}").OK()
		k.Eventually("an answer through the Service", func() bool {
			body, _ := fetch(service + "/src/a")
			return body == "one\n"
		})
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "outside") }))
		defer server.Close()
		url := "http://" + k.Link(rig.NodeIP, server.Listener.Addr().String()).Address
		k.Kubectl("exec", "open", "--", "wget", "-qO-", url).Prints("outside")
		k.Kubectl("exec", "closed", "--", "wget", "-qO-", url).Fails("403")
	})
	run("restart", func(_ *testing.T, k cluster) {
		k.ends("restarts", "Succeeded")
		k.Holds("outputs/tries", "try\ntry\n")
		run := k.finishedRun("restarts")
		k.Holds("outputs/rootfs/"+run.ID+"/main/fs/tries", "try\n")
		k.Holds("outputs/rootfs/"+run.ID+"/main.1/fs/tries", "try\ntry\n")
		k.wantStatus(run, 0)
	})
	run("revocation", func(_ *testing.T, k cluster) {
		k.await("revoked", "{.status.phase}", "Running")
		k.grantfs("grant", "revoke", doomed)
		k.wantStatus(k.finishedRun("revoked"), 77)
		k.await("revoked", "{.status.containerStatuses[0].lastState.terminated.message}", "revoked")
		k.Kubectl("annotate", "--overwrite", "pod/revoked", "io.grantfs.grant="+k.mint()).OK() // for a later subtest
	})
	run("deletion during a publish", func(t *testing.T, k cluster) {
		k.await("deleted", "{.status.phase}", "Running")
		stall := k.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("slow"))
		id := strings.TrimPrefix(k.field("deleted", "{.status.containerStatuses[0].containerID}"), "containerd://")
		deletion := k.Command("kubectl", "delete", "pod/deleted", "--grace-period=1").Start()
		k.Eventually("the publish, and the kubelet to lose patience", func() bool {
			return stall.Hits() > 0 && strings.Contains(k.Containerd.Log(), `Kill container \"`+id)
		})
		k.await("deleted", "{.status.phase}", "Running")
		if deletion.Ended() {
			t.Fatal("the pod went before its publish")
		}
		stall.Remove()
		deletion.Wait().OK()
		k.Holds("outputs/slow", "last words\n")
		k.wantStatus(k.finishedRun("deleted"), 0)
	})
	run("death of a shim", func(t *testing.T, k cluster) {
		k.await("crashed", "{.status.phase}", "Running")
		k.Kubectl("exec", "crashed", "--", "sh", "-c", "echo kept > outputs/crashed; echo kept > /mine").OK()
		k.Check(syscall.Kill(k.shimOf("crashed"), syscall.SIGKILL))
		if got := k.ends("crashed", "Failed"); got.ExitCode != 255 {
			t.Errorf("the container ended with %+v", got)
		}
		k.Holds("outputs/rootfs/"+k.finishedRun("crashed").ID+"/main/fs/mine", "kept\n")
		k.Holds("outputs/crashed", "kept\n")
	})
	run("the node's token follows the kubelet's", func(_ *testing.T, k cluster) {
		k.Eventually("the token to be copied again", func() bool { return k.ReadFile(nodeToken) == token })
	})
	run("upgrade under running pods", func(t *testing.T, k cluster) {
		const shim, config = "/usr/local/bin/containerd-shim-grantfs-v1", "/etc/containerd/config.toml"
		containerd, edited := k.Containerd.PID(), k.ReadFile(config)
		k.Kubectl("rollout", "restart", "-n", "grantfs-node", "daemonset/installer").OK()
		k.Kubectl("rollout", "restart", "-n", "grantfs", "deployment/grantd").OK()
		k.WaitAsSystemd(k.Script("/", `kubectl rollout status -n grantfs-node daemonset/installer
			kubectl rollout status -n grantfs deployment/grantd`).Start()).OK()
		if k.Containerd.PID() != containerd || k.ReadFile(config) != edited || !strings.HasPrefix(edited, rig.ClusterContainerd) {
			t.Errorf("containerd was restarted, or its configuration changed:\n%s", k.ReadFile(config))
		}
		if program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", k.shimOf("closed"))); program != shim+" (deleted)" {
			t.Errorf("a pod's shim runs %q, want the one that was replaced", program)
		}
	})
	run("new grant for a revoked pod", func(_ *testing.T, k cluster) {
		k.await("revoked", "{.status.containerStatuses[0].ready}", "true")
	})
	run("a pod outlives the upgrade and containerd", func(_ *testing.T, k cluster) {
		k.Containerd.Restart()
		k.Eventually("an exec", func() bool { return k.Kubectl("exec", "closed", "--", "true").Status == 0 })
		k.Kubectl("exec", "closed", "--", "sh", "-c", "echo still > outputs/upgraded; grantfs sync").OK()
		k.Holds("outputs/upgraded", "still\n")
		k.await("closed", "{.status.containerStatuses[*].restartCount}", "0 0 0")
	})
}

// cluster is a rig with Kubernetes, and in it the grantd that its nodes use.
type cluster struct{ *rig.Rig }

// installKubernetes follows docs/kubernetes.md, up to and including its example. With twoNodes it returns the second.
func installKubernetes(t *testing.T, twoNodes bool) (_ cluster, second *rig.Node) {
	k := cluster{rig.New(t, rig.Options{Timeout: 20 * time.Minute})}
	k.Put("src/a", "one\n")
	k.Put("src/key.pem", "private\n")
	ledger := startPostgres(k.Rig)
	nodes := k.Kubernetes(k.ReleaseImages("latest"))
	tag := []string{"ctr", "--namespace", "k8s.io", "images", "tag", k.Busybox(), "docker.io/library/busybox:1.37"}
	k.Command(tag...).Run().OK()
	if twoNodes {
		second = nodes.AddNode()
		second.Command(tag...).Run().OK()
	}

	_, ledgerPort, _ := strings.Cut(k.Link(rig.NodeIP, ledger.Address).Address, ":")
	dir := k.manifests()
	k.Check(os.CopyFS(dir, os.DirFS(rig.Source()+"/docs/deploy/kubernetes")))
	k.WriteFile(dir+"/node.yaml", k.ReadFile(dir+"/node.yaml")+"host_paths: /var/lib/listed\n")
	k.WriteFile(dir+"/policy.yaml", k.ReadFile(dir+"/policy.yaml")+clusterCallers)
	k.WriteFile(dir+"/grantd.env", strings.Join([]string{
		"AWS_ENDPOINT_URL=http://" + k.Link(rig.NodeIP, strings.TrimPrefix(k.Proxy.URL, "http://")).Address,
		"AWS_ACCESS_KEY_ID=" + rig.AccessKey, "AWS_SECRET_ACCESS_KEY=" + rig.SecretKey, "AWS_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true",
		"PGHOST=" + rig.NodeIP, "PGPORT=" + ledgerPort, "PGDATABASE=postgres", "PGUSER=" + postgres.User,
		"PGPASSWORD=" + postgres.Password,
	}, "\n"))
	k.follow("Installing")
	k.follow("Running a pod")
	k.Holds("outputs/count", "2\n")
	return k, second
}

// manifests returns the copy of deploy/kubernetes.
func (k cluster) manifests() string { return k.Dir + "/deploy" }

// follow runs the commands under a heading of docs/kubernetes.md.
func (k cluster) follow(heading string) {
	for _, script := range manualTexts(k.Rig, "kubernetes.md", heading, "sh") {
		k.WaitAsSystemd(k.Script(k.manifests(), script).Start()).OK()
	}
}

// startPods starts all the pods of testdata/pods.yaml at once.
func (k cluster) startPods(tokens *strings.Replacer) {
	k.WriteFile("/var/lib/listed/data", "listed")
	k.WriteFile(k.Dir+"/pods.yaml", tokens.Replace(k.ReadFile("testdata/pods.yaml")))
	k.Sh(k.Dir, `kubectl create namespace other
		kubectl create configmap settings --from-literal greeting=hello
		kubectl create secret generic key --from-literal key=dummy
		kubectl create -f - <<< '{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "grantfs-tuned"}, "handler": "tuned"}'
		kubectl wait -n other serviceaccount/default --for create
		kubectl create -f pods.yaml`).OK()
}

func (k cluster) grantfs(args ...string) string {
	return k.Kubectl(append([]string{"exec", "-n", "grantfs", "deployment/grantd", "--", "grantfs"}, args...)...).OK()
}

func (k cluster) mint(scope ...string) string {
	return k.grantfs(append([]string{
		"grant", "mint", "--workspace", rig.Workspace, "--agent", "default/builder", "--read", "src", "--deny", "*.pem",
		"--write", "tmp", "--scratch", "tmp/*",
	}, scope...)...)
}

// get prepares the printing of a template for a pod, which is NAME or NAMESPACE/NAME.
func (k cluster) get(pod, template string, flags ...string) *rig.Cmd {
	namespace, name := path.Split(pod)
	return k.Command(append([]string{"kubectl", "get", "-n", strings.TrimSuffix(namespace, "/"), "pod/" + name, "-o", "jsonpath=" + template}, flags...)...)
}

func (k cluster) field(pod, template string) string { return k.get(pod, template).Run().OK() }

// await waits until a template's text for a pod contains want, and returns the rest of that text.
func (k cluster) await(pod, template, want string) (rest string) {
	watch := k.get(pod, template+`{"\n"}`, "--watch").Start()
	defer watch.Signal(syscall.SIGKILL)
	watch.Await(want)
	k.Eventually("the end of the line", func() (whole bool) {
		_, rest, _ = strings.Cut(watch.Output(), want)
		rest, _, whole = strings.Cut(rest, "\n")
		return whole
	})
	return rest
}

type containerEnd struct {
	ExitCode        int
	Reason, Message string
}

// ends waits for a pod's last phase, and returns how its first container ended.
func (k cluster) ends(pod, phase string) (end containerEnd) {
	k.Check(json.Unmarshal([]byte(k.await(pod, "{.status.phase}{.status.containerStatuses[0].state.terminated}", phase)), &end))
	return end
}

// finishedRun waits until a pod has had exactly one run, and that has finished.
func (k cluster) finishedRun(pod string) api.Run {
	var runs []api.Run
	k.Eventually("one finished run of "+pod, func() bool {
		runs = nil
		k.Check(json.Unmarshal([]byte(k.grantfs("runs", "ls", "--json")), &runs))
		runs = slices.DeleteFunc(runs, func(run api.Run) bool { return run.Pod != pod || run.State == api.StateRefused })
		return len(runs) == 1 && runs[0].State == api.StateFinished
	})
	return runs[0]
}

func (k cluster) wantStatus(run api.Run, want int) {
	if run.Exit.Status() != want {
		k.Check(fmt.Errorf("the run of %s ended with %+v, want %d", run.Pod, run.Exit, want))
	}
}

func (k cluster) shimOf(pod string) int {
	return k.Shims(k.Ctr("--namespace", "k8s.io", "containers", "ls", "--quiet",
		`labels."io.kubernetes.pod.name"==`+pod+`,labels."io.cri-containerd.kind"==sandbox`).OK())[0]
}

func fetch(address string) (string, error) {
	resp, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + address)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}
