// Package history keeps the versions that cuts replace or delete, and what each cut has changed, until they expire.
// Readers of old versions, rollback, undo and replay rest on it. It checks no grant: its callers do.
package history

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Dir holds plain copies of objects, bundles of them, and deltas. Its last segment is the version of this layout.
const Dir = grant.Reserved + "/history/1/"

const (
	cachedPins   = 1 << 15
	cachedPriors = 64
)

// Ledger is what history needs of grantd's database.
type Ledger interface {
	SaveBundled(ctx context.Context, w grant.Workspace, places []ledger.Bundled) error
	Bundled(ctx context.Context, w grant.Workspace, names []string) ([]ledger.Bundled, error)
	Unbundle(ctx context.Context, w grant.Workspace, names []string) error
	SaveDelta(ctx context.Context, w grant.Workspace, d ledger.Delta, supersedes string) error
	Deltas(ctx context.Context, w grant.Workspace, names []string) ([]ledger.Delta, error)
	DeltaObjects(ctx context.Context, w grant.Workspace, path string) (map[string]bool, error)
	DropDeltas(ctx context.Context, w grant.Workspace, names []string) error
	ForgetVersions(ctx context.Context, w grant.Workspace, before time.Time, except []string) error

	AddInterim(ctx context.Context, w grant.Workspace, v ledger.Interim) error
	Interims(ctx context.Context, w grant.Workspace, names []string) ([]ledger.Interim, error)
	InterimsOf(ctx context.Context, run string) ([]ledger.Interim, error)
	DropInterims(ctx context.Context, w grant.Workspace, names []string) error
	InterimWriters(ctx context.Context, before time.Time) ([]ledger.Run, error)
	Overlapping(ctx context.Context, r *ledger.Run, since time.Time) ([]ledger.Overlapping, error)
	Wrote(ctx context.Context, run string, versions []api.Source) ([]bool, error)
	Events(ctx context.Context, run string, each func(receipt.Event) error) error

	CutsAfter(ctx context.Context, w grant.Workspace, seq int64) ([]ledger.RecentCut, error)
	Priors(ctx context.Context, id string) ([]ledger.Prior, error)
	Effects(ctx context.Context, run string) ([]ledger.Effect, error)
	EffectsBetween(ctx context.Context, w grant.Workspace, fork string, after, upTo int64) ([]ledger.EffectBatch, error)

	Fork(ctx context.Context, id string) (*ledger.Fork, error)
	ForksAround(ctx context.Context, w grant.Workspace) ([]ledger.Fork, error)
	MergesOf(ctx context.Context, id string) ([]ledger.Merge, error)

	WorkedIn(ctx context.Context, workspaces []grant.Workspace) ([]grant.Workspace, error)
	Workspaces(ctx context.Context) ([]grant.Workspace, error)
	Siblings(ctx context.Context, run string) ([]ledger.Sibling, error)
	Writers(ctx context.Context, run string, versions []api.Source) ([]string, error)
	Standing(ctx context.Context, run string) (ledger.Standing, error)
}

// Options are what a History is made of.
type Options struct {
	Objects *objects.Client
	Index   *index.Index
	Held    *held.Log
	Ledger  Ledger
	Locks   *lock.Tables
	// Lifetime is how long replaced versions and packs are kept.
	Lifetime time.Duration
}

// History serves all workspaces of one store. It is safe for concurrent use.
type History struct {
	Options
	// pins has recent pins by the names of their locks. It only saves requests.
	pins *lru.Cache[string, pin]
	// priors is by the ID of a recent cut.
	priors *lru.Cache[string, []ledger.Prior]
}

// New returns a History.
func New(opts Options) *History {
	return &History{opts, objects.NewCache[string, pin](cachedPins), objects.NewCache[string, []ledger.Prior](cachedPriors)}
}

func nameOf(version api.Source) string { return objects.VersionName(version.Path, version.Version) }

func namesOf(versions []api.Source) map[string]api.Source {
	byName := make(map[string]api.Source, len(versions))
	for _, src := range versions {
		byName[nameOf(src)] = src
	}
	return byName
}

// Key returns the key of a version's plain copy.
func Key(ws grant.Workspace, path, version string) string {
	return ws.Key(Dir + objects.VersionName(path, version))
}

// LockName names the lock that whoever writes or reads a version's plain copy shares, and that Expire takes exclusively.
// A bundle or a delta needs none, because it is never written again.
func LockName(ws grant.Workspace, path, version string) string {
	return lock.Name(ws, Key(ws, path, version))
}
