package gate

import (
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Ledger is what the gate needs of grantd's database. Files, their attributes and held changes do not depend on it.
type Ledger interface {
	// Append adds events to a run's log as grantd's own, and sets their Witness, Seq and Time.
	Append(ctx context.Context, run string, events []receipt.Event) error
	// Events passes a run's log to each.
	Events(ctx context.Context, run string, each func(receipt.Event) error) error

	// Record stores all that a cut has done, in one transaction.
	Record(ctx context.Context, run string, r *CutRecord) error
	// Progress returns what was last recorded for a cut, or the zero value.
	Progress(ctx context.Context, run, cut string) (Progress, error)
	// BeginCut adds a cut that has not ended, with what it is about to change.
	BeginCut(ctx context.Context, c RecentCut, priors []Prior) error
	// CutsAfter returns, in order, the cuts in and around a workspace that ended after the notice seq, and then those that
	// have not ended.
	CutsAfter(ctx context.Context, w grant.Workspace, seq int64) ([]RecentCut, error)
	// AbandonedCuts returns the cuts that have not ended, of runs that are not running.
	AbandonedCuts(ctx context.Context) ([]RecentCut, error)
	// Priors returns what BeginCut was given.
	Priors(ctx context.Context, id string) ([]Prior, error)
	// LastNotice returns the number of the latest notice.
	LastNotice(ctx context.Context) (int64, error)
	// Standing returns where a run stands. A run that the ledger does not know has the zero value.
	Standing(ctx context.Context, run string) (Standing, error)
	// Owned returns the path and version of each of a run's writes that has Unlisted set.
	Owned(ctx context.Context, run string) ([]api.Source, error)
	// Wrote reports, for each path and version, whether it is among a run's writes.
	Wrote(ctx context.Context, run string, versions []api.Source) ([]bool, error)
	// Effects returns, oldest first, those of a run's own cuts and of the cuts that applied what it held.
	Effects(ctx context.Context, run string) ([]Effect, error)
	// EffectsSince returns, oldest first, those of all runs in a workspace from that moment on.
	EffectsSince(ctx context.Context, w grant.Workspace, since time.Time) ([]Effect, error)

	// Claim waits until no other replica has a claim that excludes names, as a lockSet would, and keeps them until
	// release. If it cannot keep them, the context that it returns ends at least margin before they pass to another,
	// and from then on Record refuses that context.
	Claim(ctx context.Context, names map[string]bool, margin time.Duration) (held context.Context, release func(), err error)

	// SaveUpload adds an upload, or replaces the one with the same Token.
	SaveUpload(ctx context.Context, u Upload) error
	// DropUpload forgets an upload.
	DropUpload(ctx context.Context, token string) error
	// Uploads returns the uploads of all runs, except those that were saved under a claim that still stands.
	Uploads(ctx context.Context) ([]Upload, error)

	// SaveBundled records, on disk, where history has those versions.
	SaveBundled(ctx context.Context, w grant.Workspace, places []Bundled) error
	// Bundled returns, oldest first, what SaveBundled has recorded under those names.
	Bundled(ctx context.Context, w grant.Workspace, names []string) ([]Bundled, error)
	// Unbundle forgets what was recorded under those names.
	Unbundle(ctx context.Context, w grant.Workspace, names []string) error
	// DropBundled forgets what was recorded before that time.
	DropBundled(ctx context.Context, w grant.Workspace, before time.Time) error

	// Workspaces returns each workspace in which grantd may have stored something.
	Workspaces(ctx context.Context) ([]grant.Workspace, error)
}

type (
	CutRecord = ledger.CutRecord
	RecentCut = ledger.RecentCut
	Prior     = ledger.Prior
	Progress  = ledger.Progress
	Standing  = ledger.Standing
	Write     = ledger.Write
	Upload    = ledger.Upload
	Effect    = ledger.Effect
	Bundled   = ledger.Bundled
	slot      = ledger.Slot
)

const Unended = ledger.Unended
