package history

import (
	"archive/tar"
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// A bundle is a tar file that has many small versions. Reading those costs the store less than copying each.
const (
	// MaxBundled is the size of the largest version in a bundle.
	MaxBundled = 128 << 10
	// minBundled is the fewest versions for which bundles are made.
	minBundled = 64
	bundleSize = 4 << 20
	// tarOverhead is about what an archive adds to a member.
	tarOverhead = 1 << 10
	bundleDir   = Dir + "bundles/"
)

func bundleKey(ws grant.Workspace, id string) string { return ws.Key(bundleDir + id + ".tar") }

func isBundle(ws grant.Workspace, key string) bool { return strings.HasPrefix(key, ws.Key(bundleDir)) }

// fitsBundle reports whether a version that has been fetched goes in a bundle, which has no place for properties.
func (k *Kept) fitsBundle() bool { return !k.failed() && objects.IsPlain(k.Object) }

// startBundles starts to keep versions in as few bundles as will hold them. The reads for one bundle begin while the one
// before is still being filled.
func (h *History) startBundles(ctx context.Context, t *objects.Transfer, versions []*Kept) error {
	inFlight := semaphore.NewWeighted(storage.InFlight)
	for len(versions) > 0 {
		n, size := 0, int64(0)
		for ; n < len(versions) && size+versions[n].Object.Size <= bundleSize; n++ {
			size += versions[n].Object.Size + tarOverhead
		}
		members := versions[:n]
		versions = versions[n:]
		release, err := t.Reserve(2 * size) // for the members, and for the archive
		if err != nil {
			return err
		}
		var reads sync.WaitGroup
		for _, k := range members {
			if inFlight.Acquire(t.Active, 1) != nil {
				break
			}
			reads.Go(func() {
				defer inFlight.Release(1)
				t.Check(h.fetchMember(ctx, t, k))
			})
		}
		t.Go(func() error {
			defer release()
			reads.Wait()
			if t.Active.Err() != nil {
				return nil
			}
			return h.putBundle(ctx, t, members, size)
		})
	}
	return nil
}

func (h *History) fetchMember(ctx context.Context, t *objects.Transfer, k *Kept) error {
	k.data = make([]byte, k.Object.Size)
	described, err := h.Objects.Fetch(ctx, t.Workspace.Bucket, k.Object, k.data)
	if err == nil {
		described.Size = k.Object.Size
		described, err = t.Inspect(ctx, described)
	}
	if err == nil {
		k.Object = described
	}
	if !k.fitsBundle() {
		k.data = nil
	}
	k.Gone = storage.Gone(err)
	if k.Gone {
		return nil
	}
	return k.unlessRefused(t, err)
}

func (h *History) putBundle(ctx context.Context, t *objects.Transfer, members []*Kept, size int64) error {
	ws, id := t.Workspace, api.NewID()
	bundle := &storage.Object{Key: bundleKey(ws, id)}
	archive := bytes.NewBuffer(make([]byte, 0, size+tarOverhead))
	w := tar.NewWriter(archive)
	var places []ledger.Bundled
	for _, k := range members {
		if !k.fitsBundle() {
			continue
		}
		o, attr := k.Object, index.AttrOf(k.Object)
		err := w.WriteHeader(&tar.Header{Name: k.Path, Size: o.Size, Mode: int64(attr.Mode & 0o777), ModTime: time.Unix(0, attr.Mtime)})
		if err != nil {
			return err
		}
		k.Bytes = objects.Content{{From: bundle, Offset: int64(archive.Len()), Size: o.Size}}
		places = append(places, ledger.Bundled{
			Name: objects.VersionName(k.Path, o.ETag), Bundle: id, Offset: k.Bytes[0].Offset, Size: o.Size, Header: o.Header,
		})
		if _, err := w.Write(k.data); err != nil {
			return err
		}
		if k.Needed && t.Retain(o.Size) {
			k.Bytes = objects.Content{{Text: string(k.data), Size: o.Size}}
		}
		k.data = nil
	}
	if err := w.Close(); err != nil || len(places) == 0 {
		return err
	}
	bundle.Size = int64(archive.Len())
	// A record without its bundle is ignored, and a bundle without its record expires, so both are written at once.
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return h.Ledger.SaveBundled(ctx, ws, places) })
	both.Go(func() error {
		_, err := h.Objects.Put(ctx, ws.Bucket, bundle.Key, archive.Bytes(), storage.Header{ContentType: "application/x-tar"}, storage.Condition{})
		return err
	})
	return both.Wait()
}

// Preload replaces the spans that lie in bundles by their bytes, with one request for each bundle, as far as the transfer
// has room to retain them.
func (h *History) Preload(ctx context.Context, t *objects.Transfer, contents []objects.Content) error {
	byBundle := map[string][]*objects.Span{}
	for _, content := range contents {
		for i, s := range content {
			if s.From != nil && isBundle(t.Workspace, s.From.Key) {
				byBundle[s.From.Key] = append(byBundle[s.From.Key], &content[i])
			}
		}
	}
	return objects.Parallel(ctx, slices.Collect(maps.Values(byBundle)), func(ctx context.Context, spans []*objects.Span) error {
		start, end := spans[0].Offset, int64(0)
		for _, s := range spans {
			start = min(start, s.Offset)
			end = max(end, s.Offset+s.Size)
		}
		if end-start > int64(len(spans))*MaxBundled || !t.Retain(end-start) {
			return nil
		}
		data := make([]byte, end-start)
		switch err := h.Objects.Get(ctx, t.Workspace.Bucket, spans[0].From.Key, "", start, data); {
		case storage.Gone(err):
			return objects.ErrMoved
		case storage.Refused(err): // each file's own write meets the refusal again, and reports it
			return nil
		case err != nil:
			return err
		}
		text := string(data)
		for _, s := range spans {
			*s = objects.Span{Text: text, Offset: s.Offset - start, Size: s.Size}
		}
		return nil
	})
}

// findBundled returns those of versions that are in a bundle.
func (h *History) findBundled(ctx context.Context, ws grant.Workspace, versions []api.Source) (map[api.Source]Copy, error) {
	byName := namesOf(versions)
	found := map[api.Source]Copy{}
	if len(byName) == 0 {
		return found, nil
	}
	places, err := h.Ledger.Bundled(ctx, ws, slices.Collect(maps.Keys(byName)))
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(places))
	for i, p := range places {
		keys[i] = bundleKey(ws, p.Bundle)
	}
	bundles, err := h.Objects.Find(ctx, ws.Bucket, keys)
	for i, p := range places {
		if o, ok := bundles[keys[i]]; ok {
			found[byName[p.Name]] = Copy{
				Bytes:  objects.Content{copyAt(o).Bytes[0].Slice(p.Offset, p.Size)},
				Object: storage.Object{Key: o.Key, Size: p.Size, Modified: o.Modified, Header: p.Header},
			}
		}
	}
	return found, err
}
