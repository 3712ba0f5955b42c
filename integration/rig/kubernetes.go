package rig

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// NodeIP is the address at which pods reach the rig.
const NodeIP = "10.77.0.1"

const (
	clusterDir = "/run/cluster"
	// One key pair is the authority, every server's certificate and every client's, and signs service accounts' tokens.
	clusterCert, clusterKey = clusterDir + "/all.crt", clusterDir + "/all.key"
	kubeconfig              = clusterDir + "/kubeconfig"
	serviceRange, apiIP     = "10.78.0.0/24", "10.78.0.1"
	// restartRequest exists from when something calls systemctl until the rig has restarted containerd.
	restartRequest = clusterDir + "/restart"
	podNetworkFile = "/etc/cni/net.d/pods.conflist"

	kubeletFlags = "--kubeconfig=" + kubeconfig + " --config=" + clusterDir + "/kubelet.yaml"
	// The zeros keep kube-proxy from setting sysctls. Its rules are in its node's network namespace.
	proxyFlags = "--kubeconfig=" + kubeconfig + " --oom-score-adj=0 --conntrack-max-per-core=0" +
		" --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --iptables-localhost-nodeports=false"
)

// TunedRoot is where the options of the cluster's handler "tuned" tell runc to keep its state.
const TunedRoot = "/run/tuned"

// ClusterContainerd is the configuration with which a cluster's containerd starts.
const ClusterContainerd = `version = 3
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "localhost/pause:latest"

[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true # a machine that lacks CAP_SYS_RESOURCE cannot lower a score
  cni = {bin_dirs = ["` + distroDir + `/lib/cni"]}

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.tuned]
  runtime_type = "` + Runtime + `"
  pod_annotations = ["io.grantfs.*"]
  options = {Root = "` + TunedRoot + `"}
`

func podNetwork(subnet string) string {
	return `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
		"ipam": {"type": "host-local", "subnet": "` + subnet + `", "routes": [{"dst": "0.0.0.0/0"}]}}]}`
}

var clusterFiles = map[string]string{
	"/etc/containerd/config.toml": ClusterContainerd,
	podNetworkFile:                podNetwork("10.79.0.0/24"),
	kubeconfig: `{apiVersion: v1, kind: Config, current-context: rig,
  contexts: [{name: rig, context: {cluster: rig, user: rig}}],
  clusters: [{name: rig, cluster: {server: "https://` + NodeIP + `:6443", certificate-authority: all.crt}}],
  users: [{name: rig, user: {client-certificate: all.crt, client-key: all.key}}]}`,
	clusterDir + "/kubelet.yaml": `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: all.crt}, anonymous: {enabled: false}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
tlsCertFile: all.crt
tlsPrivateKeyFile: all.key
resolvConf: ""
podLogsDir: /var/lib/pod-logs
volumePluginDir: /var/lib/volume-plugins
evictionHard: {}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: 20000
makeIPTablesUtilChains: false
protectKernelDefaults: true
`,
}

var clusterPrograms = map[string]string{
	// The kubelet insists on six sysctls, and writes to /var/log. Both are stand-ins, in a mount namespace of its own.
	clusterDir + "/kubelet": `#!/usr/bin/env -S unshare --mount --propagation unchanged sh -e
mount -t tmpfs tmpfs /var/log
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p ` + clusterDir + `)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done
exec kubelet "$@"
`,
	"/usr/local/bin/systemctl": `#!/bin/sh -e
[ "$*" = "restart containerd" ]
touch ` + restartRequest + `
while [ -e ` + restartRequest + ` ]; do sleep 0.1; done
`,
	"/usr/local/bin/containerd": "#!/bin/sh\nexec " + cacheDir + "/bin/containerd \"$@\"\n",
}

// Cluster is a rig's Kubernetes.
type Cluster struct {
	r *Rig
	// archives hold the images that a node begins with.
	archives []string
	daemons  []*Daemon
}

// Kubernetes makes the rig a cluster of one node, with a /usr/local/bin of its own and these images. It has no DNS.
// Call it before anything has started containerd.
func (r *Rig) Kubernetes(archives ...string) *Cluster {
	r.t.Helper()
	r.layOutCluster()
	etcd := r.startDaemon("127.0.0.1:2379", "etcd", "--data-dir="+clusterDir+"/etcd")
	serving := []string{"--tls-cert-file=" + clusterCert, "--tls-private-key-file=" + clusterKey}
	api := r.startDaemon("127.0.0.1:6443", append([]string{
		"kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address=" + NodeIP, "--allow-privileged",
		"--service-cluster-ip-range=" + serviceRange, "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + clusterCert, "--service-account-signing-key-file=" + clusterKey,
		"--client-ca-file=" + clusterCert, "--kubelet-client-certificate=" + clusterCert, "--kubelet-client-key=" + clusterKey,
		"--kubelet-preferred-address-types=InternalIP", "--enable-priority-and-fairness=false", "--authorization-mode=RBAC",
	}, serving...)...)

	pause := Image{Name: "pause"}
	pause.Config.Cmd, pause.Config.User = []string{"sleep", "inf"}, "65535:65535" // the user of Kubernetes' own
	r.Import(pause)
	r.Busybox()
	c := &Cluster{r: r, archives: append(archives, r.Dir+"/pause.tar", r.Dir+"/busybox.tar")}
	for _, archive := range c.archives {
		r.Ctr("--namespace", "k8s.io", "images", "import", archive).OK()
	}
	r.Eventually("the API server", func() bool { return r.Kubectl("get", "--raw", "/readyz").Status == 0 })

	serving = append(serving, "--kubeconfig="+kubeconfig, "--leader-elect=false")
	kubelet := r.startDaemon("127.0.0.1:10250", append([]string{
		clusterDir + "/kubelet", "--hostname-override=" + FirstNode, "--node-ip=" + NodeIP, "--cgroup-root=/" + os.Getenv(namespaceVar),
	}, strings.Fields(kubeletFlags)...)...)
	controllers := r.startDaemon("127.0.0.1:10257", append([]string{
		"kube-controller-manager", "--root-ca-file=" + clusterCert,
		"--controllers=deployment,replicaset,daemonset,endpointslice,serviceaccount,root-ca-cert-publisher,nodelifecycle",
	}, serving...)...)
	scheduler := r.startDaemon("127.0.0.1:10259", append([]string{"kube-scheduler"}, serving...)...)
	proxy := r.startDaemon("127.0.0.1:10256", append([]string{"kube-proxy", "--hostname-override=" + FirstNode}, strings.Fields(proxyFlags)...)...)
	c.daemons = []*Daemon{kubelet, scheduler, proxy, api, etcd}

	r.t.Cleanup(func() {
		if r.t.Failed() {
			r.t.Logf("%s", r.Sh("/", `kubectl get pods --all-namespaces -o wide; tail /var/lib/pod-logs/*/*/*.log
				kubectl get events --all-namespaces --field-selector type=Warning,reason!=MissingClusterDNS`).Stdout)
			return
		}
		controllers.Kill()
		// Sandboxes go first, while there is a grantd for their runs to finish with.
		r.Sh("/", `kubectl delete pods --all-namespaces --field-selector metadata.namespace!=grantfs --grace-period=1
			kubectl delete pods --all --all-namespaces --grace-period=1`).OK()
		for _, d := range c.daemons {
			d.Kill()
		}
		// containerd keeps a pod's user namespace, and the memory of one whose pause container was killed, until
		// the kubelet next collects garbage.
		r.Sh("/", `findmnt -rno TARGET | awk '/sandboxes.*(shm|user)$/' | xargs -r umount`).OK()
		// A containerd that restarts while an ordinary pod comes or goes can forget that pod's shim.
		for _, pid := range r.PIDs("containerd-shim-runc-v2") {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
		}
		r.Eventually("the cgroups to empty", func() bool { return removeCgroups() == nil })
	})
	return c
}

func (r *Rig) layOutCluster() {
	// The machine may have Kubernetes' programs, or runc, in the directory that is about to be covered.
	const covered = clusterDir + "/covered"
	r.Check(os.MkdirAll(covered, 0o755))
	r.Bind("/usr/local/bin", covered)
	r.setenv("PATH", cacheDir+"/kubelet:"+cacheDir+"/runc:"+os.Getenv("PATH")+":"+covered)
	r.setenv("KUBECONFIG", kubeconfig)
	r.setenv("KUBECACHEDIR", clusterDir+"/cache")
	r.SmallDisk("/usr/local/bin", "512m")
	for path, text := range clusterFiles {
		r.WriteFile(path, text)
	}
	for path, text := range clusterPrograms {
		r.Check(os.WriteFile(path, []byte(text), 0o755))
	}
	r.makeCgroup(os.Getenv(namespaceVar))
	r.Sh(clusterDir, `
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout all.key -out all.crt \
			-subj /O=system:masters/CN=rig -addext subjectAltName=IP:127.0.0.1,IP:`+NodeIP+`,IP:`+secondIP+`,IP:`+apiIP+`
		ip address add `+NodeIP+` dev lo
		ip route add `+serviceRange+` dev lo src `+NodeIP).OK()
	// The rigs of one test share a network namespace.
	r.t.Cleanup(func() {
		r.Sh("/", "ip address del "+NodeIP+"/32 dev lo; for table in filter nat mangle; do iptables -t $table -F; done").OK()
	})
}

// makeCgroup makes a cgroup in every hierarchy, as a kubelet expects of its root.
func (r *Rig) makeCgroup(name string) {
	for _, m := range r.mountTable() {
		if strings.HasPrefix(m.FSType, "cgroup") {
			r.Check(os.MkdirAll(filepath.Join(m.Mountpoint, name), 0o755))
		}
	}
}

func (r *Rig) startDaemon(address string, args ...string) *Daemon {
	r.t.Helper()
	d := &Daemon{r: r, Args: args, network: "tcp", address: address}
	d.Start()
	return d
}

// Kubectl runs kubectl.
func (r *Rig) Kubectl(args ...string) Result {
	r.t.Helper()
	return r.Command(append([]string{"kubectl"}, args...)...).Run()
}

// WaitAsSystemd waits for a process, and meanwhile restarts containerd whenever systemctl is asked to.
func (r *Rig) WaitAsSystemd(p *Process) Result {
	r.t.Helper()
	for !poll(patience, func() bool {
		if _, err := os.Stat(restartRequest); err == nil {
			r.Containerd.Stop()
			r.Containerd.Start()
			r.Check(os.Remove(restartRequest))
		}
		return p.Ended()
	}) {
	}
	return p.Wait()
}
