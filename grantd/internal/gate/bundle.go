package gate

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
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// A bundle is a tar file in history that has many small versions. Reading those costs the store less than copying them.
const (
	bundleDir = historyDir + "bundles/"
	// maxBundled is the size of the largest version in a bundle, and minBundled the fewest that are worth bundling.
	maxBundled = 128 << 10
	minBundled = 64
	bundleSize = 4 << 20
	// tarOverhead is about what an archive adds to a member.
	tarOverhead = 1 << 10
	// lentBytes bounds what all cuts together keep of bundled versions, for the files that take their bytes.
	lentBytes = 32 << 20
)

func bundleKey(ws grant.Workspace, id string) string { return ws.Key(bundleDir + id + ".tar") }

// bundle starts to keep versions in as few bundles as will hold them. The reads run on from one bundle into the next.
func (t *transfer) bundle(ctx context.Context, ws grant.Workspace, versions []*keepsake) error {
	slots := semaphore.NewWeighted(storage.InFlight)
	for len(versions) > 0 {
		n, size := 0, int64(0)
		for ; n < len(versions) && size+versions[n].live.Size <= bundleSize; n++ {
			size += versions[n].live.Size + tarOverhead
		}
		members := versions[:n]
		versions = versions[n:]
		release, err := t.reserve(2 * size)
		if err != nil {
			return err
		}
		var reads sync.WaitGroup
		for _, k := range members {
			if slots.Acquire(t.alive, 1) != nil {
				break
			}
			reads.Go(func() {
				defer slots.Release(1)
				t.check(t.fetchWhole(ctx, ws, k))
			})
		}
		t.jobs.Go(func() {
			defer release()
			if reads.Wait(); t.alive.Err() == nil {
				t.check(t.putBundle(ctx, ws, members, size))
			}
		})
	}
	return nil
}

func (t *transfer) fetchWhole(ctx context.Context, ws grant.Workspace, k *keepsake) error {
	k.data = make([]byte, k.live.Size)
	described, err := t.g.store.Fetch(ctx, t.bucket, k.live, k.data)
	if err == nil {
		described.Size = k.live.Size
		described, err = t.inspect(ctx, ws, described)
	}
	if err == nil {
		k.live = described
	}
	if !k.bundled() {
		k.data = nil
	}
	k.gone = storage.Gone(err)
	if k.gone {
		return nil
	}
	return k.fail(t, ws, err)
}

func (t *transfer) putBundle(ctx context.Context, ws grant.Workspace, members []*keepsake, size int64) error {
	id := api.NewID()
	bundle := &storage.Object{Key: bundleKey(ws, id)}
	archive := bytes.NewBuffer(make([]byte, 0, size+tarOverhead))
	w := tar.NewWriter(archive)
	var places []Bundled
	for _, k := range members {
		if !k.bundled() {
			continue
		}
		attr := index.AttrOf(k.live)
		err := w.WriteHeader(&tar.Header{Name: k.path, Size: k.live.Size, Mode: int64(attr.Mode & 0o777), ModTime: time.Unix(0, attr.Mtime)})
		if err != nil {
			return err
		}
		k.kept = span{from: bundle, offset: int64(archive.Len()), size: k.live.Size}
		places = append(places, Bundled{Name: versionName(k.path, k.live.ETag), Bundle: id, Offset: k.kept.offset, Size: k.kept.size, Header: k.live.Header})
		if _, err := w.Write(k.data); err != nil {
			return err
		}
		if k.lent && t.retain(k.live.Size) {
			k.kept = span{text: string(k.data), size: k.live.Size}
		}
		k.data = nil
	}
	if err := w.Close(); err != nil || len(places) == 0 {
		return err
	}
	bundle.Size = int64(archive.Len())
	// Either without the other is harmless.
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return t.g.ledger.SaveBundled(ctx, ws, places) })
	both.Go(func() error {
		_, err := t.g.store.Put(ctx, t.bucket, bundle.Key, archive.Bytes(), storage.Header{ContentType: "application/x-tar"}, storage.Condition{})
		return err
	})
	return both.Wait()
}

// readBundles fetches at one go what the cut takes from each bundle, as far as there is room to keep it.
func (c *commit) readBundles(ctx context.Context) error {
	members := map[string][]*span{}
	for _, s := range c.steps {
		for i, sp := range s.content {
			if sp.from != nil && strings.HasPrefix(sp.from.Key, c.ws.Key(bundleDir)) {
				members[sp.from.Key] = append(members[sp.from.Key], &s.content[i])
			}
		}
	}
	return inParallel(ctx, slices.Collect(maps.Values(members)), func(ctx context.Context, spans []*span) error {
		start, end := spans[0].offset, int64(0)
		for _, sp := range spans {
			start, end = min(start, sp.offset), max(end, sp.offset+sp.size)
		}
		if end-start > int64(len(spans))*maxBundled || !c.transfer.retain(end-start) {
			return nil
		}
		data := make([]byte, end-start)
		switch err := c.g.store.Get(ctx, c.ws.Bucket, spans[0].from.Key, "", start, data); {
		case storage.Gone(err):
			return errMoved
		case storage.Refused(err): // each step meets that again, and is held for it
			return nil
		case err != nil:
			return err
		}
		text := string(data)
		for _, sp := range spans {
			*sp = span{text: text, offset: sp.offset - start, size: sp.size}
		}
		return nil
	})
}

// retain reports whether there is room to keep size bytes in memory until the transfer is closed.
func (t *transfer) retain(size int64) bool {
	ok := t.g.writes.lendRoom.TryAcquire(size)
	if ok {
		t.retained.Add(size)
	}
	return ok
}

// findBundled returns those of versions that are in a bundle.
func (g *Gate) findBundled(ctx context.Context, ws grant.Workspace, versions []api.Source) (map[api.Source]relic, error) {
	named := make(map[string]api.Source, len(versions))
	for _, src := range versions {
		named[versionName(src.Path, src.Version)] = src
	}
	found := map[api.Source]relic{}
	if len(named) == 0 {
		return found, nil
	}
	places, err := g.ledger.Bundled(ctx, ws, slices.Collect(maps.Keys(named)))
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(places))
	for i, p := range places {
		keys[i] = bundleKey(ws, p.Bundle)
	}
	bundles, err := g.survey(ctx, ws.Bucket, keys)
	for i, p := range places {
		if o, ok := bundles[keys[i]]; ok {
			found[named[p.Name]] = relic{
				bytes:  span{from: &storage.Object{Key: o.Key, Size: o.Size}, offset: p.Offset, size: p.Size},
				object: storage.Object{Key: o.Key, Size: p.Size, Modified: o.Modified, Header: p.Header},
			}
		}
	}
	return found, err
}
