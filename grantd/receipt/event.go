// Package receipt describes what happened in a run, signs that description, and verifies it.
package receipt

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Kind says what an event records.
type Kind string

// The kinds of event that concern a file, which Path names.
const (
	Read      Kind = "read"      // a program opened a version of a file
	Served    Kind = "served"    // grantd handed out a version, which a node may only have been prefetching
	Refused   Kind = "refused"   // an action was not allowed; if it was not on a file, Target names its object
	Staged    Kind = "staged"    // a change waits on the node for the next cut
	Published Kind = "published" // a file or link reached the bucket
	Deleted   Kind = "deleted"   // a deletion reached the bucket
	Captured  Kind = "captured"  // a file from outside the workspace reached the output area
	Held      Kind = "held"      // a change waits in the bucket for apply or discard
	Applied   Kind = "applied"   // someone published a held change
	Discarded Kind = "discarded" // someone dropped a held change
	Resumed   Kind = "resumed"   // a run that continues this one took a held change over
	Skipped   Kind = "skipped"   // something was left out, or did not persist
	Inherited Kind = "inherited" // an earlier run of the session wrote this version, which the run may therefore read
	Replayed  Kind = "replayed"  // a replay would have written or deleted a file; it is stored nowhere
)

// The kinds of event that concern what Target names.
const (
	Exposed   Kind = "exposed"   // the sandbox's owner connected to one of its ports
	Connected Kind = "connected" // the gateway let a connection through to HOST:PORT
	Requested Kind = "requested" // a rule allowed a request by its method and path; Action says how to read Target
	Secret    Kind = "secret"    // a secret was used; Reason says how
	Model     Kind = "model"     // a model was called
	Fetched   Kind = "fetched"   // a repository was cloned or fetched
	Pushing   Kind = "pushing"   // a push was about to reach the host; Pushed follows, if its verdict is learnt
	Pushed    Kind = "pushed"    // a repository was pushed to
	Created   Kind = "created"   // a repository was created
	Exec      Kind = "exec"      // a container, or a further process in it, was started
	Exited    Kind = "exited"    // a container's workload ended
	Called    Kind = "called"    // an agent called a tool over MCP; Reason is why it failed, or the run or request that it led to
	Delegated Kind = "delegated" // the run made a child grant
	Amended   Kind = "amended"   // the run's grant was widened or extended; SHA256 is the new token's
	Stopped   Kind = "stopped"   // grantfs stopped the run; Target is a Stop
)

// Witness says who saw an event happen.
type Witness string

// grantd vouches for its own events, and only passes on those of a node.
const (
	Grantd Witness = "grantd"
	Node   Witness = "node"
)

// Event is one entry in a run's log. Each witness numbers its own events from 1.
type Event struct {
	Witness Witness      `json:"witness"`
	Seq     int64        `json:"seq"`
	Time    time.Time    `json:"time"`
	Kind    Kind         `json:"kind"`
	Action  grant.Action `json:"action,omitempty"`
	Path    string       `json:"path,omitempty"`
	Target  string       `json:"target,omitempty"`
	Version string       `json:"version,omitempty"`
	// Dir is set if Path is a directory. The log has those only when they are held, and then as made empty or removed.
	Dir bool `json:"dir,omitempty"`
	// Base is the version that a change replaced or was conditional on.
	Base   string `json:"base,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Size   int64  `json:"size,omitempty"`
	// Reason is the deciding rule, or why something was held or skipped.
	Reason string `json:"reason,omitempty"`
	// Hint is the flag that would have allowed a refused action.
	Hint string `json:"hint,omitempty"`
	// Repeats counts further occurrences that have no event of their own.
	Repeats int64 `json:"repeats,omitempty"`

	Call    *Call    `json:"call,omitempty"`
	Push    *Push    `json:"push,omitempty"`
	Process *Process `json:"process,omitempty"`
}

// Call is the detail of a Model event.
type Call struct {
	Provider string `json:"provider,omitempty"`
	Payer    string `json:"payer,omitempty"`
	// Status is the upstream's HTTP status, or 0 if it gave none.
	Status       int   `json:"status,omitempty"`
	InputTokens  int64 `json:"input_tokens,omitempty"`
	OutputTokens int64 `json:"output_tokens,omitempty"`
	// Cost is what was charged, in millionths of a dollar.
	Cost int64 `json:"cost_microdollars"`
	// Estimated means that the reply's usage did not all arrive.
	Estimated bool `json:"estimated,omitempty"`
	// PricedAs is the model at whose price one that has none was charged.
	PricedAs string `json:"priced_as,omitempty"`
	// ToolUses counts the uses of tools that the provider ran.
	ToolUses int64 `json:"tool_uses,omitempty"`
	// OutputLimit is set if the budget did not cover the limit that the call asked for.
	OutputLimit int64 `json:"output_limit,omitempty"`
	// Unknown names, with spaces between them, the request's members that grantd passed on without knowing them.
	Unknown string `json:"unknown_fields,omitempty"`
	// Request and Response are the SHA-256 of the two bodies.
	Request  string `json:"request_sha256,omitempty"`
	Response string `json:"response_sha256,omitempty"`
}

// Push is the detail of a Pushing or Pushed event.
type Push struct {
	Refs []Ref `json:"refs"`
	// Commits are the ids of the commits that were sent.
	Commits []string `json:"commits,omitempty"`
}

// Ref is one reference that a push asked to move.
type Ref struct {
	Name string `json:"name"`
	Old  string `json:"old"`
	New  string `json:"new"`
	// Rejected is why the upstream did not move it.
	Rejected string `json:"rejected,omitempty"`
}

// Process is the detail of an Exec or Exited event. Image is set only for a container's first process.
type Process struct {
	Image       string   `json:"image,omitempty"`
	ImageDigest string   `json:"image_digest,omitempty"`
	Command     []string `json:"command,omitempty"`
	Status      int      `json:"status,omitempty"`
	// In a pod, a container's first process also has the container's name and Setting. Capture is the directory of this
	// start below the run's capture.
	Container string   `json:"container,omitempty"`
	Capture   string   `json:"capture,omitempty"`
	Setting   *Setting `json:"setting,omitempty"`
}

// Subject returns the file or other thing that the event is about. It is empty if the event stands for many, past the
// bound of a log.
func (e Event) Subject() string { return cmp.Or(e.Path, e.Target) }

// IsWrite reports whether the event says that its run wrote that version of a file, whatever became of it.
func (e Event) IsWrite() bool {
	wrote := e.Kind == Published || e.Kind == Captured || e.Kind == Replayed || e.Kind == Inherited || e.Kind == Held && e.Action != ""
	return wrote && e.Version != ""
}

// TokenDigest returns the name by which a log refers to a token without revealing it.
func TokenDigest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Capture is the Action of a write by a run's capture, which grant.Rules.CheckCapture decides.
const Capture grant.Action = "capture"
