// Package view shows a run its workspace: listings, attributes and bytes, as far as its grant allows, with its fork and
// held changes laid over them, and other runs' unfinished cuts taken out.
package view

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/repack"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const cachedRewinds = 16

// Ledger is what a Viewer needs of grantd's database.
type Ledger interface {
	Siblings(ctx context.Context, run string) ([]ledger.Sibling, error)
	LastNotice(ctx context.Context) (int64, error)
	CutsAfter(ctx context.Context, w grant.Workspace, seq int64) ([]ledger.RecentCut, error)

	Events(ctx context.Context, run string, each func(receipt.Event) error) error
	Wrote(ctx context.Context, run string, versions []api.Source) ([]bool, error)
	EffectsSince(ctx context.Context, w grant.Workspace, fork string, since time.Time) ([]ledger.Effect, error)
}

// Options are what a Viewer is made of.
type Options struct {
	Objects *objects.Client
	Index   *index.Index
	Packer  *repack.Packer
	History *history.History
	Held    *held.Log
	Forks   *fork.Forks
	Access  *access.Checker
	Ledger  Ledger
}

// Viewer serves all runs of one store. It is safe for concurrent use.
type Viewer struct {
	Options
	// readMemory bounds the bytes that all reads together hold.
	readMemory *fair.Pool
	// rewinds has, by a replay's id, what takes the workspace back for it.
	rewinds *lru.Cache[string, contents]
	// siblings saves a request for each run under a grant at each call of the others.
	siblings *lru.Cache[ledger.Sibling, *held.State]
}

// New returns a viewer.
func New(opts Options) *Viewer {
	return &Viewer{
		Options: opts, readMemory: fair.NewPool(allReadBytes),
		rewinds: objects.NewCache[string, contents](cachedRewinds), siblings: objects.NewCache[ledger.Sibling, *held.State](cachedSiblings),
	}
}
