// Package receipt describes what happened in a run. It does no I/O.
package receipt

import (
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Kind says what an event records.
type Kind string

// The kinds of event.
const (
	Read      Kind = "read"      // a version of a file was opened
	Refused   Kind = "refused"   // the grant did not allow an action
	Staged    Kind = "staged"    // a change waits on the node for the next cut
	Published Kind = "published" // a file or link reached the bucket
	Deleted   Kind = "deleted"   // a deletion reached the bucket
	Captured  Kind = "captured"  // a file from outside the workspace reached the output area
	Held      Kind = "held"      // a change waits in the bucket for apply or discard
	Applied   Kind = "applied"   // someone published a held change
	Discarded Kind = "discarded" // someone dropped a held change
	Skipped   Kind = "skipped"   // something was left out, or did not persist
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
	Version string       `json:"version,omitempty"`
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
}
