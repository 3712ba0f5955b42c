// Package spec turns the OCI runtime spec that a client asked for into that of a sandbox. It does no I/O.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// What a client needs to know to start a sandbox.
const (
	// Runtime is the name by which containerd finds the shim.
	Runtime = "io.containerd.grantfs.v1"
	// GrantAnnotation holds the token.
	GrantAnnotation = "io.grantfs.grant"
	// AgentAnnotation names the agent that the container is.
	AgentAnnotation = "io.grantfs.agent"
	// ImageAnnotation and DigestAnnotation name the image in the run's record. Without them the shim asks containerd.
	ImageAnnotation  = "org.opencontainers.image.ref.name"
	DigestAnnotation = "io.grantfs.image-digest"
	// ReplaysAnnotation and ResumesAnnotation hold the id of the run that this one repeats or continues.
	ReplaysAnnotation = "io.grantfs.replays"
	ResumesAnnotation = "io.grantfs.resumes"
	// GroupAnnotation has the same value in containers that are to share one run.
	GroupAnnotation = "io.containerd.runc.v2.group"
	// SessionAnnotation holds the id of the session for which the container is started.
	SessionAnnotation = "io.grantfs.session"
	// RunAnnotation holds the id that the run is to have. Only a client of containerd itself can choose that.
	RunAnnotation = "io.grantfs.run"
	// DetachedAnnotation, if it is not empty, has the shim remove the container when it has exited.
	DetachedAnnotation = "io.grantfs.detached"
	// SpareAnnotation holds, as JSON, the spare.Shape of a container that is started ahead of its grant.
	SpareAnnotation = "io.grantfs.spare"
	// NodeOptions is the type of runtime options whose body is a conf.Node in JSON.
	NodeOptions = "io.grantfs.node.v1"
)

// Places inside a sandbox.
const (
	Workspace = "/workspace"
	Program   = "/usr/local/bin/grantfs"
)

// SessionInit is the first process of a session. As a container's command, it means that the session has none of its own.
var SessionInit = []string{Program, "init"}

// Hidden commands of the grantfs program, which the shim runs on the node.
const (
	// RemoveCommand kills and removes the container that its argument names.
	RemoveCommand = "remove-container"
	// ChildCommand runs a sandbox that another has spawned.
	ChildCommand = "run-child"
)

// Annotations that containerd or its clients set.
const (
	containerTypeAnnotation = "io.kubernetes.cri.container-type"
	podIDAnnotation         = "io.kubernetes.cri.sandbox-id"
	podUIDAnnotation        = "io.kubernetes.cri.sandbox-uid"
	podNameAnnotation       = "io.kubernetes.cri.sandbox-name"
	namespaceAnnotation     = "io.kubernetes.cri.sandbox-namespace"
	nameAnnotation          = "io.kubernetes.cri.container-name"
	podImageAnnotation      = "io.kubernetes.cri.image-name"
	nerdctlDigestAnnotation = "nerdctl/image-digest"
	networksAnnotation      = "nerdctl/networks"
	volumesAnnotation       = "nerdctl/anonymous-volumes"
)

// Request is what a container's annotations say.
type Request struct {
	Token string
	// Audience is the agent for which the node vouches.
	Audience           string
	Image, ImageDigest string
	Follows            receipt.Link
	// Session, Run, Spare and Detached are as their annotations say.
	Session, Run, Spare string
	Detached            bool
	// Pod is empty for a lone container. Otherwise Name identifies the container within its pod.
	Pod, Name string
}

// ReadRequest returns the request of the container id. With an error, it still returns the fields that it could read.
func ReadRequest(s *specs.Spec, id string) (Request, error) {
	a := s.Annotations
	r := Request{
		Token:       a[GrantAnnotation],
		Audience:    a[AgentAnnotation],
		Image:       cmp.Or(a[podImageAnnotation], a[ImageAnnotation]),
		ImageDigest: cmp.Or(a[DigestAnnotation], a[nerdctlDigestAnnotation]),
		Pod:         cmp.Or(a[podNameAnnotation], a[GroupAnnotation], a[podIDAnnotation]),
		Session:     a[SessionAnnotation],
		Run:         a[RunAnnotation],
		Detached:    a[DetachedAnnotation] != "",
	}
	annotate := func(name, value string) string { return "pass --annotation " + name + "=" + value }
	if a[podImageAnnotation] != "" {
		r.ImageDigest, r.Run, r.Detached = "", "", false // the pod's author chose those annotations, and could name any image or run
		annotate = func(name, value string) string { return "give the pod the annotation " + name + ": " + value + "," }
	}
	if r.Pod == "" && a[podImageAnnotation] == "" && a[SpareAnnotation] != "" {
		r.Spare = a[SpareAnnotation]
		return r, nil
	}
	if r.Token == "" {
		return r, api.WithHint(errors.New("the container has no grant"), annotate(GrantAnnotation, "TOKEN")+" with a token from `grantfs grant mint`")
	}
	if r.Audience == "" {
		return r, api.WithHint(errors.New("the container does not say which agent it is"),
			annotate(AgentAnnotation, "NAME")+" with the agent that the grant is for")
	}
	if namespace := a[namespaceAnnotation]; namespace != "" {
		r.Audience = namespace + "/" + r.Audience
	}
	switch replays, resumes := a[ReplaysAnnotation], a[ResumesAnnotation]; {
	case replays != "" && resumes != "":
		return r, api.WithHint(errors.New("the container cannot both replay a run and resume one"), "pass only one of the annotations")
	case replays != "":
		r.Follows = receipt.Link{Run: replays, As: receipt.Replay}
	case resumes != "":
		r.Follows = receipt.Link{Run: resumes, As: receipt.Resume}
	}
	if r.Pod != "" {
		r.Name = cmp.Or(a[nameAnnotation], id)
	}
	return r, nil
}

// SettingOf returns what a run's record keeps of how p starts.
func SettingOf(p *specs.Process) *receipt.Setting {
	var names []string
	for _, variable := range p.Env {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	slices.Sort(names)
	return &receipt.Setting{Directory: p.Cwd, UID: p.User.UID, GID: p.User.GID, Groups: p.User.AdditionalGids, Variables: slices.Compact(names)}
}

// Owner returns the user and group of the container's process, as the node numbers them.
func Owner(s *specs.Spec) (uid, gid uint32) {
	return OnNode(s.Process.User.UID, s.Linux.UIDMappings), OnNode(s.Process.User.GID, s.Linux.GIDMappings)
}

// RootUID returns the node's number for the container's root.
func RootUID(s *specs.Spec) uint32 { return OnNode(0, s.Linux.UIDMappings) }

// OnNode returns the node's number for a user or a group of the container.
func OnNode(id uint32, mappings []specs.LinuxIDMapping) uint32 {
	for _, m := range mappings {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return m.HostID + id - m.ContainerID
		}
	}
	return id
}

// voids refuses something that would let a sandbox do more than its grant says.
func voids(what, flag string) error {
	return api.WithHint(fmt.Errorf("%s would void the grant", what), "run without "+flag)
}
