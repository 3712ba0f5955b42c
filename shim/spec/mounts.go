package spec

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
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

// keptMounts leaves out what the sandbox is better off without: the files that describe the client's network, and the
// volumes that nerdctl makes for an image's VOLUME lines, where writes would escape capture.
func keptMounts(s *specs.Spec) []specs.Mount {
	var anonymous []string
	_ = json.Unmarshal([]byte(s.Annotations[volumesAnnotation]), &anonymous) // without it, checkMounts refuses volumes
	return slices.DeleteFunc(slices.Clone(s.Mounts), func(m specs.Mount) bool {
		return isBind(m) && (slices.Contains([]string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}, destination(m)) ||
			slices.Contains(anonymous, path.Base(path.Dir(m.Source))))
	})
}

func checkMounts(s *specs.Spec) error {
	for _, m := range keptMounts(s) {
		at := destination(m)
		switch {
		case isBind(m) && !isPlumbing(s, m):
			return WithHint(fmt.Errorf("mounting the node's %q at %q would void the grant", m.Source, at),
				"run without -v or --mount, and bring files in with `grantfs ws import`")
		case strings.HasPrefix(at+"/", Workspace+"/"):
			return WithHint(fmt.Errorf("a mount at %q would hide the workspace", at),
				"run without --tmpfs or --mount; mint with --scratch for files that are not to be published")
		case !isBind(m) && !isOrdinary(m):
			return voids(fmt.Sprintf("a %q mount at %q with the options %q", m.Type, at, strings.Join(m.Options, ",")),
				"--mount or --systemd")
		}
	}
	return nil
}

// isPlumbing recognises the bind mounts that a client makes for its own purposes.
func isPlumbing(s *specs.Spec, m specs.Mount) bool {
	at, args := destination(m), s.Process.Args
	initProgram := readOnly(m) && path.Dir(at) == "/sbin" && len(args) > 1 && args[0] == at && args[1] == "--"
	pod := s.Annotations[podIDAnnotation]
	podMemory := at == "/dev/shm" && pod != "" && strings.HasSuffix(m.Source, "/sandboxes/"+pod+"/shm")
	return initProgram || podMemory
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

// NameFiles returns, by their place in the sandbox, the files with which programs find loopback and their own name.
func NameFiles(s *specs.Spec) map[string]string {
	files := map[string]string{"/etc/hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"}
	if s.Hostname != "" {
		files["/etc/hosts"] += "127.0.1.1\t" + s.Hostname + "\n"
		files["/etc/hostname"] = s.Hostname + "\n"
	}
	return files
}
