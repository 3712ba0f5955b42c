package api

import (
	"cmp"
	"context"
	"fmt"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// CanFollow says why a run cannot be undone, replayed or resumed, if so.
func CanFollow(r *Run, as receipt.Relation) error {
	var cause, hint string
	switch {
	case r.State == StateRefused:
		cause = "it was refused, and never started"
	case r.State == StateRunning && (as != receipt.Undo || r.Kind != KindAPI): // workspace calls share a run until their grant ends
		cause, hint = "it is still running", "wait for its end, or revoke its grant"
	case as == receipt.Undo:
		return nil
	case r.Kind != KindSandbox:
		cause = "it was not a sandbox"
	case r.Follows.As == receipt.Replay:
		cause, hint = "it is a replay", "name the original, run "+r.Follows.Run
	case r.Follows.As == receipt.Resume && as == receipt.Replay:
		cause, hint = "it began with the root file system and held changes of another", "replay that one, run "+r.Follows.Run
	default:
		return nil
	}
	return &Error{Code: CodeInvalid, Message: fmt.Sprintf("cannot %s run %s: %s", as, r.ID, cause), Hint: hint}
}

// Effect is the net result of a run's published changes to one file, link or directory. A side is nil if nothing was
// there.
type Effect struct {
	Path   string `json:"path"`
	Before *Entry `json:"before,omitempty"`
	After  *Entry `json:"after,omitempty"`
	// SHA256 is that of After.
	SHA256 string `json:"sha256,omitempty"`
	// Capture marks a part of the run's captured root file system.
	Capture bool `json:"capture,omitempty"`
	// InFork means that the change was made in a fork, and not in the workspace itself.
	InFork bool `json:"in_fork,omitempty"`
}

// IsDir reports whether the effect is on a directory.
func (e *Effect) IsDir() bool {
	side := cmp.Or(e.After, e.Before)
	return side != nil && side.Type() == TypeDir
}

// Selection names another run, and files or directories; none means all.
type Selection struct {
	Run   string   `json:"run"`
	Paths []string `json:"paths,omitempty"`
}

// Published lists, in order of path, what another run has published at paths that this one may read. A run whose View is
// that run can read both sides of each effect, for as long as history has them.
func (r *RunClient) Published(ctx context.Context, req Selection) ([]Effect, error) {
	return call[[]Effect](ctx, r.c, r.path("published"), req)
}

// UndoRequest selects published changes to take back.
type UndoRequest struct {
	Selection
	// Partial takes back the others even if some cannot be.
	Partial bool `json:"partial,omitempty"`
}

// UndoOutcome is what an undo did about one effect.
type UndoOutcome string

// The outcomes of an undo.
const (
	UndoRestored UndoOutcome = "restored"
	UndoRemoved  UndoOutcome = "removed"
	UndoAlready  UndoOutcome = "already" // the path is as it was before the run
	UndoChanged  UndoOutcome = "changed" // left, because it has been changed since
	UndoGone     UndoOutcome = "gone"    // left, because history no longer has the earlier version
	UndoWaiting  UndoOutcome = "waiting" // left, because another is changed or gone
)

// Undone is an effect, and what an undo did about it.
type Undone struct {
	Effect
	Outcome UndoOutcome `json:"outcome"`
}

// Undo takes back another run's published changes as one cut of this run.
func (r *RunClient) Undo(ctx context.Context, req UndoRequest) ([]Undone, error) {
	return call[[]Undone](ctx, r.c, r.path("undo"), req)
}

// ReplayScope says where a replay appears to write, which is where its original could. Nothing is stored, so that needs
// no authority.
type ReplayScope struct {
	Mode    grant.Mode `json:"mode"`
	Write   []string   `json:"write,omitempty"`
	Outputs string     `json:"outputs,omitempty"`
	Protect []string   `json:"protect,omitempty"`
	Scratch []string   `json:"scratch,omitempty"`
}

// ReplayScopeOf returns the scope for the replays of a run under original.
func ReplayScopeOf(original *grant.Claims) *ReplayScope {
	if !original.Mode.Writes() {
		return &ReplayScope{Mode: grant.ReadOnly}
	}
	return &ReplayScope{grant.Review, original.Write, original.Outputs, original.Protect, original.Scratch}
}

// Over returns the claims for a replay under c: it reads what c reads, and reaches nothing. A nil r returns c.
func (r *ReplayScope) Over(c *grant.Claims) *grant.Claims {
	if r == nil {
		return c
	}
	out := *c
	out.Mode, out.Write, out.Outputs, out.Protect, out.Scratch = r.Mode, r.Write, r.Outputs, r.Protect, r.Scratch
	out.Capture, out.MayAsk, out.Egress, out.Network, out.Secrets, out.Sources = false, false, nil, "", nil, nil
	return &out
}

// Verdict says how a replay's output compares with the original's.
type Verdict string

// The verdicts.
const (
	Matches Verdict = "matches"
	Differs Verdict = "differs"
	Missing Verdict = "missing" // only the original changed the path
	Extra   Verdict = "extra"   // only the replay did
	Unknown Verdict = "unknown" // the original has no SHA-256, and its bytes are gone
)

// ComparedOutput is a file or link that a replay or its original wrote or deleted.
type ComparedOutput struct {
	Path    string  `json:"path"`
	Verdict Verdict `json:"verdict"`
}

// Comparison compares a replay with its original. Each list is in order of path.
type Comparison struct {
	Outputs []ComparedOutput `json:"outputs"`
	// Gone are the original's inputs that neither the workspace nor history has. Unrecorded are the files that the
	// replay opened and the original's log does not name.
	Gone       []string `json:"gone"`
	Unrecorded []string `json:"unrecorded"`
	// Hidden counts the outputs that were left out, because the caller may not read their paths.
	Hidden int `json:"hidden,omitempty"`
}

// CompareRequest names a replay.
type CompareRequest struct {
	Replay string `json:"replay"`
}

// Compare compares a replay with its original.
func (r *RunClient) Compare(ctx context.Context, replay string) (Comparison, error) {
	return call[Comparison](ctx, r.c, r.path("compare"), CompareRequest{replay})
}
