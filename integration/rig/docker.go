package rig

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
)

// trixieDir holds packages of Debian 13.
const trixieDir = cacheDir + "/trixie/usr"

const dockerSocket = "/run/docker.sock"

// dockerd would raise a limit of the whole machine. It sees a stand-in, in a mount namespace of its own.
const dockerdScript = `#!/usr/bin/env -S unshare --mount --propagation unchanged sh -e
echo 1000000 >/run/root_maxkeys
mount --bind /run/root_maxkeys /proc/sys/kernel/keys/root_maxkeys
exec ` + trixieDir + `/sbin/dockerd
`

// DockerOptions vary the Docker of a rig.
type DockerOptions struct {
	// ContainerdStore keeps images in containerd, and not with the storage driver overlay2.
	ContainerdStore bool
	// RemapUser, if set, puts containers in a user namespace with that user's subordinate ids.
	RemapUser string
}

// StartDocker starts Debian 13's Docker and containerd. Docker's bridge is in the rig's network, and it sets no firewall
// rule. Call it before anything has started containerd.
func (r *Rig) StartDocker(o DockerOptions) *Daemon {
	r.t.Helper()
	// Only these are on the PATH, because most of Debian 13's programs need its C library.
	programs := r.TempDir()
	for _, program := range []string{"sbin/docker-proxy", "bin/docker", "bin/docker-init", "bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr"} {
		r.Check(os.Symlink(trixieDir+"/"+program, filepath.Join(programs, filepath.Base(program))))
	}
	r.Check(os.WriteFile(programs+"/dockerd", []byte(dockerdScript), 0o755))
	r.setenv("PATH", programs+":"+os.Getenv("PATH"))
	r.setenv("DOCKER_CONFIG", r.TempDir())
	r.needContainerd()

	namespace := os.Getenv(namespaceVar)
	config, err := json.Marshal(map[string]any{
		"containerd": ContainerdSocket, "containerd-namespace": namespace, "containerd-plugins-namespace": "plugins-" + namespace,
		"cgroup-parent": "/" + namespace, "exec-opts": []string{"native.cgroupdriver=cgroupfs"},
		"iptables": false, "ip-forward": false, "dns": []string{"127.0.0.1"}, "userns-remap": o.RemapUser,
		"features": map[string]bool{"containerd-snapshotter": o.ContainerdStore},
	})
	r.Check(err)
	r.WriteFile("/etc/docker/daemon.json", string(config))
	dockerd := &Daemon{r: r, Args: []string{"dockerd"}, network: "unix", address: dockerSocket}
	dockerd.Start()
	r.t.Cleanup(func() {
		if !r.t.Failed() {
			r.Sh("/", "docker ps --all --quiet | xargs -r docker rm --force").OK()
			dockerd.Stop()
			r.kept = append(r.kept, "/run/docker/netns/default") // it leaves this after a container on the node's network
		}
		// The rigs of one test share a network namespace.
		r.Check(exec.Command("ip", "link", "delete", "docker0").Run())
	})
	return dockerd
}

// Docker runs docker.
func (r *Rig) Docker(args ...string) Result {
	r.t.Helper()
	return r.Command(append([]string{"docker"}, args...)...).Run()
}

// DockerPull makes an image available to Docker and returns its reference.
func (r *Rig) DockerPull(image Image) string {
	r.t.Helper()
	ref := r.Registry(image)
	r.Docker("pull", ref).OK()
	return ref
}
