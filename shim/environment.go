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

// lendSpec lets runc or runsc read a spec, with the grant's variables, for as long as create takes. Until then
// the bundle has only a link to the shim's memory, and afterwards the spec as it was given.
func (c *container) lendSpec(ctx context.Context, s specs.Spec, create func() error) error {
	if err := c.isolate(ctx, &s); err != nil {
		return spec.EncodeRefusal(err)
	}
	lasting, err := json.Marshal(s)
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
	lent, file := os.NewFile(uintptr(fd), specFile), filepath.Join(c.bundle, specFile)
	defer lent.Close()
	err = errors.Join(json.NewEncoder(lent).Encode(s), os.WriteFile(file+".new", lasting, 0o600),
		os.Remove(file), os.Symlink(pathOf(lent), file))
	if err == nil {
		err = create()
	}
	return errors.Join(err, os.Rename(file+".new", file))
}
