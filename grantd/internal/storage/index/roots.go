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
	// cachedRoots bounds the prefixes that are known to have an index, or to have none.
	cachedRoots = 1 << 14
	// maxPrefetchedRoots is how many indexes inside a workspace are listed along with its own, which saves a round trip if
	// they are needed. With more, each is listed on demand.
	maxPrefetchedRoots = 8
	// missingTTL is how long a prefix above a workspace is assumed to still have no index. It matters only for an index from
	// another grantd, since the ledger tells of this one's runs at once.
	missingTTL = 10 * time.Minute
)

// Runs says where runs have worked, and so where indexes may be. That spares a request to the store for each directory.
type Runs interface {
	// WorkedBelow returns up to limit of the workspaces inside ws that a run has used.
	WorkedBelow(ctx context.Context, ws grant.Workspace, limit int) ([]grant.Workspace, error)
	// WorkedIn returns those of the workspaces that a run has used.
	WorkedIn(ctx context.Context, workspaces []grant.Workspace) ([]grant.Workspace, error)
}

// missingIndex is a prefix at which no index could be read.
type missingIndex struct {
	since  time.Time
	denied bool
}

// relatedRoots says which other indexes may describe a workspace's objects.
type relatedRoots struct {
	requested time.Time
	above     []grant.Workspace
	// below has the directories of the workspace that runs have used as workspaces. It stops at
	// one more than maxPrefetchedRoots.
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

// Saw notes the reserved areas in a page of a listing. That is the only way to learn of an index that another grantd
// wrote or that was copied here.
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

func (ix *Index) relatedRootsOf(ctx context.Context, ws grant.Workspace) (n *relatedRoots, err error) {
	n = &relatedRoots{requested: time.Now()}
	var missing []grant.Workspace
	for root := range rootsAbove(ws) {
		if v, ok := ix.missing.Get(root); !ok || time.Since(v.since) > missingTTL {
			n.above = append(n.above, root)
		} else if !v.denied {
			missing = append(missing, root)
		}
	}
	if ix.runs == nil {
		return n, nil
	}
	if len(missing) > 0 {
		missing, err = ix.runs.WorkedIn(ctx, missing)
		if err != nil {
			return nil, err
		}
		n.above = append(n.above, missing...)
	}
	n.below, err = ix.runs.WorkedBelow(ctx, ws, maxPrefetchedRoots+1)
	return n, err
}

// rootsBelow returns the directories of ws that hold one of keys, and may have an index of their own.
func (ix *Index) rootsBelow(ctx context.Context, ws grant.Workspace, n *relatedRoots, keys []string) ([]grant.Workspace, error) {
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
	if len(n.below) <= maxPrefetchedRoots || len(unseen) == 0 {
		return roots, nil
	}
	worked, err := ix.runs.WorkedIn(ctx, unseen)
	return slices.Concat(roots, worked), err
}
