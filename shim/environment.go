package shim

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/agents"
	"github.com/grantfs/grantfs/shim/gateway"
	"github.com/grantfs/grantfs/shim/spec"
)

// furnish notes the container's variables, and returns the files that the shim gives it, by their places.
func (c *container) furnish(p plan, claims *grant.Claims, granted []string) map[string]string {
	open := claims.Network == grant.OpenNetwork
	settings := agents.For(claims, granted)
	c.env, c.defaultEnv = slices.Concat(gateway.Environment(claims), granted), settings.Variables
	files := spec.NameFiles(p.spec, open)
	if !open {
		files["/etc/resolv.conf"] = gateway.ResolvConf
	}
	for place, text := range settings.Files {
		if !p.root.has(place) && !spec.Covers(p.spec, place) {
			files[place] = text
		}
	}
	return files
}

// setEnvironment gives a process the container's variables, and records those of the client's that it does not get.
func (c *container) setEnvironment(p *specs.Process) {
	for _, name := range spec.SetEnvironment(p, c.env, c.defaultEnv, c.pod.open()) {
		c.pod.run.Log().Refuse(receipt.Event{Action: "set", Target: "$" + name, Reason: "that variable is reserved, so its value was dropped"})
	}
}

// liveProcess returns a copy of the container's first process with all its variables.
func (c *container) liveProcess(p *specs.Process) *specs.Process {
	p = new(*p)
	spec.AddEnvironment(p, c.sessionEnv)
	c.setEnvironment(p)
	return p
}

// withLiveSpec calls create with a spec that has the grant's variables, secrets included, without writing them to disk.
// During the call the bundle's spec is a link to a memfd. Afterwards it is a file without those variables.
func (c *container) withLiveSpec(ctx context.Context, s specs.Spec, create func() error) error {
	if err := c.isolate(ctx, &s); err != nil {
		return spec.EncodeRefusal(err)
	}
	stored, err := json.Marshal(s)
	if err != nil {
		return err
	}
	s.Process = c.liveProcess(s.Process)
	fd, err := unix.MemfdCreate(specFile, unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	live, file := os.NewFile(uintptr(fd), specFile), filepath.Join(c.bundle, specFile)
	defer live.Close()
	err = errors.Join(json.NewEncoder(live).Encode(s), os.WriteFile(file+".new", stored, 0o600),
		os.Remove(file), os.Symlink(pathOf(live), file))
	if err == nil {
		err = create()
	}
	return errors.Join(err, os.Rename(file+".new", file))
}
