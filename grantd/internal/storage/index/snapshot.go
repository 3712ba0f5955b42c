package index

import (
	"context"
	"slices"
	"sort"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// maxReloads bounds how often one lookup starts again because compaction took a segment from under it.
const maxReloads = 5

// maxWarmed is about how many blocks the records for one page of a listing take.
const maxWarmed = 8

// Snapshot is a workspace's index, no older than the call that opened it. It is safe for concurrent use.
type Snapshot struct {
	ix   *Index
	ws   grant.Workspace
	view atomic.Pointer[view]
}

// Open finds the workspace's segments and loads their tables: two round trips, or one if the tables are cached.
func (ix *Index) Open(ctx context.Context, ws grant.Workspace) (*Snapshot, error) {
	s := &Snapshot{ix: ix, ws: ws}
	_, _, err := s.lookup(ctx, time.Now(), nil)
	return s, err
}

// since returns a view that was asked for no earlier than t.
func (s *Snapshot) since(ctx context.Context, t time.Time) (*view, error) {
	if v := s.view.Load(); v != nil && !v.asked.Before(t) {
		return v, nil
	}
	v, err := s.ix.listings.Do(ctx, s.ws, struct{}{})
	if err != nil {
		return nil, err
	}
	for {
		if old := s.view.Load(); old != nil && old.asked.After(v.asked) || s.view.CompareAndSwap(old, v) {
			return v, nil
		}
	}
}

func (s *Snapshot) lookup(ctx context.Context, since time.Time, keys []string) (map[string]history, *view, error) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	for range maxReloads {
		v, err := s.since(ctx, since)
		if err != nil {
			return nil, nil, err
		}
		found, err := s.ix.lookup(ctx, v, keys)
		if !storage.Gone(err) {
			return found, v, err
		}
		since = v.asked.Add(1)
	}
	return nil, nil, &api.Error{Code: api.CodeUnavailable, Message: "the attribute index of " + s.ws.String() + " keeps changing"}
}

// Describe returns a record for each of objects, which are files of the workspace as a listing or Head gave them. If
// it has to ask an object for its attributes and finds a newer version, the record is of that one.
func (s *Snapshot) Describe(ctx context.Context, objects []storage.Object) ([]Record, error) {
	return s.DescribeBefore(ctx, nil, objects)
}

// DescribeBefore is Describe for objects that c, if it is not nil, has yet to write to, so that its intent casts no doubt.
func (s *Snapshot) DescribeBefore(ctx context.Context, c *Cut, objects []storage.Object) ([]Record, error) {
	called := time.Now()
	paths, keys := make([]string, len(objects)), make([]string, len(objects))
	for i, o := range objects {
		paths[i] = strings.TrimPrefix(o.Key, s.ws.Key(""))
		keys[i] = fileKey(paths[i])
	}
	found, v, err := s.lookup(ctx, time.Time{}, keys)
	for i := 0; err == nil && i < len(objects); i++ {
		// An unknown object may be from a cut that began after the index was listed.
		o := objects[i]
		if r, doubt := found[keys[i]].match(o, c); r == nil && !doubt && !o.Modified.Add(time.Second).Before(v.began) {
			found, _, err = s.lookup(ctx, called, keys)
			break
		}
	}
	if err != nil {
		return nil, err
	}
	records := make([]Record, len(objects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for i, o := range objects {
		o.Metadata = nil // so that a listing and a Head agree
		known, doubt := found[keys[i]].match(o, c)
		if records[i] = (Record{Version: o.ETag, Attr: AttrOf(o)}); known != nil {
			records[i] = known.Record
		}
		records[i].Path, records[i].Size = paths[i], o.Size
		if doubt {
			group.Go(func() error { return s.ix.ask(ctx, s.ws, &records[i]) })
		}
	}
	return records, group.Wait()
}

// ask corrects r from the object's own metadata. It leaves r alone if the object has gone.
func (ix *Index) ask(ctx context.Context, ws grant.Workspace, r *Record) error {
	o, err := ix.store.Head(ctx, ws.Bucket, ws.Key(r.Path))
	var target []byte
	attr := AttrOf(o)
	if err == nil && attr.Type() == api.TypeSymlink {
		target = make([]byte, o.Size)
		err = ix.store.Get(ctx, ws.Bucket, o.Key, o.ETag, 0, target)
	}
	if storage.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	if !utf8.Valid(target) || slices.Contains(target, 0) {
		target, attr.Mode = nil, api.TypeFile|0o644
	}
	if o.ETag != r.Version {
		*r = Record{Path: r.Path, Version: o.ETag, Size: o.Size}
	}
	r.Attr, r.Target = attr, string(target)
	return nil
}

// Dirs returns the records of those directories that have one. A record does not mean that the directory exists.
func (s *Snapshot) Dirs(ctx context.Context, paths []string) (map[string]Record, error) {
	keys := make([]string, len(paths))
	for i, p := range paths {
		keys[i] = dirKey(p)
	}
	found, _, err := s.lookup(ctx, time.Time{}, keys)
	records := make(map[string]Record, len(found))
	for i, p := range paths {
		if h := found[keys[i]]; len(h) > 0 && h[0].State == present {
			r := h[0].Record
			r.Path = p
			records[p] = r
		}
	}
	return records, err
}

// Warm loads the blocks for paths, of the segments that the latest listing found. They are then at hand by the time that
// the store has said what the paths are.
func (ix *Index) Warm(ctx context.Context, ws grant.Workspace, paths []string) {
	if v, ok := ix.recent.Get(ws); ok {
		var keys []string
		for _, p := range paths {
			keys = append(keys, fileKey(p), dirKey(p))
		}
		slices.Sort(keys)
		_, _ = ix.lookup(ctx, v, slices.Compact(keys)) // whoever needs a block gets the error
	}
}

// WarmDir loads the blocks for a directory's entries, unless there are too many of them for one page of a listing.
func (s *Snapshot) WarmDir(ctx context.Context, dir string) {
	v, first := s.view.Load(), fileKey(strings.TrimPrefix(dir+"/", "/"))
	keys := []string{first}
	for _, seg := range v.segments {
		t, _ := s.ix.tables.get(seg.segmentID)
		if t == nil {
			continue
		}
		at := sort.Search(len(t.blocks), func(i int) bool { return t.blocks[i].First > first })
		for ; at < len(t.blocks) && strings.HasPrefix(t.blocks[at].First, first); at++ {
			if keys = append(keys, t.blocks[at].First); len(keys) > maxWarmed {
				return
			}
		}
	}
	slices.Sort(keys)
	_, _ = s.ix.lookup(ctx, v, slices.Compact(keys)) // whoever needs a block gets the error
}

// Packed returns, for each of sources, the record of that version if it names a pack, or else a zero Record. A version
// never changes, so any view of the index will do, and the latest listing's is used.
func (ix *Index) Packed(ctx context.Context, ws grant.Workspace, sources []api.Source) ([]Record, error) {
	s := &Snapshot{ix: ix, ws: ws}
	recent, _ := ix.recent.Get(ws)
	s.view.Store(recent)
	keys := make([]string, len(sources))
	for i, src := range sources {
		keys[i] = fileKey(src.Path)
	}
	found, _, err := s.lookup(ctx, time.Time{}, keys)
	records := make([]Record, len(sources))
	for i, src := range sources {
		h := found[keys[i]]
		if j := slices.IndexFunc(h, func(r record) bool { return r.Version == src.Version && r.Pack.Name != "" }); j >= 0 {
			records[i] = h[j].Record
		}
	}
	return records, err
}
