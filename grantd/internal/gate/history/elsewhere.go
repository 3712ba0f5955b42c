package history

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// findAnywhere is find, and then findElsewhere for what is still missing.
func (h *History) findAnywhere(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]Copy, error) {
	copies, err := h.find(ctx, ws, holder, versions)
	if err != nil {
		return nil, err
	}
	missing := slices.DeleteFunc(slices.Clone(versions), func(src api.Source) bool { return copies[src].Bytes != nil })
	more, err := h.findElsewhere(ctx, ws, holder, missing)
	maps.Copy(copies, more)
	return copies, err
}

// findElsewhere looks where a version is seldom kept: with the other runs under holder's grant, and in other workspaces.
func (h *History) findElsewhere(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]Copy, error) {
	copies, err := h.findAround(ctx, ws, versions)
	versions = slices.DeleteFunc(slices.Clone(versions), func(src api.Source) bool { return !held.IsRunVersion(src.Version) })
	if err != nil || len(versions) == 0 {
		return copies, err
	}
	writers, err := h.Ledger.Writers(ctx, holder, versions)
	if err != nil {
		return nil, err
	}
	byKey := map[string]api.Source{}
	for i, writer := range writers {
		if writer != "" {
			byKey[CopyKey(ws, writer, versions[i])] = versions[i]
		}
	}
	found, err := h.Objects.Find(ctx, ws.Bucket, slices.Collect(maps.Keys(byKey)))
	for key, o := range found {
		copies[byKey[key]] = copyAt(o)
	}
	return copies, err
}

// findAround returns those of versions that are in the history of a workspace around or within ws, where a cut in that
// workspace would have kept them.
func (h *History) findAround(ctx context.Context, ws grant.Workspace, versions []api.Source) (map[api.Source]Copy, error) {
	within := map[grant.Workspace][]api.Source{}
	for _, src := range versions {
		for dir := ws.Key(src.Path); dir != "" && !held.IsVersion(src.Version); {
			dir = paths.Parent(dir)
			other := grant.Workspace{Bucket: ws.Bucket, Prefix: dir}
			within[other] = append(within[other], src)
		}
	}
	delete(within, ws)
	copies := map[api.Source]Copy{}
	if len(within) == 0 {
		return copies, nil
	}
	used, err := h.Ledger.WorkedIn(ctx, slices.Collect(maps.Keys(within)))
	for _, other := range used {
		there := make([]api.Source, len(within[other]))
		for i, src := range within[other] {
			there[i] = api.Source{Path: strings.TrimPrefix(ws.Key(src.Path), other.Key("")), Version: src.Version}
		}
		found, err := h.find(ctx, other, "", there)
		if err != nil && !storage.Barred(err) {
			return nil, err
		}
		for i, src := range within[other] {
			if c, ok := found[there[i]]; ok {
				copies[src] = c
			}
		}
	}
	return copies, err
}
