package history

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Copy is a version that is stored outside the workspace: its bytes, and the description of the object that has them.
type Copy struct {
	Bytes  objects.Span
	Object storage.Object
}

func copyAt(o storage.Object) Copy {
	// The key is written only once, so its readers name no ETag.
	return Copy{objects.SpanOf(storage.Object{Key: o.Key, Size: o.Size}), o}
}

// CopyKey returns where a version is if it is neither in the workspace nor in a bundle: in history, or among what the run
// holder holds.
func CopyKey(ws grant.Workspace, holder string, src api.Source) string {
	if held.IsVersion(src.Version) {
		return held.Key(ws, holder, src.Path, src.Version)
	}
	return Key(ws, src.Path, src.Version)
}

// Read fills buf from history, or from what the run holder holds. It fails with storage.ErrNotFound if the version is in
// neither.
func (h *History) Read(ctx context.Context, ws grant.Workspace, holder string, src api.Source, buf []byte) error {
	if held.IsVersion(src.Version) {
		return h.Objects.Get(ctx, ws.Bucket, CopyKey(ws, holder, src), "", src.Offset, buf)
	}
	err := h.readIn(ctx, ws, src, buf)
	if !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	// A cut in a workspace around this one, or within it, keeps the version in the history there.
	cuts, failure := h.Ledger.CutsAfter(ctx, ws, 0)
	key, tried := ws.Key(src.Path), map[grant.Workspace]bool{ws: true}
	for _, c := range cuts {
		path, inside := strings.CutPrefix(key, c.Workspace.Key(""))
		if inside && !tried[c.Workspace] && errors.Is(err, storage.ErrNotFound) {
			tried[c.Workspace] = true
			src.Path = path
			err = h.readIn(ctx, c.Workspace, src, buf)
		}
	}
	return cmp.Or(failure, err)
}

func (h *History) readIn(ctx context.Context, ws grant.Workspace, src api.Source, buf []byte) error {
	err := h.Objects.Get(ctx, ws.Bucket, Key(ws, src.Path, src.Version), "", src.Offset, buf)
	if !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	version := api.Source{Path: src.Path, Version: src.Version}
	bundled, err := h.findBundled(ctx, ws, []api.Source{version})
	switch c, found := bundled[version]; {
	case !found:
		return cmp.Or(err, storage.ErrNotFound)
	case src.Offset < 0 || src.Offset > c.Bytes.Size-int64(len(buf)): // other files lie beside it in the bundle
		return storage.ErrRange
	default:
		return h.Objects.Get(ctx, ws.Bucket, c.Bytes.From.Key, "", c.Bytes.Offset+src.Offset, buf)
	}
}

// find returns those of versions that are in history, or among what the run holder holds. Their headers may be missing.
func (h *History) find(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]Copy, error) {
	copies, err := h.findBundled(ctx, ws, versions)
	if err != nil {
		return nil, err
	}
	others := map[string]api.Source{}
	for _, src := range versions {
		if _, bundled := copies[src]; !bundled {
			others[CopyKey(ws, holder, src)] = src
		}
	}
	found, err := h.Objects.Find(ctx, ws.Bucket, slices.Collect(maps.Keys(others)))
	for key, o := range found {
		copies[others[key]] = copyAt(o)
	}
	return copies, err
}

// Describe returns those of versions that are in history, with their headers.
func (h *History) Describe(ctx context.Context, ws grant.Workspace, versions []api.Source) (map[api.Source]Copy, error) {
	copies, err := h.findBundled(ctx, ws, versions)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(versions), func(src api.Source) bool { return copies[src].Bytes.From != nil })
	var mu sync.Mutex
	return copies, objects.Parallel(ctx, others, func(ctx context.Context, src api.Source) error {
		o, err := h.Objects.Head(ctx, ws.Bucket, Key(ws, src.Path, src.Version))
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			copies[src] = copyAt(o)
		}
		return objects.Ignore(err, storage.ErrNotFound)
	})
}

// Locate returns the bytes of each of versions that still exists: in the workspace, whose objects live has by key, in
// history, or among what the run holder holds.
func (h *History) Locate(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source,
	live map[string]storage.Object,
) (map[api.Source]objects.Span, error) {
	spans := map[api.Source]objects.Span{}
	var elsewhere []api.Source
	for _, src := range versions {
		if o := live[ws.Key(src.Path)]; o.ETag == src.Version {
			spans[src] = objects.SpanOf(o)
		} else {
			elsewhere = append(elsewhere, src)
		}
	}
	copies, err := h.find(ctx, ws, holder, elsewhere)
	for src, c := range copies {
		spans[src] = c.Bytes
	}
	return spans, err
}
