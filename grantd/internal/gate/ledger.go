package gate

import (
	"context"
	"math"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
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

// CutRecord is the effect of one attempt at a cut.
type CutRecord struct {
	// Cut is the id under which Progress is stored, in place of any earlier one.
	Cut      string
	Progress Progress
	// Holding, unless it is empty or the run is holding already, becomes why the run's later cuts are held.
	Holding string
	// Writes are added to the run's writes, which are a set of paths and versions.
	Writes []Write
	// Effects count as the run's, and as Holder's, whose held changes the cut applies.
	Effects []Effect
	Holder  string
	// Events are appended to the run's log.
	Events []receipt.Event
	// Changed are paths in the run's workspace that other runs are to be told of, as far as their grants show them.
	Changed []string
	// Ends, if set, is the ID of the RecentCut that ends with this record.
	Ends string
}

// Unended is the place among the notices of a cut that has not ended.
const Unended int64 = math.MaxInt64

// RecentCut is a cut from its first write until it is finished or rolled back, and for a while after that.
type RecentCut struct {
	// ID is new each time that the cut begins.
	ID, Run, Cut string
	Workspace    grant.Workspace
}

// Prior is what one change of a cut finds. Its Effect has no After.
type Prior struct {
	Op api.Op `json:"op"`
	Effect
	// WriteID is set if it does not follow from the cut's id.
	WriteID string `json:"write_id,omitempty"`
}

// Progress is how far a cut has come. The ledger needs it only while the run may still send the cut again.
type Progress struct {
	// Results has one element for each change. Those whose fate is open have no Outcome.
	Results  []api.Result `json:"results"`
	Finished bool         `json:"finished"`
	// Refusals says, by the index of a change, why the store would not carry it out. It outlasts a rollback.
	Refusals map[int]string `json:"refusals,omitempty"`
}

// Standing is what decides how a run's cuts are treated.
type Standing struct {
	// Known means that the ledger has the run.
	Known bool
	// Holding, if set, is why every further cut is held.
	Holding string
	// Revoked means that the run's grant, or an ancestor of it, was revoked. A long cut asks again as it goes.
	Revoked bool
	// Open means that the run has not finished: it is running, or lost.
	Open bool
	// Overlapped means that another run in the same workspace has been open at some time since this one started.
	Overlapped bool
}

// Write is a version that a run published or held. A directory has the version "".
type Write struct {
	Path, Version string
	// Unlisted means that no allow pattern covers the path, so that the run sees it only as its own.
	Unlisted bool
}

// Upload is a multipart upload that is neither complete nor aborted.
type Upload struct {
	Token string
	// A Key that ends in a slash stands for all keys below it.
	Bucket, Key string
	// ID is the store's name for the upload. It is empty until the store has answered.
	ID      string
	Started time.Time
}
