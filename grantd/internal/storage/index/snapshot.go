package index

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// maxWarmed is about how many blocks the records for one page of a listing take.
const maxWarmed = 8

// Snapshot is what is known of a workspace's objects, no older than the call that opened it. A run records its writes at
// its own workspace's root, so a snapshot also reads the indexes above the workspace, and those inside it. It is safe for
// concurrent use.
type Snapshot struct {
	ix     *Index
	ws     grant.Workspace
	layers sync.Map // of *layer, by root

	mu      sync.Mutex
	related *relatedRoots
}

// Open finds the workspace's segments and loads their tables: two round trips, or one if the tables are cached.
func (ix *Index) Open(ctx context.Context, ws grant.Workspace) (*Snapshot, error) {
	s := &Snapshot{ix: ix, ws: ws}
	opened := time.Now()
	var own errgroup.Group
	own.Go(func() error {
		_, err := s.lookup(ctx, opened, nil)
		return err
	})
	n, err := s.relatedSince(ctx, opened)
	if err == nil && len(n.below) <= maxPrefetchedRoots {
		for _, root := range n.below {
			l := s.layer(root)
			l.prefetching.Go(func() { _, _, _ = l.lookup(ctx, opened, nil) }) // whoever needs the layer gets the error
		}
	}
	return s, cmp.Or(own.Wait(), err)
}

func (s *Snapshot) layer(root grant.Workspace) *layer {
	l, _ := s.layers.LoadOrStore(root, &layer{ix: s.ix, root: root})
	return l.(*layer)
}

// loaded returns a layer once its prefetch has ended.
func (s *Snapshot) loaded(root grant.Workspace) *layer {
	l := s.layer(root)
	l.prefetching.Wait()
	return l
}

func (s *Snapshot) relatedSince(ctx context.Context, t time.Time) (*relatedRoots, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.related == nil || s.related.requested.Before(t) {
		n, err := s.ix.relatedRootsOf(ctx, s.ws)
		if err != nil {
			return nil, err
		}
		s.related = n
	}
	return s.related, nil
}

// lookupResult is the records that all layers have for some keys.
type lookupResult struct {
	// records has an element for each key.
	records []versions
	// began is when, on the store's clock, the oldest of the layers' listings began.
	began time.Time
	// copies are the roots that have copiedName.
	copies []grant.Workspace

	mu sync.Mutex
}

// lookup returns records that are no older than since. It takes keys of the bucket, with a slash after each directory's.
func (s *Snapshot) lookup(ctx context.Context, since time.Time, keys []string) (*lookupResult, error) {
	f := &lookupResult{records: make([]versions, len(keys))}
	var denied sync.Map
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxFetches)
	readLayer := func(root grant.Workspace) {
		group.Go(func() error {
			v, err := s.readLayer(ctx, root, since, keys, f)
			switch above := len(root.Prefix) < len(s.ws.Prefix); {
			case above && storage.Barred(err): // grantd's credentials may reach no further than the workspace
				denied.Store(root, nil)
				return nil
			case above && err == nil && len(v.segments) == 0 && !v.copied:
				s.ix.missing.Add(root, missingIndex{since: v.requested})
			}
			return err
		})
	}
	readLayer(s.ws)
	others, othersErr := s.otherRoots(ctx, since, keys)
	for _, root := range others {
		readLayer(root)
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// The workspace's own index could be read, so the credentials as such are good.
	for root := range denied.Range {
		s.ix.missing.Add(root.(grant.Workspace), missingIndex{since: time.Now(), denied: true})
	}
	if len(others) > 0 {
		for _, h := range f.records {
			slices.SortFunc(h, compareAges)
		}
	}
	return f, othersErr
}

func (s *Snapshot) otherRoots(ctx context.Context, since time.Time, keys []string) (roots []grant.Workspace, err error) {
	n, err := s.relatedSince(ctx, since)
	if err != nil {
		return nil, err
	}
	roots, err = s.ix.rootsBelow(ctx, s.ws, n, keys)
	for _, root := range n.above {
		if v, _ := s.ix.missing.Peek(root); !v.denied || v.since.Before(n.requested) {
			roots = append(roots, root)
		}
	}
	return roots, err
}

// readLayer adds to f what the index at root has on those of keys that lie below it.
func (s *Snapshot) readLayer(ctx context.Context, root grant.Workspace, since time.Time, keys []string, f *lookupResult) (*view, error) {
	var positions []int
	var own []string
	prefix := root.Key("")
	for i, key := range keys {
		if path, below := strings.CutPrefix(key, prefix); below && path != "" {
			positions, own = append(positions, i), append(own, recordKey(path))
		}
	}
	found, v, err := s.loaded(root).lookup(ctx, since, own)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.began.IsZero() || v.began.Before(f.began) {
		f.began = v.began
	}
	if v.copied {
		f.copies = append(f.copies, root)
	}
	for j, i := range positions {
		if root == s.ws && f.records[i] == nil {
			f.records[i] = slices.Clip(found[own[j]])
			continue
		}
		for _, r := range found[own[j]] {
			if root != s.ws {
				r.Pack = Location{} // it lies under that root, and holds files from outside this workspace
			}
			f.records[i] = append(f.records[i], r)
		}
	}
	return v, nil
}

// Describe returns a record for each of objects, which are files of the workspace as a listing or Head gave them. If
// it has to fetch an object's metadata and finds a newer version, the record is of that one.
func (s *Snapshot) Describe(ctx context.Context, objects []storage.Object) ([]Record, error) {
	return s.DescribeBefore(ctx, nil, objects)
}

// DescribeBefore is Describe for objects that c, if it is not nil, has yet to write to, so that c's own intent is ignored.
func (s *Snapshot) DescribeBefore(ctx context.Context, c *Cut, objects []storage.Object) ([]Record, error) {
	called := time.Now()
	keys := make([]string, len(objects))
	for i, o := range objects {
		keys[i] = o.Key
	}
	f, err := s.lookup(ctx, time.Time{}, keys)
	for i := 0; err == nil && i < len(objects); i++ {
		// An unknown object may be from a cut that began after the index was listed.
		o := objects[i]
		if r, uncertain := f.records[i].match(o, c); r == nil && !uncertain && !o.Modified.Add(time.Second).Before(f.began) {
			f, err = s.lookup(ctx, called, keys)
			break
		}
	}
	if err != nil {
		return nil, err
	}
	records := make([]Record, len(objects))
	var copies []int
	group, asking := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	sampled := sync.OnceValue(func() bool { return s.ix.sampledAsCopy(ctx, s.ws) })
	for i, o := range objects {
		o.Metadata = nil // so that a listing and a Head agree
		known, uncertain := f.records[i].match(o, c)
		records[i] = (Record{Version: o.ETag, Attr: AttrOf(o)})
		if known != nil {
			records[i] = known.Record
		}
		records[i].Path, records[i].Size = strings.TrimPrefix(o.Key, s.ws.Key("")), o.Size
		if known == nil && !uncertain && (f.mayBeCopy(i, o) || sampled()) {
			uncertain, copies = true, append(copies, i)
		}
		if uncertain {
			group.Go(func() error { return s.ix.readAttributes(asking, s.ws, &records[i]) })
		}
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	answers := make([]Correction, len(copies))
	for j, i := range copies {
		answers[j] = f.records[i].correction(records[i])
	}
	s.ix.recordCopies(s.ws, answers)
	return records, ctx.Err()
}

// Dirs returns the records of those directories that have one. A record does not mean that the directory exists.
func (s *Snapshot) Dirs(ctx context.Context, paths []string) (map[string]Record, error) {
	// The workspace's root has no attributes, even where it is a directory of another.
	paths = slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return p == "" })
	keys := make([]string, len(paths))
	for i, p := range paths {
		keys[i] = s.ws.Key(p) + "/"
	}
	f, err := s.lookup(ctx, time.Time{}, keys)
	if err != nil {
		return nil, err
	}
	records := map[string]Record{}
	for i, p := range paths {
		if h := f.records[i]; len(h) > 0 && h[0].State == present {
			r := h[0].Record
			r.Path = p
			records[p] = r
		}
	}
	return records, nil
}

// Warm loads the blocks for paths, of the segments that the latest listings found. They are then cached by the time that
// the store has described the paths.
func (ix *Index) Warm(ctx context.Context, ws grant.Workspace, paths []string) {
	var warming sync.WaitGroup
	for _, root := range append(slices.Collect(rootsAbove(ws)), ws) {
		v, ok := ix.recent.Get(root)
		missing, _ := ix.missing.Peek(root)
		if !ok || len(v.segments) == 0 || missing.denied && root != ws {
			continue
		}
		var keys []string
		for _, p := range paths {
			p = strings.TrimPrefix(ws.Key(p), root.Key(""))
			keys = append(keys, fileKey(p), dirKey(p))
		}
		slices.Sort(keys)
		warming.Go(func() { _, _ = ix.lookup(ctx, v, slices.Compact(keys)) }) // whoever needs a block gets the error
	}
	warming.Wait()
}

// WarmDir loads the blocks for a directory's entries, unless there are too many of them for one page of a listing.
// Whoever needs a part that it fails to load gets the error.
func (s *Snapshot) WarmDir(ctx context.Context, dir string) {
	prefix := s.ws.Key(strings.TrimPrefix(dir+"/", "/"))
	roots, _ := s.otherRoots(ctx, time.Time{}, []string{prefix + "entry"})
	var warming sync.WaitGroup
	for _, root := range append(roots, s.ws) {
		warming.Go(func() { s.loaded(root).warmDir(ctx, fileKey(strings.TrimPrefix(prefix, root.Key("")))) })
	}
	warming.Wait()
}

// warmDir loads the blocks of the keys that start with first, which are one directory's entries.
func (l *layer) warmDir(ctx context.Context, first string) {
	_, v, err := l.lookup(ctx, time.Time{}, nil)
	if err != nil {
		return
	}
	keys := []string{first}
	for _, seg := range v.segments {
		t, _ := l.ix.tables.get(seg.segmentID)
		if t == nil {
			continue
		}
		at := sort.Search(len(t.blocks), func(i int) bool { return t.blocks[i].First > first })
		for ; at < len(t.blocks) && strings.HasPrefix(t.blocks[at].First, first); at++ {
			keys = append(keys, t.blocks[at].First)
			if len(keys) > maxWarmed {
				return
			}
		}
	}
	slices.Sort(keys)
	_, _ = l.ix.lookup(ctx, v, slices.Compact(keys))
}

// Packed returns, for each of sources, the record of that version if it names a pack of the workspace's own, or else a
// zero Record. A version never changes, so any view of the index will do, and the latest listing's is used.
func (ix *Index) Packed(ctx context.Context, ws grant.Workspace, sources []api.Source) ([]Record, error) {
	l := &layer{ix: ix, root: ws}
	recent, _ := ix.recent.Get(ws)
	l.view.Store(recent)
	keys := make([]string, len(sources))
	for i, src := range sources {
		keys[i] = fileKey(src.Path)
	}
	found, _, err := l.lookup(ctx, time.Time{}, keys)
	records := make([]Record, len(sources))
	for i, src := range sources {
		h := found[keys[i]]
		if j := slices.IndexFunc(h, func(r record) bool { return r.Version == src.Version && r.Pack.Name != "" }); j >= 0 {
			records[i] = h[j].Record
		}
	}
	return records, err
}
