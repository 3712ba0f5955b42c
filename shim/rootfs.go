package shim

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/api/types"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/overlaycapture"
)

var errNoUpper = api.WithHint(
	errors.New("the container's root file system has no overlay upper directory, so its changes cannot be captured"),
	"run an image with --snapshotter overlayfs (Docker: the storage driver overlay2 or overlayfs)")

// rootfs is the overlay that is a container's root.
type rootfs struct {
	overlaycapture.Overlay
	// refuge is where the snapshot can be moved until it is captured, so that removing the container does not delete it.
	refuge string
}

// findRoot returns the root that a request asks to have mounted, or that Docker has mounted.
func findRoot(r *taskapi.CreateTaskRequest, s *specs.Spec) (root rootfs, err error) {
	if fromDocker(r) {
		root, err = findDockerRoot(s.Root.Path)
	} else {
		root, err = pinOverlay(r.GetRootfs())
	}
	root.UIDs, root.GIDs = s.Linux.UIDMappings, s.Linux.GIDMappings
	return root, err
}

// pinOverlay finds the overlay among a request's mounts, and sets its options so that the upper directory holds every
// change whole.
func pinOverlay(mounts []*types.Mount) (rootfs, error) {
	// A mount elsewhere in the root would take writes that capture never sees.
	if len(mounts) != 1 || mounts[0].GetType() != "overlay" {
		return rootfs{}, errNoUpper
	}
	root := mounts[0]
	overlay := parseOverlay(root.GetOptions())
	if overlay.Upper == "" {
		return rootfs{}, errNoUpper
	}
	root.Options = slices.DeleteFunc(root.Options, func(option string) bool {
		return strings.HasPrefix(option, "metacopy=") || strings.HasPrefix(option, "redirect_dir=")
	})
	// userxattr already turns both off, and some kernels reject the options in combination with it.
	if !overlay.UserXattr {
		root.Options = append(root.Options, "metacopy=off", "redirect_dir=off")
	}
	return inSnapshotter(overlay), nil
}

// inSnapshotter describes a root whose upper directory is SNAPSHOTTER/snapshots/N/fs. The snapshotter deletes whatever
// it does not know in snapshots.
func inSnapshotter(o overlaycapture.Overlay) rootfs {
	return rootfs{o, filepath.Join(o.Upper, "../../../grantfs")}
}

func parseOverlay(options []string) (o overlaycapture.Overlay) {
	for _, option := range options {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "upperdir":
			o.Upper = value
		case "lowerdir":
			o.Lowers = strings.Split(value, ":")
		case "lowerdir+":
			o.Lowers = append(o.Lowers, value)
		case "userxattr":
			o.UserXattr = true
		case "uidmap":
			o.IDMapped = true
		}
	}
	return o
}

// has reports whether the image has something at an absolute path. It follows no link out of a layer.
func (r rootfs) has(place string) bool {
	return slices.ContainsFunc(r.Lowers, func(layer string) bool {
		root, err := os.OpenRoot(layer)
		if err != nil {
			return false
		}
		defer root.Close()
		_, err = root.Lstat(strings.TrimPrefix(place, "/"))
		return err == nil
	})
}
