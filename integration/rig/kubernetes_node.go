package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The names of a cluster's nodes. The first is the rig itself.
const (
	FirstNode  = "node"
	SecondNode = "second"
)

const secondIP, secondPods = "10.77.0.2", "10.79.1.0/24"

// secondNodeInit is the second node's first process. Its arguments are a directory on disk for /var/lib, and the
// archives of its images. It has a PID namespace because the installer finds a node's files through process 1.
const secondNodeInit = `#!/usr/bin/env -S unshare --mount --uts --pid --fork --kill-child --mount-proc bash -e
disk=$1
shift
hostname ` + SecondNode + `
mkdir -p "$disk/lib" "$disk/run" /etc/grantfs
mount -t tmpfs -o mode=755 tmpfs "$disk/run"
mkdir "$disk/run/cluster" "$disk/run/lock"
mount --rbind ` + clusterDir + ` "$disk/run/cluster"
mount --no-mtab --move "$disk/run" /run
mount --bind "$disk/lib" /var/lib
mount --make-shared /run
mount --make-shared /var/lib
for dir in /etc/grantfs /etc/containerd /etc/cni /usr/local/bin; do
	mount -t tmpfs -o mode=755 tmpfs $dir
done
cp -r ` + secondFiles + `/* /

while :; do
	containerd &
	echo $! >/run/containerd.pid
	wait $! || :
done &
until ctr version >/dev/null 2>&1; do sleep 0.1; done
for archive; do ctr --namespace k8s.io images import "$archive"; done
kube-proxy --hostname-override=` + SecondNode + ` ` + proxyFlags + ` &
` + clusterDir + `/kubelet --hostname-override=` + SecondNode + ` --node-ip=` + secondIP + ` ` + kubeletFlags + ` \
	--cgroup-root="/$` + namespaceVar + `/` + SecondNode + `"
`

// secondFiles holds what the second node copies into its root.
const secondFiles = clusterDir + "/second.files"

const secondSystemctl = `#!/bin/sh -e
[ "$*" = "restart containerd" ]
old=$(cat /run/containerd.pid)
kill "$old"
while [ -e "/proc/$old" ] || ! ` + cacheDir + `/bin/ctr version >/dev/null 2>&1; do sleep 0.1; done
`

// Node is a cluster's second node. It has its own kubelet, containerd, files, processes and network.
type Node struct{ init *Daemon }

// AddNode starts the second node, with the images that the first began with, and waits until it is ready.
func (c *Cluster) AddNode() *Node {
	r := c.r
	r.t.Helper()
	const program, network = clusterDir + "/" + SecondNode, clusterDir + "/second.net"
	for path, text := range map[string]string{
		program: secondNodeInit,
		secondFiles + "/etc/containerd/config.toml": ClusterContainerd,
		secondFiles + podNetworkFile:                podNetwork(secondPods),
		secondFiles + "/usr/local/bin/systemctl":    secondSystemctl,
		secondFiles + "/usr/local/bin/containerd":   clusterPrograms["/usr/local/bin/containerd"],
	} {
		r.WriteFile(path, text)
		r.Check(os.Chmod(path, 0o755))
	}
	r.makeCgroup(filepath.Join(os.Getenv(namespaceVar), SecondNode))
	r.Sh("/", strings.NewReplacer("NET", network, "FIRST", NodeIP, "SECOND", secondIP, "PODS", secondPods).Replace(`
		touch NET
		unshare --net=NET ip link set lo up
		ip link add second type veth peer name eth0 netns NET
		ip address add FIRST peer SECOND dev second
		ip link set second up
		ip route add PODS via SECOND
		nsenter --net=NET sh -ec 'ip address add SECOND peer FIRST dev eth0; ip link set eth0 up; ip route add default via FIRST'`)).OK()
	n := &Node{&Daemon{
		r: r, Args: slices.Concat([]string{"nsenter", "--net=" + network, program, r.TempDir()}, c.archives),
		network: "tcp", address: secondIP + ":10250",
	}}
	n.init.Start()
	c.daemons = append(c.daemons, n.init)
	r.Sh("/", "umount "+network).OK() // from now on the network ends with the node
	r.Eventually("the second node", func() bool {
		return r.Kubectl("get", "node/"+SecondNode, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`).Stdout == "True"
	})
	return n
}

// Command prepares a command that runs on the node.
func (n *Node) Command(args ...string) *Cmd {
	pid := n.init.PID()
	return n.init.r.Command(slices.Concat([]string{
		"nsenter", fmt.Sprint("--target=", pid), "--mount", "--uts", "--net", fmt.Sprintf("--pid=/proc/%d/ns/pid_for_children", pid),
	}, args)...)
}
