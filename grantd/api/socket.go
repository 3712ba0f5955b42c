package api

import (
	"context"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Self is the id by which a run's socket knows its run. The socket answers RunClient's Delegate, Ask and Secret, and the
// calls in this file, which grantd itself does not have.
const Self = "self"

// Identity is what a run may know about itself.
type Identity struct {
	Run    string        `json:"run"`
	Claims *grant.Claims `json:"claims"`
	// Stop is set once the grant has been revoked or has run out.
	Stop receipt.Stop `json:"stop,omitempty"`
	// Spent is as in Grant. It is nil for a grant with no budget, and while grantd is away.
	Spent *grant.Money `json:"spent_usd,omitempty"`
	// Refusals are the latest ones, newest first.
	Refusals []receipt.Event `json:"refusals"`
}

// Whoami returns the run's scope and its latest refusals.
func (r *RunClient) Whoami(ctx context.Context) (Identity, error) {
	return call[Identity](ctx, r.c, r.path("whoami"), struct{}{})
}

// Synced says what became of the changes that a sync found.
type Synced struct {
	Run       string `json:"run"`
	Published int    `json:"published"`
	Held      int    `json:"held"`
	// Fork names the run's fork, if it has one. Published then counts the changes that went there.
	Fork string `json:"fork,omitempty"`
	// Unpublished, if set, is why some of the run's changes that should have been published were not.
	Unpublished string `json:"unpublished,omitempty"`
}

// Sync publishes the run's changes, and then shows it those that others have made.
func (r *RunClient) Sync(ctx context.Context) (Synced, error) {
	return call[Synced](ctx, r.c, r.path("sync"), struct{}{})
}

// UnmountRequest asks to end a host mount.
type UnmountRequest struct {
	// Force ends a mount that is in use, which otherwise fails with CodeConflict. Files open for writing are held.
	Force bool `json:"force,omitempty"`
}

// Unmount ends a host mount, and returns once it has published.
func (r *RunClient) Unmount(ctx context.Context, req UnmountRequest) (receipt.Exit, error) {
	return call[receipt.Exit](ctx, r.c, r.path("unmount"), req)
}
