package gate

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// reindexBatch is how many entries share a segment of the index and a line of the reply.
const reindexBatch = 4096

// Sample starts to find out whether a new run's workspace is a copy, whose attributes only the objects know. It returns at once.
func (g *Gate) Sample(ws grant.Workspace, rules *grant.Rules) {
	g.index.Sample(ws, func(path string) bool { return rules.Check(grant.Read, path, false).Allowed })
}

// Reindex gives what the grant shows below a directory the attributes in the objects' own metadata, and calls each as it
// goes. That changes what every run sees, so each correction takes the authority for a chmod, or for making a link.
func (g *Gate) Reindex(ctx context.Context, run *Run, req api.ReindexRequest, each func(api.Reindexed) error) error {
	if run.Claims.Mode != grant.Direct || !run.SeesBucket() {
		return &api.Error{
			Code:    api.CodeDenied,
			Message: fmt.Sprintf("cannot reindex %s: grant %s does not write to it directly", run.Claims.Workspace, run.Claims.ShortID()),
			Hint:    "mint with --write and --mode direct",
		}
	}
	snapshot, err := g.index.Open(ctx, run.Claims.Workspace)
	if err != nil {
		return err
	}
	var entries []api.Entry
	flush := func() error {
		for batch := range slices.Chunk(entries, reindexBatch) {
			done, err := g.reindex(ctx, run, snapshot, batch)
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
	err = g.List(ctx, run, api.ListRequest{Dirs: []string{req.Dir}, Ahead: api.Everything}, func(l api.Listing) error {
		if entries = append(entries, l.Entries...); len(entries) < reindexBatch {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

func (g *Gate) reindex(ctx context.Context, run *Run, snapshot *index.Snapshot, entries []api.Entry) (api.Reindexed, error) {
	done := api.Reindexed{Checked: len(entries)}
	corrections, err := snapshot.Reread(ctx, entries)
	if err != nil {
		return done, err
	}
	var accesses []access
	for _, c := range corrections {
		write := access{Action: grant.Write, Path: c.Path}
		change := write
		if c.Type() != api.TypeDir {
			change = access{Action: grant.Change, Path: c.Path, Version: c.Version}
		}
		if c.Type() == api.TypeSymlink {
			write.Action = grant.Symlink
		}
		accesses = append(accesses, write, change)
	}
	refusals, err := g.check(ctx, run, accesses)
	if err != nil {
		return done, err
	}
	var allowed []index.Correction
	news := &CutRecord{Cut: api.NewID(), Progress: Progress{Finished: true}}
	for i, c := range corrections {
		if refusals[2*i] != nil || refusals[2*i+1] != nil || run.Rules.Scratch(c.Path) {
			done.Refused = append(done.Refused, c.Path)
			continue
		}
		allowed = append(allowed, c)
		done.Changed = append(done.Changed, c.Entry())
		news.Changed = append(news.Changed, c.Path)
	}
	if err := g.index.Correct(ctx, run.Claims.Workspace, allowed); err != nil || len(allowed) == 0 {
		return done, err
	}
	return done, g.ledger.Record(ctx, run.ID, news)
}
