package index

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	rememberedRoots = 1 << 14
	// fewBelow is how many indexes inside a workspace are listed beside its own, before any is known to be needed.
	fewBelow = 8
	// vacantFor is how long a prefix above a workspace is taken to have no index that grantd can read.
	vacantFor = 10 * time.Minute
)

// Runs says where runs have worked, and so where indexes may be. That spares a request to the store for each directory.
type Runs interface {
	// WorkedBelow returns up to limit of the workspaces inside ws that a run has had.
	WorkedBelow(ctx context.Context, ws grant.Workspace, limit int) ([]grant.Workspace, error)
	// WorkedIn returns those of the workspaces that a run has had.
	WorkedIn(ctx context.Context, workspaces []grant.Workspace) ([]grant.Workspace, error)
}

// vacancy is a prefix at which no index could be read.
type vacancy struct {
	since  time.Time
	barred bool
}

// neighbours says which other indexes may describe a workspace's objects.
type neighbours struct {
	asked time.Time
	above []grant.Workspace
	// below has the directories of the workspace that runs have had as theirs, or more than fewBelow of them.
	below []grant.Workspace
}

// rootsAbove yields the workspaces that hold ws, nearest first.
func rootsAbove(ws grant.Workspace) iter.Seq[grant.Workspace] {
	return func(yield func(grant.Workspace) bool) {
		for root := ws; root.Prefix != ""; {
			root.Prefix = root.Prefix[:max(0, strings.LastIndexByte(root.Prefix, '/'))]
			if !yield(root) {
				return
			}
		}
	}
}

// Saw notes the reserved areas in a page of a listing. Those of another grantd, or of a copy, are known in no other way.
func (ix *Index) Saw(bucket string, page storage.Page) {
	last := ""
	note := func(key string) {
		prefix, _, reserved := strings.Cut(key, "/"+grant.Reserved+"/")
		if !reserved || prefix == last {
			return
		}
		last = prefix
		root := grant.Workspace{Bucket: bucket, Prefix: prefix}
		ix.seenAt.Add(root, struct{}{})
		for above := range rootsAbove(root) {
			ix.seenBelow.Add(above, struct{}{})
		}
	}
	for _, o := range page.Objects {
		note(o.Key)
	}
	for _, prefix := range page.Prefixes {
		note(prefix)
	}
}

func (ix *Index) neighboursOf(ctx context.Context, ws grant.Workspace) (n *neighbours, err error) {
	n = &neighbours{asked: time.Now()}
	var vacant []grant.Workspace
	for root := range rootsAbove(ws) {
		if v, ok := ix.vacant.Get(root); !ok || time.Since(v.since) > vacantFor {
			n.above = append(n.above, root)
		} else if !v.barred {
			vacant = append(vacant, root)
		}
	}
	if ix.runs == nil {
		return n, nil
	}
	if len(vacant) > 0 {
		if vacant, err = ix.runs.WorkedIn(ctx, vacant); err != nil {
			return nil, err
		}
		n.above = append(n.above, vacant...)
	}
	n.below, err = ix.runs.WorkedBelow(ctx, ws, fewBelow+1)
	return n, err
}

// rootsBelow returns the directories of ws that hold one of keys, and may have an index of their own.
func (ix *Index) rootsBelow(ctx context.Context, ws grant.Workspace, n *neighbours, keys []string) ([]grant.Workspace, error) {
	if _, seen := ix.seenBelow.Get(ws); !seen && len(n.below) == 0 {
		return nil, nil
	}
	var roots, unseen []grant.Workspace
	passed := map[grant.Workspace]bool{ws: true}
	for _, key := range keys {
		for dir := range rootsAbove(grant.Workspace{Bucket: ws.Bucket, Prefix: strings.TrimSuffix(key, "/")}) {
			if passed[dir] || len(dir.Prefix) < len(ws.Prefix) {
				break
			}
			passed[dir] = true
			if _, seen := ix.seenAt.Get(dir); seen || slices.Contains(n.below, dir) {
				roots = append(roots, dir)
			} else {
				unseen = append(unseen, dir)
			}
		}
	}
	if len(n.below) <= fewBelow || len(unseen) == 0 {
		return roots, nil
	}
	worked, err := ix.runs.WorkedIn(ctx, unseen)
	return slices.Concat(roots, worked), err
}
