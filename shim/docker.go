package shim

// Docker tells containerd less than other clients do. It mounts a container's root itself, at DATA/overlay2/ID/merged or,
// with containerd's image store, at DATA/rootfs/overlayfs/ID, and it names no image.

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/moby/sys/mountinfo"

	"github.com/grantfs/grantfs/shim/spec"
)

// mountEscapes undoes the kernel's escapes in the options that it lists.
var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\054`, ",", `\075`, "=", `\134`, `\`)

// fromDocker reports whether a request's root is mounted already. findDockerRoot refuses one that is not laid out as Docker's.
func fromDocker(r *taskapi.CreateTaskRequest) bool { return len(r.GetRootfs()) == 0 }

// findDockerRoot reads the options of the overlay at dir from the mount table.
func findDockerRoot(dir string) (rootfs, error) {
	// This follows the link to a refuge, where the root is until its last run is captured.
	place, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return rootfs{}, fmt.Errorf("cannot find the container's root file system: %w", err)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(place))
	if err != nil {
		return rootfs{}, err
	}
	if len(mounts) == 0 || mounts[0].FSType != "overlay" {
		return rootfs{}, errNoUpper
	}
	return dockerRoot(dir, mounts[0].VFSOptions)
}

// dockerRoot describes the overlay at dir, whose options are as in the mount table.
func dockerRoot(dir, listed string) (rootfs, error) {
	options := strings.Split(listed, ",")
	for i, option := range options {
		options[i] = mountEscapes.Replace(option)
	}
	// To fit many layers into the options, both stores name them relative to the directory that holds them all.
	o := parseOverlay(options)
	o.Upper = within(filepath.Join(dir, "../.."), o.Upper)
	layers := filepath.Join(o.Upper, "../..")
	for i, lower := range o.Lowers {
		o.Lowers[i] = within(layers, lower)
	}
	switch {
	case filepath.Base(layers) == "overlay2" && filepath.Base(o.Upper) == "diff":
		return rootfs{o, filepath.Join(layers, "grantfs")}, nil
	case filepath.Base(layers) == "snapshots" && filepath.Base(o.Upper) == "fs":
		return inSnapshotter(o), nil
	}
	return rootfs{}, errNoUpper
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// readDockerImage completes a request from Docker's record of the container whose root is at dir.
func readDockerImage(id, dir string, r *spec.Request) error {
	record, err := readJSON[struct {
		Image  string
		Config struct{ Image string }
	}](filepath.Join(dir, "../../../containers", id, "config.v2.json"))
	r.Image, r.ImageDigest = cmp.Or(r.Image, record.Config.Image), cmp.Or(r.ImageDigest, record.Image)
	return err
}
