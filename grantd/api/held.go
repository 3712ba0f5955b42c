package api

import "context"

// MaxFileSize is the size of the largest file that can be published or held.
const MaxFileSize = 256 << 30

// HeldRequest selects held changes of another run. The calling run's grant must cover each of them.
type HeldRequest struct {
	Run string `json:"run"`
	// Paths are files or directories; none means all.
	Paths []string `json:"paths,omitempty"`
	// Force applies a change even over a version newer than its base.
	Force bool `json:"force,omitempty"`
}

// HeldChange is the latest held change of one path. A run whose View is the holding run can read Version at Path.
type HeldChange struct {
	Op Op `json:"op"`
	Entry
	SHA256 string `json:"sha256,omitempty"`
	Base   string `json:"base,omitempty"`
	// Current is what the bucket has at the path now, if anything.
	Current *Entry `json:"current,omitempty"`
	// Original describes Base, if that is no longer current and history has it.
	Original *Entry `json:"original,omitempty"`
	Reason   string `json:"reason"`
	// Capture marks a part of the run's captured root file system.
	Capture bool `json:"capture,omitempty"`
}

// Held lists held changes whose paths this run may read.
func (r *RunClient) Held(ctx context.Context, req HeldRequest) ([]HeldChange, error) {
	return call[[]HeldChange](ctx, r.c, r.path("held"), req)
}

// Apply publishes held changes as one cut of this run and returns them. It merges them with what others have changed
// since. If they conflict it changes nothing, and returns CodeConflict.
func (r *RunClient) Apply(ctx context.Context, req HeldRequest) ([]HeldChange, error) {
	return call[[]HeldChange](ctx, r.c, r.path("apply"), req)
}

// Discard drops held changes and returns them.
func (r *RunClient) Discard(ctx context.Context, req HeldRequest) ([]HeldChange, error) {
	return call[[]HeldChange](ctx, r.c, r.path("discard"), req)
}
