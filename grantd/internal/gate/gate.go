// Package gate is the one way from a run to the bucket. It only puts the parts together, and its tests try them together on
// a real store and a real ledger. Each part imports only those that are listed after it:
//
//	review   apply, merge, discard, resume, undo, and comparing a replay
//	merge    work out a merge in three ways
//	commit   the write path: publish or hold a cut
//	reindex  correct the index from the objects' metadata
//	search   find files and lines
//	view     list, stat and read
//	repack   pack the small files that runs have read one by one
//	records  receipts, output, private state and model replies
//	usage    what a workspace's space goes to
//	access   check an action against the grant, and log it
//	fork     where a fork differs from the bucket
//	history  replaced versions, and what each cut changed
//	held     the log of a run's held changes
//	objects  find and write many objects at once
//	lock     locks on runs and keys
//	derived  files that tools rewrite unasked
//	paths    take paths apart
package gate

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/internal/gate/reindex"
	"github.com/grantfs/grantfs/grantd/internal/gate/repack"
	"github.com/grantfs/grantfs/grantd/internal/gate/review"
	"github.com/grantfs/grantfs/grantd/internal/gate/search"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/spool"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	defaultHistory   = 7 * 24 * time.Hour
	defaultPackAfter = 2 * time.Second
)

// Ledger is what the parts need of grantd's database.
type Ledger interface {
	access.Ledger
	commit.Ledger
	fork.Ledger
	history.Ledger
	lock.Ledger
	objects.Ledger
	reindex.Ledger
	repack.Ledger
	review.Ledger
	view.Ledger
}

// Options tune a gate.
type Options struct {
	// History is how long replaced versions and packs are kept. The default is 7 days.
	History time.Duration
	// SoleWriter says that nothing but grantd writes to the workspaces.
	SoleWriter bool
	// Started is when this process began.
	Started time.Time
	// SpoolDir and GatherFor are as in commit.Options.
	SpoolDir  string
	GatherFor time.Duration
	// PackAfter is how long a workspace's reads must pause before their files are packed. The default is 2 seconds.
	PackAfter time.Duration
	// Runs, if set, says which other workspaces overlap one. Without it, only listings show the indexes inside a workspace.
	Runs index.Runs
}

// Gate is the parts that serve the runs of one store.
type Gate struct {
	Access  *access.Checker
	View    *view.Viewer
	Search  *search.Searcher
	Commits *commit.Committer
	Review  *review.Reviewer
	Reindex *reindex.Reindexer
	Records *records.Records
	Forks   *fork.Forks
	History *history.History
	Objects *objects.Client
	Locks   *lock.Tables

	index  *index.Index
	packer *repack.Packer
	stop   context.CancelFunc
}

// New returns a gate, which must be closed.
func New(store *storage.Store, l Ledger, opts Options) *Gate {
	lifetime, stop := context.WithCancel(context.Background())
	g := &Gate{Forks: fork.New(l), Locks: lock.New(l), index: index.New(store, opts.Runs), stop: stop}
	g.Objects = objects.New(store, l, g.Locks, opts.SoleWriter)
	log := held.NewLog(g.Objects)
	g.History = history.New(history.Options{
		Objects: g.Objects, Index: g.index, Held: log, Ledger: l, Locks: g.Locks, Lifetime: cmp.Or(opts.History, defaultHistory),
	})
	g.Access = access.NewChecker(lifetime, l, log)
	g.Records = records.New(g.Objects, g.Locks, opts.SpoolDir)
	g.packer = repack.New(g.Objects, l, spool.NewDisk(cmp.Or(opts.SpoolDir, os.TempDir())), cmp.Or(opts.PackAfter, defaultPackAfter))
	g.View = view.New(view.Options{
		Objects: g.Objects, Index: g.index, Packer: g.packer, History: g.History, Held: log, Forks: g.Forks, Access: g.Access, Ledger: l,
	})
	g.Search = search.New(g.View)
	g.Reindex = reindex.New(g.index, g.View, g.Access, l)
	g.Commits = commit.New(lifetime, commit.Options{
		Objects: g.Objects, Index: g.index, History: g.History, Held: log, Forks: g.Forks, Access: g.Access, View: g.View,
		Ledger: l, Locks: g.Locks, Started: opts.Started, SpoolDir: opts.SpoolDir, GatherFor: opts.GatherFor,
	})
	g.Review = &review.Reviewer{
		Objects: g.Objects, History: g.History, Log: log, Forks: g.Forks, Access: g.Access, View: g.View, Commits: g.Commits,
		Ledger: l, Locks: g.Locks,
	}
	return g
}

// Close stops the gate's background work.
func (g *Gate) Close() {
	g.packer.Close()
	g.stop()
	g.Commits.Wait()
	g.index.Close()
}
