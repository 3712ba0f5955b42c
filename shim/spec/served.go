package spec

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
)

// Annotations of the pods that the sandbox service makes.
const (
	// ControlAnnotation holds the keys of the pod's control endpoint.
	ControlAnnotation = "io.grantfs.control"
	// UserAnnotation is USER[:GROUP] of the image. A pod's own fields take only numbers.
	UserAnnotation = "io.grantfs.user"
)

// Served is what the service says of a pod that it has made. It is zero for any other container.
type Served struct{ ControlKeys, User string }

// ReadServed recognises a pod of the service, which must be in the namespace that the node trusts. Its agent is then as
// the annotation says, with no namespace added: grantd has already decided who may use the grant, and starts the run only
// for the session that waits for it.
func ReadServed(s *specs.Spec, trusted string, r *Request) (Served, error) {
	a := s.Annotations
	switch namespace := a[namespaceAnnotation]; {
	case a[ControlAnnotation] == "":
		return Served{}, nil
	case namespace == "" || namespace != trusted || r.Session == "":
		return Served{}, api.WithHint(fmt.Errorf("this node takes no sessions' pods from the namespace %q", namespace),
			"if `grantfs serve` makes its pods there, name it as session_namespace in the node's configuration")
	}
	r.Audience, r.Run = a[AgentAnnotation], api.RunOf(a[podNameAnnotation])
	return Served{ControlKeys: a[ControlAnnotation], User: a[UserAnnotation]}, nil
}
