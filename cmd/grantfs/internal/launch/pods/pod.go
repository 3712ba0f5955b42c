package pods

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/shim/spec"
)

const (
	runtimeClass = "grantfs"
	// sessionLabel has the id of a pod's session.
	sessionLabel = "grantfs/session"
)

// pod has the fields of Kubernetes' Pod that the launcher sets or reads.
type pod struct {
	Metadata metadata  `json:"metadata"`
	Spec     podSpec   `json:"spec"`
	Status   podStatus `json:"status,omitzero"`
}

type metadata struct {
	Name        string            `json:"name"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	Created     time.Time         `json:"creationTimestamp,omitzero"`
	Deleted     time.Time         `json:"deletionTimestamp,omitzero"`
}

type podSpec struct {
	RuntimeClass  string      `json:"runtimeClassName"`
	RestartPolicy string      `json:"restartPolicy"`
	Hostname      string      `json:"hostname"`
	MountToken    bool        `json:"automountServiceAccountToken"`
	ServiceLinks  bool        `json:"enableServiceLinks"`
	Containers    []container `json:"containers"`
}

type container struct {
	Name       string `json:"name"`
	Image      string `json:"image"`
	PullPolicy string `json:"imagePullPolicy"`
	// Command replaces the image's entry point and its command, and Args only the command.
	Command    []string  `json:"command,omitempty"`
	Args       []string  `json:"args,omitempty"`
	WorkingDir string    `json:"workingDir,omitempty"`
	Resources  resources `json:"resources"`
}

type resources struct {
	Requests amounts `json:"requests"`
	Limits   amounts `json:"limits"`
}

type amounts struct {
	CPU    string `json:"cpu"`
	Memory string `json:"memory"`
}

type podStatus struct {
	cause
	Phase, PodIP string
	Conditions   []struct {
		cause
		Type, Status string
	}
	ContainerStatuses []struct {
		State struct{ Waiting, Running, Terminated *cause }
	}
}

// cause is how Kubernetes explains a state. Only a container that has ended has an ExitCode.
type cause struct {
	Reason, Message string
	ExitCode        int
}

func (p pod) ended() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

// podOf describes a session's sandbox. The shim gets the session's variables from grantd, so they are not in the pod.
func (l *Launcher) podOf(box launch.Sandbox) pod {
	c := container{Name: "sandbox", Image: box.Image, PullPolicy: "IfNotPresent", Command: literal(box.Args)}
	if len(box.Args) == 0 {
		c.Args = literal(box.Command)
	}
	if box.Digest != "" {
		name, _, _ := strings.Cut(box.Image, "@")
		c.Image = name + "@" + box.Digest
	}
	c.Resources = resources{Requests: share(box, l.reserve), Limits: share(box, 100)}
	annotations := map[string]string{
		spec.GrantAnnotation: box.Token, spec.AgentAnnotation: box.Agent, spec.SessionAnnotation: box.Session,
		spec.ControlAnnotation: l.tls.Annotation(box.ID),
	}
	if then := box.Setting; then != nil {
		c.WorkingDir, annotations[spec.UserAnnotation] = then.Directory, fmt.Sprintf("%d:%d", then.UID, then.GID)
	} else {
		annotations[spec.UserAnnotation] = box.User
		if box.Workdir != "" {
			c.WorkingDir = spec.ExplicitWorkdir(box.Workdir)
		}
	}
	return pod{
		Metadata: metadata{Name: box.ID, Labels: map[string]string{sessionLabel: box.Session}, Annotations: annotations},
		Spec:     podSpec{RuntimeClass: runtimeClass, RestartPolicy: "Never", Hostname: "sandbox", Containers: []container{c}},
	}
}

// literal keeps the kubelet from expanding $(NAME) in arguments.
func literal(args []string) (escaped []string) {
	for _, arg := range args {
		escaped = append(escaped, strings.ReplaceAll(arg, "$", "$$"))
	}
	return escaped
}

// share returns a percentage of a sandbox's limits, rounded up.
func share(box launch.Sandbox, percent int) amounts {
	of := func(amount float64) float64 { return math.Ceil(amount * float64(percent) / 100) }
	return amounts{CPU: fmt.Sprintf("%.0fm", of(math.Round(box.CPUs*1000))), Memory: fmt.Sprintf("%.0f", of(float64(box.Memory)))}
}
