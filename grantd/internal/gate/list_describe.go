package gate

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// describeBatch bounds the index's working memory for a huge directory.
const describeBatch = 16 * storage.PageSize

// describer turns keys that are to be shown into entries.
type describer struct {
	snapshot   func() (*index.Snapshot, error)
	overlay    overlay
	unknownDir api.Attr
}

// unknownDir stands in for attributes that the bucket does not have. Its time is the run's start, so that a tool never
// takes the directory for unchanged since an earlier run.
func unknownDir(run *Run) api.Attr {
	return api.Attr{Mode: api.TypeDir | 0o755, Mtime: run.Started.UnixNano()}
}

// describer starts to load the index at once, so that its round trips overlap those of the listing.
func (g *Gate) describer(ctx context.Context, run *Run, s *sight) describer {
	open := sync.OnceValues(func() (*index.Snapshot, error) { return g.index.Open(ctx, s.ws) })
	go func() { _, _ = open() }() // whoever needs the index gets the error
	return describer{open, s.held, unknownDir(run)}
}

// warm loads what the index has on dir while the store lists it. Whoever needs a part that is missing gets the error.
func (d describer) warm(ctx context.Context, dir string) {
	if snapshot, err := d.snapshot(); err == nil {
		snapshot.WarmDir(ctx, dir)
	}
}

// entries returns the entries of files and of dirs, each in their order.
func (d describer) entries(ctx context.Context, files []storage.Object, dirs []string) (fileEntries, dirEntries []api.Entry, err error) {
	if len(files)+len(dirs) == 0 {
		return nil, nil, nil
	}
	snapshot, err := d.snapshot()
	if err != nil {
		return nil, nil, err
	}
	fileEntries, dirEntries = make([]api.Entry, 0, len(files)), make([]api.Entry, len(dirs))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for batch := range slices.Chunk(files, describeBatch) {
			records, err := snapshot.Describe(ctx, batch)
			if err != nil {
				return err
			}
			for i := range records {
				fileEntries = append(fileEntries, records[i].Entry())
			}
		}
		return nil
	})
	group.Go(func() error {
		records, err := snapshot.Dirs(ctx, dirs)
		for i, dir := range dirs {
			if held, ok := d.overlay.entry(dir, api.OpMkdir); ok {
				dirEntries[i] = held
			} else if r, ok := records[dir]; ok {
				dirEntries[i] = r.Entry()
			} else {
				dirEntries[i] = api.Entry{Path: dir, Attr: d.unknownDir}
			}
		}
		return err
	})
	err = group.Wait()
	return fileEntries, dirEntries, err
}

// listings describes whole folders, whose subs are sorted and all shown.
func (l *lister) listings(ctx context.Context, folders []*folder) ([]api.Listing, error) {
	var objects []storage.Object
	var subs []string
	for _, f := range folders {
		if subs = append(subs, f.subs...); len(folders) == 1 { // it may be huge
			objects = f.files
		} else {
			objects = append(objects, f.files...)
		}
	}
	files, dirs, err := l.entries(ctx, objects, subs)
	if err != nil {
		return nil, err
	}
	listings := make([]api.Listing, len(folders))
	for i, f := range folders {
		listing := api.Listing{Dir: f.dir, Odd: f.odd, Entries: make([]api.Entry, 0, len(f.subs)+len(f.files))}
		listing.Entries = append(listing.Entries, dirs[:len(f.subs)]...)
		for _, e := range append(slices.Clip(files[:len(f.files)]), l.held.files[f.dir]...) {
			_, shadowed := slices.BinarySearch(f.subs, e.Path)
			switch {
			case !l.readable(e.Path, e.Version): // the index found a newer version than the listing had
			case shadowed:
				listing.Odd = append(listing.Odd, api.OddKey{Key: e.Path, Reason: "a directory has the same name"})
			default:
				listing.Entries = append(listing.Entries, e)
			}
		}
		slices.SortFunc(listing.Entries, func(a, b api.Entry) int { return strings.Compare(a.Path, b.Path) })
		listings[i], files, dirs = listing, files[len(f.files):], dirs[len(f.subs):]
		f.files = nil // frees them for the time that the reply takes
	}
	return listings, nil
}
