package spec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
)

// Bind is a file or directory of the node that the shim gives to a sandbox.
type Bind struct {
	Source, Destination string
	Writable            bool
}

func (b Bind) mount() specs.Mount {
	options := []string{"bind", "rprivate", "nosuid", "nodev"}
	if !b.Writable {
		options = append(options, "ro")
	}
	return specs.Mount{Type: "bind", Source: b.Source, Destination: b.Destination, Options: options}
}

func isBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

func readOnly(m specs.Mount) bool {
	return slices.Contains(m.Options, "ro") && !slices.Contains(m.Options, "rw")
}

func destination(m specs.Mount) string { return path.Join("/", m.Destination) }

// isRemappedCgroup recognises the cgroup tree of a user namespace. Docker asks for it writable, and it is made read-only.
func isRemappedCgroup(s *specs.Spec, m specs.Mount) bool {
	return m.Type == "cgroup" && !isBind(m) && RootUID(s) != 0
}

// confineMounts returns the client's mounts that the sandbox keeps. The files that describe the client's network are
// kept only if the network is open.
func confineMounts(s *specs.Spec, open bool) (kept []specs.Mount) {
	for _, m := range s.Mounts {
		if isUnwanted(s, m) || isNameFile(m) && !open {
			continue
		}
		if isBind(m) { // of two options that conflict, the later counts
			m.Options = slices.Concat(m.Options, []string{"nosuid", "nodev"})
		}
		if isNameFile(m) || isRemappedCgroup(s, m) {
			m.Options = append(m.Options, "ro")
		}
		kept = append(kept, m)
	}
	return kept
}

func (n Node) checkMounts(s *specs.Spec) error {
	for _, m := range s.Mounts {
		at := destination(m)
		switch {
		case isUnwanted(s, m), isRemappedCgroup(s, m):
		// Only an allowed path itself counts, not one below it, which a sandbox could replace with a link.
		case isBind(m) && !n.isClientInternal(s, m) && !slices.Contains(n.HostPaths, strings.TrimSuffix(m.Source, "/")):
			return api.WithHint(fmt.Errorf("mounting the node's %q at %q would void the grant", m.Source, at),
				"run without -v or --mount (a pod: that volume) and bring files in with `grantfs ws import`, or list the path "+
					"under host_paths in the node's configuration")
		case strings.HasPrefix(at+"/", Workspace+"/"):
			return api.WithHint(fmt.Errorf("a mount at %q would hide the workspace", at),
				"run without --tmpfs or --mount (a pod: that volume); mint with --scratch for files that are not to be published")
		case !isBind(m) && !isOrdinary(m):
			return voids(fmt.Sprintf("a %q mount at %q with the options %q", m.Type, at, strings.Join(m.Options, ",")),
				"--mount or --systemd")
		}
	}
	return nil
}

func isOrdinary(m specs.Mount) bool {
	switch m.Type {
	case "tmpfs", "devpts", "mqueue":
		return true
	case "proc":
		return destination(m) == "/proc" // the masks cover no other place
	case "sysfs", "cgroup", "cgroup2":
		return readOnly(m)
	}
	return false
}

// Mountpoints returns the places in the root file system at which s mounts something.
func Mountpoints(s *specs.Spec) []string {
	places := make([]string, len(s.Mounts))
	for i, m := range s.Mounts {
		places[i] = destination(m)
	}
	return places
}

// Covers reports whether s mounts something at a place or above it.
func Covers(s *specs.Spec, place string) bool {
	return slices.ContainsFunc(Mountpoints(s), func(at string) bool { return strings.HasPrefix(place+"/", at+"/") })
}

// NameFiles returns, by their place in the sandbox, the files with which programs find loopback and their own name.
// On an open network, those that the client supplies are left out.
func NameFiles(s *specs.Spec, open bool) map[string]string {
	files := map[string]string{"/etc/hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"}
	if s.Hostname != "" {
		files["/etc/hosts"] += "127.0.1.1\t" + s.Hostname + "\n"
		files["/etc/hostname"] = s.Hostname + "\n"
	}
	for _, m := range s.Mounts {
		if open && isNameFile(m) {
			delete(files, destination(m))
		}
	}
	return files
}
