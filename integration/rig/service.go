package rig

// ServiceSocket is where the sandbox service listens by default.
const ServiceSocket = "/run/grantfs/serve.sock"

// Serve starts `grantfs serve`, with containerd, until the test ends.
func (r *Rig) Serve(args ...string) *Daemon {
	r.t.Helper()
	r.needContainerd()
	d := &Daemon{Args: append([]string{"grantfs", "serve"}, args...), r: r, network: "unix", address: ServiceSocket}
	r.t.Cleanup(d.Stop)
	d.Start()
	return d
}
