package history

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Copy is a version that is stored outside the workspace: its bytes, and the description of the object that has them.
type Copy struct {
	Bytes  objects.Content
	Object storage.Object
}

func copyAt(o storage.Object) Copy {
	// The key is written only once, so its readers name no ETag.
	return Copy{objects.Content{objects.SpanOf(storage.Object{Key: o.Key, Size: o.Size})}, o}
}

// CopyKey returns where a version is if it is not in the workspace, a bundle or a delta: in history, or among what the run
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
	var err error
	if held.IsVersion(src.Version) {
		err = h.Objects.Get(ctx, ws.Bucket, CopyKey(ws, holder, src), "", src.Offset, buf)
	} else {
		err = h.readIn(ctx, ws, src, buf)
	}
	if !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	version := api.Source{Path: src.Path, Version: src.Version}
	copies, err := h.findElsewhere(ctx, ws, holder, []api.Source{version})
	return cmp.Or(err, h.readCopy(ctx, ws, copies[version], src.Offset, buf))
}

func (h *History) readIn(ctx context.Context, ws grant.Workspace, src api.Source, buf []byte) error {
	err := h.Objects.Get(ctx, ws.Bucket, Key(ws, src.Path, src.Version), "", src.Offset, buf)
	if !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	version := api.Source{Path: src.Path, Version: src.Version}
	copies, err := h.findRecorded(ctx, ws, []api.Source{version}, false)
	return cmp.Or(err, h.readCopy(ctx, ws, copies[version], src.Offset, buf))
}

// readCopy takes the zero Copy for one that was not found.
func (h *History) readCopy(ctx context.Context, ws grant.Workspace, c Copy, offset int64, buf []byte) error {
	switch {
	case c.Bytes == nil:
		return storage.ErrNotFound
	case offset < 0 || offset > c.Bytes.Size()-int64(len(buf)): // other files may lie beside it in a bundle
		return storage.ErrRange
	}
	return h.Objects.Fill(ctx, ws.Bucket, c.Bytes.Slice(offset, int64(len(buf))), buf)
}

// findRecorded returns those of versions that are in a bundle, or are deltas. checked is as for findDeltas.
func (h *History) findRecorded(ctx context.Context, ws grant.Workspace, versions []api.Source, checked bool) (map[api.Source]Copy, error) {
	copies, err := h.findBundled(ctx, ws, versions)
	if err != nil || len(copies) == len(versions) {
		return copies, err
	}
	deltas, err := h.findDeltas(ctx, ws, versions, checked)
	maps.Copy(copies, deltas)
	return copies, err
}

// find returns those of versions that are in history, or among what the run holder holds. Their headers may be missing.
func (h *History) find(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]Copy, error) {
	copies, err := h.findRecorded(ctx, ws, versions, true)
	if err != nil {
		return nil, err
	}
	others := map[string]api.Source{}
	for _, src := range versions {
		if _, recorded := copies[src]; !recorded {
			others[CopyKey(ws, holder, src)] = src
		}
	}
	found, err := h.Objects.Find(ctx, ws.Bucket, slices.Collect(maps.Keys(others)))
	for key, o := range found {
		copies[others[key]] = copyAt(o)
	}
	return copies, err
}

// Describe returns those of versions that are in history, in a fork or held under holder's grant, with their headers.
func (h *History) Describe(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]Copy, error) {
	copies, err := h.findRecorded(ctx, ws, versions, true)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(slices.Clone(versions), func(src api.Source) bool { return copies[src].Bytes != nil })
	siblings, err := h.findElsewhere(ctx, ws, holder, slices.DeleteFunc(slices.Clone(others), func(src api.Source) bool { return !held.IsRunVersion(src.Version) }))
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	return copies, objects.Parallel(ctx, others, func(ctx context.Context, src api.Source) error {
		o, err := h.Objects.Head(ctx, ws.Bucket, cmp.Or(siblings[src].Object.Key, CopyKey(ws, holder, src)))
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			copies[src] = copyAt(o)
		}
		return objects.Ignore(err, storage.ErrNotFound)
	})
}

// Described is a version that is no longer in the workspace.
type Described struct {
	*index.Record
	ContentType string
}

// Records is Describe, with each version's attributes and, for a link, its target.
func (h *History) Records(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source) (map[api.Source]Described, error) {
	copies, err := h.Describe(ctx, ws, holder, versions)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	described := map[api.Source]Described{}
	return described, objects.Parallel(ctx, slices.Collect(maps.Keys(copies)), func(ctx context.Context, src api.Source) error {
		c := copies[src]
		r := objects.RecordOf(src.Path, src.Version, c.Object)
		if held.IsVersion(src.Version) { // it has no write id, and its metadata is grantfs's all the same
			r.Attr = index.AttrOf(c.Object)
		}
		if r.Type() == api.TypeSymlink {
			target := make([]byte, c.Bytes.Size())
			if err := h.readCopy(ctx, ws, c, 0, target); err != nil {
				return err
			}
			r.Target = string(target)
		}
		mu.Lock()
		defer mu.Unlock()
		described[src] = Described{r, c.Object.ContentType}
		return nil
	})
}

// Locate returns the bytes of each of versions that still exists: in the workspace, whose objects live has by key, in
// history, or among what the run holder holds.
func (h *History) Locate(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source,
	live map[string]storage.Object,
) (map[api.Source]objects.Content, error) {
	spans := map[api.Source]objects.Content{}
	var elsewhere []api.Source
	for _, src := range versions {
		if o := live[ws.Key(src.Path)]; o.ETag == src.Version {
			spans[src] = objects.Content{objects.SpanOf(o)}
		} else {
			elsewhere = append(elsewhere, src)
		}
	}
	copies, err := h.findAnywhere(ctx, ws, holder, elsewhere)
	for src, c := range copies {
		spans[src] = c.Bytes
	}
	return spans, err
}
