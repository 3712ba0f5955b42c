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

	"github.com/grantfs/grantfs/shim/gateway"
	"github.com/grantfs/grantfs/shim/spec"
)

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
	granted, err := c.pod.run.Environment(ctx, "http://"+gateway.Address)
	if err != nil {
		return spec.EncodeRefusal(err)
	}
	c.env, s.Process = slices.Concat(gateway.Environment(c.pod.run.Claims()), granted), new(*s.Process)
	spec.SetEnvironment(s.Process, c.env, c.pod.open())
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
