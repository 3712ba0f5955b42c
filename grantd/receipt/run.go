package receipt

import (
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// RunKind says through what a run uses its grant.
type RunKind string

// The kinds of run.
const (
	KindSandbox RunKind = "sandbox"
	KindMount   RunKind = "mount"
	KindAPI     RunKind = "api"
)

// RunInfo is what a node says about a run that it starts.
type RunInfo struct {
	Kind  RunKind `json:"kind"`
	Node  string  `json:"node,omitempty"`
	Image string  `json:"image,omitempty"`
	// ImageDigest is the digest of the image's manifest or index.
	ImageDigest string   `json:"image_digest,omitempty"`
	Command     []string `json:"command,omitempty"`
	Setting     *Setting `json:"setting,omitempty"`
	Container   string   `json:"container,omitempty"`
	Pod         string   `json:"pod,omitempty"`
	// Session is the id of the session that the run is part of.
	Session string `json:"session,omitempty"`
	// View is the id of another run. This run then sees the workspace as that one does, held changes included, as far
	// as its own grant allows.
	View string `json:"view,omitempty"`
	// Follows names an earlier run that the caller may see. If it is absent, grantd links a retry by itself.
	Follows Link `json:"follows,omitzero"`
}

// Setting is how a client asked for a sandbox's command to be started.
type Setting struct {
	Directory string   `json:"directory"`
	UID       uint32   `json:"uid"`
	GID       uint32   `json:"gid"`
	Groups    []uint32 `json:"groups,omitempty"`
	// Variables has only names, in order, since a value may be a secret.
	Variables []string `json:"variables,omitempty"`
}

// Lacking returns the variables of s that later does not set, apart from those that a client sets by itself.
func (s *Setting) Lacking(later *Setting) (names []string) {
	if s == nil || later == nil {
		return nil
	}
	for _, name := range s.Variables {
		byClient := name == "HOSTNAME" || name == "TERM" || strings.HasPrefix(name, "KUBERNETES_")
		if _, set := slices.BinarySearch(later.Variables, name); !set && !byClient {
			names = append(names, name)
		}
	}
	return names
}

// RunState is the state of a run.
type RunState string

// The states of a run.
const (
	StateRunning  RunState = "running"
	StateFinished RunState = "finished"
	// StateLost means that the run's node has gone silent. The node may still come back and finish it.
	StateLost RunState = "lost"
	// StateRefused means that the run never started. It has no log and no receipt.
	StateRefused RunState = "refused"
)

// Review says what has become of the changes that a run has held, or made in its fork.
type Review string

// The states of a review.
const (
	ReviewHeld      Review = "held"      // some still wait for a decision
	ReviewApplied   Review = "applied"   // none waits, and at least one was applied or merged
	ReviewDiscarded Review = "discarded" // they were dropped, or their fork was removed
	ReviewResumed   Review = "resumed"   // a later run took them over
)

// Run is the ledger's record of a run.
type Run struct {
	ID        string          `json:"id"`
	Grant     string          `json:"grant"`
	Workspace grant.Workspace `json:"workspace,omitzero"`
	User      string          `json:"user"`
	Agent     string          `json:"agent"`
	RunInfo
	State   RunState  `json:"state"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Exit    *Exit     `json:"exit,omitempty"`
	// Holding, if set, is why every further cut of the run is held.
	Holding string `json:"holding,omitempty"`
	// Review is empty if the run has held nothing but its capture. A receipt leaves it out: its events say the same.
	Review Review `json:"review,omitempty"`
	// Fork names the fork in which the run works, if it does.
	Fork string `json:"fork,omitempty"`
	// Parent is the run that delegated this one's grant.
	Parent string `json:"parent,omitempty"`
	// Refusal is why a refused run did not start.
	Refusal string `json:"refusal,omitempty"`
}

// Relation says what one run is to another.
type Relation string

// The relations. A Child runs under a grant that the other run delegated.
const (
	Child  Relation = "child"
	Retry  Relation = "retry"
	Resume Relation = "resume"
	Replay Relation = "replay"
	Undo   Relation = "undo"
)

// Link names another run. As is what the later of the two is to the earlier.
type Link struct {
	Run string   `json:"run"`
	As  Relation `json:"as"`
}
