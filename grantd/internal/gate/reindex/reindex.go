// Package reindex corrects a workspace's index from the objects' own metadata, as is needed after another tool has copied or
// changed them.
package reindex

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// batchSize is how many entries share a segment of the index and a line of the reply.
const batchSize = 4096

// Ledger tells other runs of the corrections.
type Ledger interface {
	Record(ctx context.Context, run string, r *ledger.CutRecord) error
}

// Reindexer serves all workspaces of one store.
type Reindexer struct {
	index  *index.Index
	view   *view.Viewer
	access *access.Checker
	ledger Ledger
}

// New returns a reindexer.
func New(ix *index.Index, v *view.Viewer, a *access.Checker, l Ledger) *Reindexer {
	return &Reindexer{ix, v, a, l}
}

// Sample starts to find out whether a new run's workspace is a copy, whose attributes only the objects know. It returns at
// once.
func (r *Reindexer) Sample(ws grant.Workspace, rules *grant.Rules) {
	r.index.Sample(ws, func(path string) bool { return rules.Check(grant.Read, path, false).Allowed })
}

// Reindex gives what the grant shows below a directory the attributes in the objects' own metadata, and calls each as it
// goes. That changes what every run sees, so each correction takes the authority for a chmod, or for making a link.
func (r *Reindexer) Reindex(ctx context.Context, run *access.Run, req api.ReindexRequest, each func(api.Reindexed) error) error {
	if run.Claims.Mode != grant.Direct || !run.SeesBucket() {
		return &api.Error{
			Code:    api.CodeDenied,
			Message: fmt.Sprintf("cannot reindex %s: grant %s does not write to it directly", run.Claims.Workspace, run.Claims.ShortID()),
			Hint:    "mint with --write and --mode direct",
		}
	}
	snapshot, err := r.index.Open(ctx, run.Claims.Workspace)
	if err != nil {
		return err
	}
	var entries []api.Entry
	flush := func() error {
		for batch := range slices.Chunk(entries, batchSize) {
			done, err := r.correct(ctx, run, snapshot, batch)
			if err == nil {
				err = each(done)
			}
			if err != nil {
				return err
			}
		}
		entries = nil
		return nil
	}
	err = r.view.List(ctx, run, api.ListRequest{Dirs: []string{req.Dir}, Ahead: api.Everything}, func(l api.Listing) error {
		entries = append(entries, l.Entries...)
		if len(entries) < batchSize {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (r *Reindexer) correct(ctx context.Context, run *access.Run, snapshot *index.Snapshot, entries []api.Entry) (api.Reindexed, error) {
	done := api.Reindexed{Checked: len(entries)}
	corrections, err := snapshot.Reread(ctx, entries)
	if err != nil {
		return done, err
	}
	var needs []access.Request
	for _, c := range corrections {
		write := access.Request{Action: grant.Write, Path: c.Path}
		change := write
		if c.Type() != api.TypeDir {
			change = access.Request{Action: grant.Change, Path: c.Path, Version: c.Version}
		}
		if c.Type() == api.TypeSymlink {
			write.Action = grant.Symlink
		}
		needs = append(needs, write, change)
	}
	refusals, err := r.access.Check(ctx, run, needs)
	if err != nil {
		return done, err
	}
	var allowed []index.Correction
	record := &ledger.CutRecord{Cut: api.NewID(), Progress: ledger.Progress{Finished: true}}
	for i, c := range corrections {
		if refusals[2*i] != nil || refusals[2*i+1] != nil || run.Rules.Scratch(c.Path) {
			done.Refused = append(done.Refused, c.Path)
			continue
		}
		allowed = append(allowed, c)
		done.Changed = append(done.Changed, c.Entry())
		record.Changed = append(record.Changed, c.Path)
	}
	if err := r.index.Correct(ctx, run.Claims.Workspace, allowed); err != nil || len(allowed) == 0 {
		return done, err
	}
	return done, r.ledger.Record(ctx, run.ID, record)
}
