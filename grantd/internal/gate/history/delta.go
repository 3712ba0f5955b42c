package history

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A delta keeps a version of a large file as pieces of what history already has of that file, and one new object with the
// other bytes. It never rests on the workspace's own object, which anyone may replace.
//
// A cut names the bytes that it leaves as they were, so the pieces are known when a version is written, and nothing is
// compared. They go in the ledger then, and the new object is written only if the version comes to be kept. Each delta
// names its objects itself, so there is no chain to follow, and expiry spares exactly the objects that some delta names.
const (
	// Large is the size of the smallest version that can be a delta, or interim.
	Large = 1 << 20
	// maxPieces bounds a delta's row in the ledger.
	maxPieces = 4096
	// maxObjects bounds the requests that reading a version takes. The delta after that many gathers their bytes again.
	maxObjects = 256
	deltaDir   = Dir + "deltas/"
)

// HasNoProperties reports whether key is that of a Copy in a bundle or a delta, which only versions without properties get.
func HasNoProperties(ws grant.Workspace, key string) bool {
	return isBundle(ws, key) || strings.HasPrefix(key, ws.Key(deltaDir))
}

// contentOf returns a delta's pieces. Those that history lacks have no From.
func contentOf(ws grant.Workspace, d ledger.Delta) objects.Content {
	from := make([]storage.Object, len(d.Objects))
	for i, name := range d.Objects {
		from[i].Key = ws.Key(Dir + name)
	}
	content := make(objects.Content, len(d.Pieces))
	for i, p := range d.Pieces {
		content[i].Size = p[0]
		if p[1] >= 0 {
			content[i].From, content[i].Offset = &from[p[1]], p[2]
		}
	}
	return content
}

// deltaOf is the reverse of contentOf.
func deltaOf(ws grant.Workspace, version api.Source, content objects.Content) ledger.Delta {
	d := ledger.Delta{Name: nameOf(version), Path: version.Path}
	indexes := map[string]int64{}
	for _, s := range content {
		if s.From == nil {
			d.Pieces = append(d.Pieces, ledger.DeltaPiece{s.Size, -1})
			continue
		}
		if _, known := indexes[s.From.Key]; !known {
			indexes[s.From.Key] = int64(len(d.Objects))
			d.Objects = append(d.Objects, strings.TrimPrefix(s.From.Key, ws.Key(Dir)))
		}
		d.Pieces = append(d.Pieces, ledger.DeltaPiece{s.Size, indexes[s.From.Key], s.Offset})
	}
	return d
}

// join returns content with each run of missing pieces as one, and how many bytes are missing.
func join(content objects.Content) (joined objects.Content, missing int64) {
	for _, s := range content {
		if s.From != nil {
			joined = joined.Append(s)
			continue
		}
		missing += s.Size
		if last := len(joined) - 1; last >= 0 && joined[last].From == nil {
			joined[last].Size += s.Size
		} else {
			joined = append(joined, objects.Span{Size: s.Size})
		}
	}
	return joined, missing
}

// worthwhile reports whether a version with those pieces is better kept as a delta than as a copy.
func worthwhile(content objects.Content, missing int64) bool {
	return len(content) <= maxPieces && missing <= content.Size()/2
}

// Derivable reports whether a put makes a large version from bytes of the one at its own path, which it returns.
func Derivable(c api.Change) (origin api.Source, ok bool) {
	i := slices.IndexFunc(c.Content, func(p api.Piece) bool { return p.From != nil && p.From.Path == c.Path })
	if i < 0 || c.Size() < Large || len(c.Content) > maxPieces {
		return origin, false
	}
	return api.Source{Path: c.Path, Version: c.Content[i].From.Version}, true
}

// Derive notes which bytes a version shares with history, so that it can be kept as a delta. c has just been published as
// that version, and the caller still holds its locks.
func (h *History) Derive(ctx context.Context, ws grant.Workspace, c api.Change, version string) error {
	origin, ok := Derivable(c)
	if !ok || origin.Version == version {
		return nil
	}
	earlier, err := h.Ledger.Deltas(ctx, ws, []string{nameOf(origin)})
	if err != nil {
		return err
	}
	// Whether history has a plain copy of the origin shows when it is needed.
	stored := objects.Content{{Size: api.MaxFileSize, From: &storage.Object{Key: Key(ws, origin.Path, origin.Version)}}}
	if len(earlier) > 0 {
		stored = contentOf(ws, earlier[0])
	}
	var content objects.Content
	for _, p := range c.Content {
		if p.From != nil && p.From.Path == origin.Path && p.From.Version == origin.Version {
			content = append(content, stored.Slice(p.From.Offset, p.Size)...)
		} else if p.Size > 0 {
			content = append(content, objects.Span{Size: p.Size})
		}
		if len(content) > 2*maxPieces {
			return nil
		}
	}
	content, missing := join(content)
	if !worthwhile(content, missing) {
		return nil
	}
	return h.Ledger.SaveDelta(ctx, ws, deltaOf(ws, api.Source{Path: c.Path, Version: version}, content), nameOf(origin))
}

// keepDeltas keeps as deltas those of versions for which that is worthwhile, and returns the others.
func (h *History) keepDeltas(ctx context.Context, t *objects.Transfer, versions []*Kept) (others []*Kept, _ error) {
	byName := map[string]*Kept{}
	for _, k := range versions {
		if k.Object.Size >= Large {
			byName[nameOf(k.source())] = k
		}
	}
	deltas, err := h.Ledger.Deltas(ctx, t.Workspace, slices.Collect(maps.Keys(byName)))
	if err != nil {
		return nil, err
	}
	err = objects.Parallel(ctx, deltas, func(ctx context.Context, d ledger.Delta) error { return h.planDelta(ctx, t, byName[d.Name], d) })
	if err != nil {
		return nil, err
	}
	for _, k := range versions {
		if k.Bytes == nil {
			others = append(others, k)
		} else {
			k.Temporary = false
			h.startDelta(ctx, t, k)
		}
	}
	return others, nil
}

// planDelta sets k.Bytes to the pieces that k is to have, unless it needs a plain copy.
func (h *History) planDelta(ctx context.Context, t *objects.Transfer, k *Kept, d ledger.Delta) error {
	known := k.Object
	if known.Metadata == nil {
		known = storage.Object{Key: known.Key}
	}
	described, err := t.Inspect(ctx, known)
	if err != nil || described.ETag != k.Object.ETag || !objects.IsPlain(described) {
		return nil //nolint:nilerr // the plain copy meets the same failure, and knows what it means
	}
	k.Object = described
	content := contentOf(t.Workspace, d)
	if err := h.findPieces(ctx, t.Workspace, content); err != nil {
		return err
	}
	for i, s := range content {
		// Resting on an old object would keep what was deleted from the file for much longer than history lasts.
		old := s.From != nil && time.Since(s.From.Modified) > h.Lifetime/2
		if old || s.From != nil && len(d.Objects) >= maxObjects && HasNoProperties(t.Workspace, s.From.Key) {
			content[i].From = nil
		}
	}
	content, missing := join(content)
	if content.Size() == k.Object.Size && worthwhile(content, missing) {
		k.Bytes = content
	}
	return nil
}

// findPieces describes the objects of a delta's pieces, and takes from the pieces those that are gone.
func (h *History) findPieces(ctx context.Context, ws grant.Workspace, content objects.Content) error {
	// One path's deltas are neighbours in a listing, and its plain copies are not.
	var copies, deltas []string
	for _, s := range content {
		switch {
		case s.From == nil:
		case HasNoProperties(ws, s.From.Key):
			deltas = append(deltas, s.From.Key)
		default:
			copies = append(copies, s.From.Key)
		}
	}
	found, err := h.Objects.Find(ctx, ws.Bucket, copies)
	if err != nil {
		return err
	}
	more, err := h.Objects.Find(ctx, ws.Bucket, deltas)
	if err != nil {
		return err
	}
	maps.Copy(found, more)
	for i, s := range content {
		if s.From == nil {
			continue
		}
		if o, ok := found[s.From.Key]; ok && s.Offset+s.Size <= o.Size {
			s.From.Size, s.From.Modified = o.Size, o.Modified
		} else {
			content[i].From = nil
		}
	}
	return nil
}

// startDelta starts to store the pieces of k.Bytes that history lacks, and then records the delta.
func (h *History) startDelta(ctx context.Context, t *objects.Transfer, k *Kept) {
	ws, live := t.Workspace, objects.SpanOf(k.Object)
	added := &storage.Object{Key: ws.Key(deltaDir + objects.VersionName(k.Path, "")[:16] + "-" + api.NewID())}
	target := &objects.Target{Key: added.Key}
	var at int64
	for i, s := range k.Bytes {
		if s.From == nil {
			target.Content = append(target.Content, live.Slice(at, s.Size))
			k.Bytes[i].From, k.Bytes[i].Offset = added, added.Size
			added.Size += s.Size
		}
		at += s.Size
	}
	target.Done = func(_ objects.Written, err error) error {
		k.Gone = errors.Is(err, objects.ErrMoved)
		if err != nil {
			return k.unlessRefused(t, objects.Ignore(err, objects.ErrMoved))
		}
		d := deltaOf(ws, k.source(), k.Bytes)
		d.Kept, d.Header = true, k.Object.Header
		return h.Ledger.SaveDelta(ctx, ws, d, "")
	}
	if added.Size == 0 {
		t.Check(target.Done(objects.Written{}, nil))
	} else {
		t.Write(target)
	}
}

// findDeltas returns those of versions that are kept as deltas. It asks the store whether their objects exist only if
// checked is set.
func (h *History) findDeltas(ctx context.Context, ws grant.Workspace, versions []api.Source, checked bool) (map[api.Source]Copy, error) {
	byName := namesOf(versions)
	deltas, err := h.Ledger.Deltas(ctx, ws, slices.Collect(maps.Keys(byName)))
	found := map[api.Source]Copy{}
	if err != nil || len(deltas) == 0 {
		return found, err
	}
	var mu sync.Mutex
	deltas = slices.DeleteFunc(deltas, func(d ledger.Delta) bool { return !d.Kept })
	return found, objects.Parallel(ctx, deltas, func(ctx context.Context, d ledger.Delta) (err error) {
		content := contentOf(ws, d)
		if checked {
			err = h.findPieces(ctx, ws, content)
		}
		if err == nil && content.StoredSpans() == len(content) {
			o := storage.Object{Key: ws.Key(deltaDir + d.Name), Size: content.Size(), Modified: d.Created, Header: d.Header}
			mu.Lock()
			defer mu.Unlock()
			found[byName[d.Name]] = Copy{content, o}
		}
		return err
	})
}
