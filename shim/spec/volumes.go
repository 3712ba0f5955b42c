package spec

import (
	"encoding/json"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// podVolumeKinds are the kubelet's directories for the volumes that hold nothing of the node's, and no credential.
var podVolumeKinds = []string{"kubernetes.io~empty-dir", "kubernetes.io~configmap", "kubernetes.io~downward-api"}

// dockerAnonymousVolume matches the source of a volume that Docker has named by itself.
var dockerAnonymousVolume = regexp.MustCompile(`/volumes/[0-9a-f]{64}/_data$`)

// nameFiles maps the files that describe a network to the names that clients give their own copies.
var nameFiles = map[string][]string{
	"/etc/hosts": {"hosts", "etc-hosts"}, "/etc/hostname": {"hostname"}, "/etc/resolv.conf": {"resolv.conf"},
}

func isNameFile(m specs.Mount) bool {
	return isBind(m) && slices.Contains(nameFiles[destination(m)], path.Base(m.Source))
}

// isUnwanted recognises the mounts to drop: a pod's Kubernetes credential, and the volumes that clients make for an
// image's VOLUME lines, where writes would escape capture.
func isUnwanted(s *specs.Spec, m specs.Mount) bool {
	if !isBind(m) {
		return false
	}
	if s.Annotations[podIDAnnotation] != "" {
		return destination(m) == serviceAccountDir || endsIn(m.Source, "io.containerd.grpc.v1.cri/containers/*/volumes/*")
	}
	var anonymous []string
	_ = json.Unmarshal([]byte(s.Annotations[volumesAnnotation]), &anonymous) // without it, checkMounts refuses volumes
	return slices.Contains(anonymous, path.Base(path.Dir(m.Source))) || dockerAnonymousVolume.MatchString(m.Source)
}

// isClientInternal recognises the bind mounts that a client makes for its own purposes.
func (n Node) isClientInternal(s *specs.Spec, m specs.Mount) bool {
	at, args := destination(m), s.Process.Args
	pod := s.Annotations[podIDAnnotation]
	initProgram := pod == "" && readOnly(m) && path.Dir(at) == "/sbin" && len(args) > 1 && args[0] == at && args[1] == "--"
	podMemory := at == "/dev/shm" && pod != "" && strings.HasSuffix(m.Source, "/sandboxes/"+pod+"/shm")
	return initProgram || podMemory || isNameFile(m) || n.isPodsOwn(s.Annotations[podUIDAnnotation], m.Source)
}

// isPodsOwn recognises what the kubelet keeps for one pod: its harmless volumes, parts of those, and termination logs.
func (n Node) isPodsOwn(uid, source string) bool {
	kubelet, rest, _ := strings.Cut(source, "/pods/"+uid+"/")
	parts := strings.Split(rest, "/")
	switch {
	case uid == "" || source != path.Clean(source):
		return false
	case len(parts) == 4 && parts[0] == "volume-subpaths": // VOLUME/CONTAINER/N, which does not tell the kind
		return slices.ContainsFunc(podVolumeKinds, func(kind string) bool {
			return n.Exists(path.Join(kubelet, "pods", uid, "volumes", kind, parts[1]))
		})
	}
	return len(parts) == 3 && (parts[0] == "containers" || parts[0] == "volumes" && slices.Contains(podVolumeKinds, parts[1]))
}

// endsIn reports whether the last segments of a path match a pattern.
func endsIn(name, pattern string) bool {
	parts := strings.Split(name, "/")
	tail := parts[max(0, len(parts)-strings.Count(pattern, "/")-1):]
	matched, _ := path.Match(pattern, strings.Join(tail, "/")) // the patterns are well formed
	return matched
}
