package rig

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
)

const (
	// Runtime is the name under which containerd finds the shim.
	Runtime = "io.containerd.grantfs.v1"
	// ContainerdSocket is where containerd listens.
	ContainerdSocket = "/run/containerd/containerd.sock"
)

// Version 2 is the newest form that containerd 1.6 reads.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
`

func (r *Rig) defineContainerd(distro bool) {
	if distro {
		const dir = distroDir + "/bin"
		_, err := os.Stat(dir + "/containerd") // or PATH would quietly yield the pinned one
		r.Check(err)
		r.setenv("PATH", dir+":"+os.Getenv("PATH"))
	}
	const file = "/etc/containerd/config.toml"
	if _, err := os.Stat(file); err != nil { // Options.Files may have given one
		r.WriteFile(file, containerdConfig)
	}
	r.Containerd = &Daemon{r: r, Args: []string{"containerd"}, network: "unix", address: ContainerdSocket}
}

// needContainerd starts containerd on first use. One that a test has killed stays down.
func (r *Rig) needContainerd() {
	r.t.Helper()
	if r.Containerd.PID() == 0 {
		r.Containerd.Start()
	}
}

// Nerdctl runs nerdctl.
func (r *Rig) Nerdctl(args ...string) Result {
	r.t.Helper()
	r.needContainerd()
	return r.Command(append([]string{"nerdctl"}, args...)...).Run()
}

// Ctr runs ctr.
func (r *Rig) Ctr(args ...string) Result {
	r.t.Helper()
	r.needContainerd()
	return r.Command(append([]string{"ctr"}, args...)...).Run()
}

// Mint returns a token for Agent on Workspace. A later --workspace or --agent in scope overrides them.
func (r *Rig) Mint(scope ...string) string {
	r.t.Helper()
	return r.Grantfs(append([]string{"grant", "mint", "--workspace", Workspace, "--agent", Agent}, scope...)...).OK()
}

// GrantFlags returns the flags that make nerdctl or ctr run a container under a token that was minted for Agent.
func GrantFlags(token string) []string {
	return []string{"--runtime", Runtime, "--annotation", "io.grantfs.grant=" + token, "--annotation", "io.grantfs.agent=" + Agent}
}

// Sandbox prepares `nerdctl run --rm` with flags, for a script that stops at its first failure.
func (r *Rig) Sandbox(token, image, script string, flags ...string) *Cmd {
	return r.Command(slices.Concat(
		[]string{"nerdctl", "run", "--rm", "--net", "none"}, GrantFlags(token), flags, []string{image, "sh", "-ec", script})...)
}

// CtrSandbox is Sandbox with ctr.
func (r *Rig) CtrSandbox(token, image, script string, flags ...string) *Cmd {
	return r.Command(slices.Concat(
		[]string{"ctr", "run", "--rm"}, GrantFlags(token), flags, []string{image, rand.Text(), "sh", "-ec", script})...)
}

// removeContainers removes the containers that a test started without --rm, as their user would.
func (r *Rig) removeContainers() {
	if r.Containerd.PID() == 0 {
		return
	}
	r.Containerd.Start()
	for id := range strings.FieldsSeq(r.Ctr("containers", "ls", "--quiet").OK()) {
		// Either may find its object gone. What stays is reported as a leftover.
		r.Ctr("tasks", "rm", "--force", id)
		r.Ctr("containers", "rm", id)
	}
}
