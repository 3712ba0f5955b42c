package api

import "context"

// RemoveRunRequest asks for a run's removal.
type RemoveRunRequest struct {
	// Force also removes a run whose node may still have changes to publish.
	Force bool `json:"force,omitempty"`
}

// RemoveRun removes the run that ref names, with its capture, output, private state and model replies, and returns it. Its
// receipts stay. It takes an administrator.
func (c *Client) RemoveRun(ctx context.Context, ref string, req RemoveRunRequest) (Run, error) {
	return call[Run](ctx, c, c.As(ref).path("remove"), req)
}

// Use says what objects in a workspace are for.
type Use string

// The uses.
const (
	UseFiles    Use = "files"
	UseCaptures Use = "captures"
	UseHistory  Use = "history" // replaced versions and model replies
	UseHeld     Use = "held"
	UseForks    Use = "forks"
	UsePrivate  Use = "private"
	UseSessions Use = "sessions" // the files of paused sessions and snapshots
	UseOutput   Use = "output"
	UseReceipts Use = "receipts"
	UseEffects  Use = "effects"
	UsePacks    Use = "packs"
	UseIndex    Use = "index"
	UseOther    Use = "other"
)

// Usage is the space that goes to one use.
type Usage struct {
	Use     Use   `json:"use"`
	Objects int64 `json:"objects"`
	Bytes   int64 `json:"bytes"`
}

// Usage sums up the objects below the workspace's prefix, largest use first. The run's grant must read every file.
func (r *RunClient) Usage(ctx context.Context) ([]Usage, error) {
	return call[[]Usage](ctx, r.c, r.path("usage"), struct{}{})
}
