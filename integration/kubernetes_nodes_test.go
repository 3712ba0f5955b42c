package integration

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/integration/rig"
)

// clusterCallers is added to the cluster's policy. Each caller's API key is its name.
var clusterCallers = fmt.Sprintf(`  - {names: operator, roles: admin}
  - {names: dev, mint: {read: "s3://demo/**", write: "s3://demo/**", network: open, expose: 3000, images: ["busybox:1.37", "localhost:1/none"]}}
api_keys:
  - {name: operator, sha256: %x}
  - {name: dev, sha256: %x}
`, sha256.Sum256([]byte("operator")), sha256.Sum256([]byte("dev")))

func TestKubernetesNodes(t *testing.T) {
	k, second := installKubernetes(t, true)
	k.WriteFile(k.Dir+"/pods.yaml", strings.ReplaceAll(k.ReadFile("testdata/pods-on-nodes.yaml"), "TOKEN", k.mint()))
	k.Kubectl("create", "-f", k.Dir+"/pods.yaml").OK()
	run := func(name string, test func(*testing.T, cluster)) {
		t.Run(name, func(t *testing.T) { test(t, cluster{k.For(t)}) })
	}
	run("admission", testAdmission)
	run("a node acts only as its own runs", func(t *testing.T, k cluster) {
		k.await("waiting", "{.status.phase}", "Running")
		own, other := k.dial(k.nodeFile("second", second.Command("cat", "/etc/grantfs/node.token").Run().OK())), k.dial(conf.NodeFile)
		runs, err := own.Runs(t.Context(), api.RunFilter{Pod: "waiting", Node: rig.SecondNode})
		if err != nil || len(runs) != 1 {
			t.Fatalf("the second node sees the runs %+v, %v", runs, err)
		}
		id := runs[0].ID
		if _, err := other.FindRun(t.Context(), id); api.CodeOf(err) != api.CodeNotFound {
			t.Errorf("the first node looked up the second's run, with the error %v", err)
		}
		if _, err := other.As(id).Grant(t.Context()); err == nil || !strings.Contains(err.Error(), "grantfs-node/node@node has started no run") {
			t.Errorf("the first node acted as the second's run, with the error %v", err)
		}
		_, err = own.As(id).Grant(t.Context())
		k.Check(err)
	})
	run("replay and resume", testPodFollowUps)
	run("service", func(t *testing.T, k cluster) { testService(t, k, second) })
}

// nodeFile writes the configuration of a machine that calls the cluster's grantd with a credential, and returns its path.
func (k cluster) nodeFile(name, credential string) string {
	dir := k.Dir + "/" + name
	k.WriteFile(dir+"/node.yaml", k.ReadFile(conf.NodeFile))
	k.WriteFile(dir+"/ca.crt", k.ReadFile("/etc/grantfs/ca.crt"))
	k.WriteFile(dir+"/node.token", credential)
	return dir + "/node.yaml"
}

func (k cluster) dial(nodeFile string) *api.Client {
	node, err := conf.LoadNode(nodeFile)
	k.Check(err)
	client, err := node.Dial()
	k.Check(err)
	return client
}

// testPodFollowUps replays and resumes on the first node what ran on the second.
func testPodFollowUps(t *testing.T, k cluster) {
	k.ends("steps", "Succeeded")
	k.Holds("outputs/result", "one\n")
	id := k.finishedRun("steps").ID
	t.Setenv("GRANTFS_NODE_CONFIG", k.nodeFile("operator", "operator"))
	k.Grantfs("runs", "replay", id).Exits(0, "2 of 2 outputs matched")
	k.Grantfs("runs", "resume", id).Exits(125, "the containers prepare, ", "--container")
	k.Grantfs("runs", "resume", id, "--container", "main", "--", "sh", "-c", "cat /tries ~/.login").Prints("try\ntry\nprivate")
	k.Grantfs("runs", "resume", id, "--container", "prepare", "--", "sh", "-c", "id -u; pwd; cat mine").Prints("1000\n/tmp\nprepared")
}

func testAdmission(t *testing.T, k cluster) {
	const service, sandboxes = "--as=system:serviceaccount:grantfs:serve", "--namespace=grantfs-sandboxes"
	// With every right and no Pod Security Standard, only the admission policy stands in the service's way.
	k.Sh("/", `kubectl create namespace grantfs-sandboxes
		kubectl create clusterrolebinding wide --clusterrole=cluster-admin --serviceaccount=grantfs:serve
		kubectl wait -n grantfs-sandboxes serviceaccount/default --for create`).OK()
	defer k.Command("kubectl", "delete", "clusterrolebinding/wide").Run()
	create := func(metadata, pod, container string, flags ...string) rig.Result {
		cmd := k.Command(append([]string{"kubectl", "create", "--dry-run=server", "-f", "-"}, flags...)...)
		cmd.Stdin = strings.NewReader(fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: p, %s}
spec: {automountServiceAccountToken: false, containers: [{name: c, image: busybox, %s}], %s}`, metadata, container, pod))
		return cmd.Run()
	}
	const granted, class = "annotations: {io.grantfs.grant: token}", "runtimeClassName: grantfs, "
	create("", "", "").OK()
	create(granted, class, "").OK()
	create(granted, class, "", service, sandboxes).OK()
	create(granted, "", "").Fails("add runtimeClassName: grantfs")
	create(granted, class, "", sandboxes).Fails("only grantfs serve creates pods")
	create(granted, class, "", service).Fails("it creates none elsewhere")
	create("", "", "", service, sandboxes).Fails("needs runtimeClassName: grantfs")
	for _, c := range []struct{ pod, container, want string }{
		{pod: "hostPID: true", want: "a node's namespaces"},
		{pod: "nodeName: node", want: "choose its node"},
		{pod: "volumes: [{name: v, hostPath: {path: /var/lib/listed}}]", want: "no volumes"},
		{pod: "securityContext: {seccompProfile: {type: Unconfined}}", want: "no securityContext"},
		{container: "securityContext: {privileged: true}", want: "cannot be privileged"},
		{container: "envFrom: [{secretRef: {name: s}}]", want: "no variables from the cluster"},
		{container: "ports: [{containerPort: 80, hostPort: 80}]", want: "no ports"},
	} {
		create(granted, class+c.pod, c.container, service, sandboxes).Fails(c.want)
	}
}
