package fork

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// Unmerged is what a fork has that a target lacks.
type Unmerged struct {
	// Changes are in order of path. Each begins with what the fork had when it was made, or last merged into the target.
	Changes []Change
	// Merges say which forks' cuts the target has once it has the changes.
	Merges []ledger.Merge
}

// Unmerged compares a fork with a target, which is empty for the workspace itself. planned are merges into the target that
// the ledger does not have yet. Captures are left out.
func (f *Forks) Unmerged(ctx context.Context, source, target grant.Lineage, planned []ledger.Merge) (u Unmerged, _ error) {
	now, err := f.ledger.LastNotice(ctx)
	if err != nil {
		return u, err
	}
	theirs, err := f.spans(ctx, source, now)
	if err != nil {
		return u, err
	}
	ours, err := f.spans(ctx, target, now)
	if err != nil {
		return u, err
	}
	planned = slices.Clone(planned)
	for _, s := range ours {
		planned = append(planned, ledger.Merge{Fork: s.ID(), Target: target.ID(), Seq: s.upTo})
	}
	var batches []ledger.EffectBatch
	for _, s := range theirs {
		merges, err := f.ledger.MergesOf(ctx, s.ID())
		if err != nil {
			return u, err
		}
		var merged int64
		for _, m := range append(merges, planned...) {
			if m.Fork == s.ID() && m.Target == target.ID() {
				merged = max(merged, m.Seq)
			}
		}
		more, err := f.ledger.EffectsBetween(ctx, s.Workspace, s.ID(), merged, s.upTo)
		if err != nil {
			return u, err
		}
		if len(more) > 0 {
			batches, u.Merges = append(batches, more...), append(u.Merges, ledger.Merge{Fork: s.ID(), Target: target.ID(), Seq: s.upTo})
		}
	}
	u.Changes = net(theirs[0].Workspace, batches)
	received, err := f.ledger.MergesInto(ctx, source.ID())
	for _, m := range received {
		m.Target = target.ID()
		u.Merges = append(u.Merges, m)
	}
	return u, err
}

// Gained returns the paths of the files that a target has gained since a fork branched off from it.
func (f *Forks) Gained(ctx context.Context, source, target grant.Lineage) (paths []string, _ error) {
	theirs, err := f.spans(ctx, source, ledger.Unended)
	if err != nil {
		return nil, err
	}
	ws := theirs[0].Workspace
	var batches []ledger.EffectBatch
	for _, id := range append([]string{""}, target...) {
		after := theirs[0].Seq
		if i := slices.Index(source, id); i >= 0 {
			after = theirs[i].upTo
		} else if id != "" {
			after = 0
		}
		more, err := f.ledger.EffectsBetween(ctx, ws, id, after, ledger.Unended)
		if err != nil {
			return nil, err
		}
		batches = append(batches, more...)
	}
	return Created(ws, batches), nil
}

// Created returns the paths of the files that cuts leave where there were none.
func Created(ws grant.Workspace, batches []ledger.EffectBatch) (paths []string) {
	for _, c := range net(ws, batches) {
		if c.Before == nil && !c.Dir {
			paths = append(paths, c.Path)
		}
	}
	return paths
}

// net returns what cuts come to, in order of path, without captures.
func net(ws grant.Workspace, batches []ledger.EffectBatch) []Change {
	bySlot := map[ledger.Slot]Change{}
	for c := range changesIn(ws, batches) {
		if first, ok := bySlot[c.Slot]; ok {
			c.Before = first.Before
		}
		bySlot[c.Slot] = c
	}
	maps.DeleteFunc(bySlot, func(_ ledger.Slot, c Change) bool { return c.Capture || c.Before == nil && c.After == nil })
	return slices.SortedFunc(maps.Values(bySlot), func(a, b Change) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), cmp.Compare(a.rank(), b.rank()))
	})
}

// rank puts a removal before a creation at the same path.
func (c Change) rank() int {
	if c.After == nil {
		return 0
	}
	return 1
}
