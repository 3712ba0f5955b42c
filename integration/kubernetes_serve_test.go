package integration

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/shim/podtls"
)

// clusterService is a cluster's sandbox service, as the user dev calls it with no privilege.
type clusterService struct {
	cluster
	// home holds the caller's program and configuration.
	home, hosts string
}

// installService follows docs/kubernetes.md.
func installService(k cluster, second *rig.Node) clusterService {
	// A session resumes from its image's digest, which only a pull would have made known to the kubelet.
	pin := `ctr -n k8s.io images tag localhost/busybox:latest \
		"docker.io/library/busybox@$(ctr -n k8s.io images ls name==localhost/busybox:latest | grep -o 'sha256:[0-9a-f]*')"`
	k.Sh("/", pin).OK()
	second.Command("sh", "-ec", pin).Run().OK()
	k.follow("Sandboxes on demand")

	s := clusterService{cluster: k, home: k.Dir + "/dev", hosts: k.ReadFile("/etc/hosts")}
	file := k.nodeFile("dev", "dev")
	k.WriteFile(file, k.ReadFile(file)+"serve: https://serve.grantfs.svc:7480\n")
	k.WriteFile(s.home+"/ca.crt", k.ReadFile(k.manifests()+"/callers-ca.crt"))
	program, err := exec.LookPath("grantfs")
	k.Check(err)
	k.Command("cp", program, s.home).Run().OK()
	s.useAddress(k.Kubectl("get", "-n", "grantfs", "service/serve", "-o", "jsonpath={.spec.clusterIP}").OK())
	k.Eventually("the Service", s.answers)
	return s
}

// useAddress stands in for the cluster's DNS.
func (s clusterService) useAddress(ip string) {
	s.WriteFile("/etc/hosts", s.hosts+"\n"+ip+" serve.grantfs.svc\n")
}

func (s clusterService) answers() bool {
	return strings.Contains(s.call("pause", "nothing").Stderr, "dev has no sandbox")
}

func (s clusterService) command(args ...string) *rig.Cmd {
	return s.Command(slices.Concat([]string{
		"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "HOME=" + s.home, "GRANTFS_NODE_CONFIG=" + s.home + "/node.yaml",
		s.home + "/grantfs",
	}, args)...)
}

func (s clusterService) call(args ...string) rig.Result { return s.command(args...).Run() }

func (s clusterService) run(args ...string) *rig.Cmd {
	return s.command(append([]string{"run", "--workspace", rig.Workspace}, args...)...)
}

func (s clusterService) sh(session, script string) rig.Result {
	return s.call("exec", session, "--", "sh", "-ec", script)
}

// pods prints a template for each of the sandboxes' pods that the selectors choose.
func (s clusterService) pods(template string, selectors ...string) string {
	return s.Kubectl(append([]string{"get", "pods", "-n", "grantfs-sandboxes", "-o", "jsonpath={range .items[*]}" + template + " {end}"}, selectors...)...).OK()
}

func (s clusterService) replicas() []string {
	return strings.Fields(s.Kubectl("get", "pods", "-n", "grantfs", "-l", "app.kubernetes.io/name=grantfs-serve", "-o", "jsonpath={.items[*].status.podIP}").OK())
}

func testService(t *testing.T, k cluster, second *rig.Node) {
	service := installService(k, second)
	run := func(name string, test func(*testing.T, clusterService)) {
		t.Run(name, func(t *testing.T) {
			s := service
			s.cluster = cluster{k.For(t)}
			test(t, s)
		})
	}
	run("refusals", testServiceRefusals)
	run("a command to its end", func(_ *testing.T, s clusterService) {
		const text = "$(HOSTNAME) $$ $$(PATH) $"
		s.run("--user", "agent", "-w", "/tmp", "-e", "A=$(PATH)", "busybox:1.37", "--",
			"sh", "-c", `echo "$1|$A|$(id -un)|$PWD" | tee /workspace/outputs/literal`, "sh", text).Run().Prints(text + "|$(PATH)|agent|/tmp")
		s.Holds("outputs/literal", text+"|$(PATH)|agent|/tmp\n")
		s.call("runs", "replay", "last", "-e", "A=$(PATH)").Exits(0, "1 of 1 output matched")
	})
	run("another pod's container, resumed", func(_ *testing.T, s clusterService) {
		s.WriteFile(s.home+"/node.token", "operator")
		defer s.WriteFile(s.home+"/node.token", "dev")
		s.call("runs", "resume", s.finishedRun("steps").ID, "--container", "main", "--", "sh", "-c", "id -u; cat /tries").Prints("0\ntry\ntry")
	})
	run("an open network", func(_ *testing.T, s clusterService) {
		s.run("--network", "open", "busybox:1.37", "--", "sh", "-c",
			"netstat -ltn | grep -c :"+podtls.Port+"; ! wget -qO- --post-data {} http://127.0.0.1:"+podtls.Port+"/usage").Run().Prints("1")
	})
	run("a deleted pod", func(_ *testing.T, s clusterService) {
		id := s.run("-d", "busybox:1.37").Run().OK()
		s.sh(id, "echo kept > outputs/evicted").OK()
		s.Kubectl("delete", "pods", "-n", "grantfs-sandboxes", "-l", "grantfs/session="+id).OK()
		s.Holds("outputs/evicted", "kept\n")
		s.sh(id, "true").Exits(125, "has ended")
	})
	run("the SDK", testServiceSDK)
	run("a session", testServiceSession)
}

func testServiceRefusals(t *testing.T, s clusterService) {
	started := map[string]*rig.Process{
		"no node has room for the sandbox: 0/2 nodes": s.run("-d", "--memory", "100T", "busybox:1.37").Start(),
		"cannot pull localhost:1/none":                s.run("-d", "localhost:1/none").Start(),
		`grantfs: cannot run as "ghost"`:              s.run("-d", "--user", "ghost", "busybox:1.37").Start(),
	}
	for want, p := range started {
		p.Wait().Exits(125, want, "hint: ")
	}
	s.Eventually("their pods to go", func() bool { return s.pods("{.metadata.name}") == "" })
	for _, right := range []string{"get secrets -n grantfs-sandboxes", "create pods -n grantfs", "create pods --subresource exec -n grantfs-sandboxes"} {
		if got := s.Kubectl(strings.Fields("auth can-i --as system:serviceaccount:grantfs:serve " + right)...).Stdout; got != "no\n" {
			t.Errorf("may the service %s? %s", right, got)
		}
	}
}

func testServiceSDK(t *testing.T, s clusterService) {
	dir := sdkProject(t, s.Rig)
	script := s.Script(dir, s.call("env").OK()+"\nIMAGE=busybox:1.37 node pods.mjs")
	script.Env = []string{"NODE_EXTRA_CA_CERTS=" + s.home + "/ca.crt"}
	script.Timeout = buildTimeout
	script.Run().OK()
	s.Holds("outputs/by-sdk", "one\n")
}

func testServiceSession(t *testing.T, s clusterService) {
	id := s.run("-d", "--name", "dev", "--agent", "coder", "--read", "src", "--read", "outputs", "--write", "tmp", "--scratch", "tmp/*",
		"--memory", "500M", "--cpus", "0.5", "busybox:1.37").Run().OK()
	live := []string{"-l", "grantfs/session=" + id, "--field-selector", "status.phase=Running"}
	const resources = `{"limits":{"cpu":"500m","memory":"500M"},"requests":{"cpu":"50m","memory":"50M"}}`
	if got := s.pods("{.spec.runtimeClassName} {.spec.containers[0].resources}", live...); got != "grantfs "+resources {
		t.Errorf("the pod has %s", got)
	}
	s.sh("dev", "echo root > /mine; echo private > ~/.login; echo scratch > tmp/note; echo shared > outputs/shared").OK()
	replicas := s.replicas()
	if len(replicas) != 2 {
		t.Fatalf("got the replicas %q", replicas)
	}
	for _, ip := range replicas {
		s.useAddress(ip)
		s.sh("dev", "cat src/a").Prints("one")
	}
	s.sh("dev", "grantfs spawn --agent reviewer --read outputs/shared -- cp outputs/shared outputs/review; cat outputs/review").Prints("shared")

	before := s.pods("{.spec.nodeName}", live...)
	s.Kubectl("cordon", before).OK()
	s.call("pause", "dev").OK()
	s.Eventually("the pod to end", func() bool { return s.pods("{.metadata.name}", live...) == "" })
	s.sh("dev", "cat /mine ~/.login tmp/note outputs/review").Prints("root\nprivate\nscratch\nshared")
	s.Kubectl("uncordon", before).OK()
	if after := s.pods("{.spec.nodeName}", live...); after == before || after == "" {
		t.Errorf("the session moved from %q to %q", before, after)
	}

	pod := s.pods("{.metadata.name}", live...)
	s.sh("dev", "echo in memory > /dev/shm/note").OK()
	s.Sh("/", `kubectl delete pods -n grantfs -l app.kubernetes.io/name=grantfs-serve --grace-period=1
		kubectl rollout status -n grantfs deployment/serve`).OK()
	s.useAddress(s.Kubectl("get", "-n", "grantfs", "service/serve", "-o", "jsonpath={.spec.clusterIP}").OK())
	s.Eventually("the new replicas", s.answers)
	s.sh("dev", "cat /dev/shm/note; echo last > outputs/last").Prints("in memory")
	s.Eventually("the ended pods to be swept", func() bool { return s.pods("{.metadata.name}") == pod })

	s.call("stop", "dev").OK()
	s.Holds("outputs/last", "last\n")
	s.Holds("outputs/rootfs/"+strings.TrimPrefix(pod, "grantfs-")+"/sandbox/fs/mine", "root\n")
	s.sh("dev", "true").Exits(125)
}
