package view

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// describeBatch bounds the index's working memory for a huge directory.
const describeBatch = 16 * storage.PageSize

// describer turns keys that are to be shown into entries, with the attributes that the index has for them.
type describer struct {
	filter     *filter
	objects    *objects.Client
	snapshot   func() (*index.Snapshot, error)
	defaultDir api.Attr
}

// newDescriber starts to load the index at once, so that its round trips overlap those of the listing.
func (v *Viewer) newDescriber(ctx context.Context, run *access.Run, f *filter) describer {
	open := sync.OnceValues(func() (*index.Snapshot, error) { return v.Index.Open(ctx, f.ws) })
	go func() { _, _ = open() }() // whoever needs the index gets the error
	return describer{f, v.Objects, open, run.DefaultDirAttr()}
}

// warm loads what the index has on dir while the store lists it. Whoever needs a part that is missing gets the error.
func (d describer) warm(ctx context.Context, dir string) {
	if snapshot, err := d.snapshot(); err == nil {
		snapshot.WarmDir(ctx, dir)
	}
}

// entries returns the entries of files and of dirs, each in their order. A file may turn out to be a directory's marker.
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
			var foreign []storage.Object
			for i, r := range records {
				if r.Size == 0 && r.SHA256 == "" && r.Ctime == 0 { // grantfs did not write it
					foreign = append(foreign, batch[i])
				}
			}
			markers, err := d.objects.BareMarkers(ctx, d.filter.ws.Bucket, foreign)
			if err != nil {
				return err
			}
			for i := range records {
				e := records[i].Entry()
				if _, ok := markers[batch[i].Key]; ok {
					e.Attr = d.defaultDir
				}
				fileEntries = append(fileEntries, e)
			}
		}
		return nil
	})
	group.Go(func() error {
		records, err := snapshot.Dirs(ctx, dirs)
		for i, dir := range dirs {
			if overlaid, ok := d.filter.overlay.entry(dir, api.OpMkdir); ok {
				dirEntries[i] = overlaid
			} else if r, ok := records[dir]; ok {
				dirEntries[i] = r.Entry()
			} else {
				dirEntries[i] = api.Entry{Path: dir, Attr: d.defaultDir}
			}
		}
		return err
	})
	err = group.Wait()
	return fileEntries, dirEntries, err
}

// listings describes whole folders, whose subs are sorted and all shown.
func (d describer) listings(ctx context.Context, folders []*folder) ([]api.Listing, error) {
	var found []storage.Object
	var subs []string
	for _, f := range folders {
		subs = append(subs, f.subs...)
		if len(folders) == 1 { // it may be too large to copy
			found = f.files
		} else {
			found = append(found, f.files...)
		}
	}
	files, dirs, err := d.entries(ctx, found, subs)
	if err != nil {
		return nil, err
	}
	listings := make([]api.Listing, len(folders))
	for i, f := range folders {
		listing := api.Listing{Dir: f.dir, Odd: f.odd, Entries: make([]api.Entry, 0, len(f.subs)+len(f.files))}
		listing.Entries = append(listing.Entries, dirs[:len(f.subs)]...)
		for _, e := range append(slices.Clip(files[:len(f.files)]), d.filter.overlay.files[f.dir]...) {
			_, shadowed := slices.BinarySearch(f.subs, e.Path)
			switch {
			case !d.filter.readable(e.Path, e.Version): // the index found a newer version than the listing had
			case shadowed && e.Type() == api.TypeDir:
			case shadowed:
				listing.Odd = append(listing.Odd, api.OddKey{Key: e.Path, Reason: "a directory has the same name"})
			default:
				listing.Entries = append(listing.Entries, e)
			}
		}
		sortByPath(listing.Entries)
		listings[i] = listing
		files, dirs = files[len(f.files):], dirs[len(f.subs):]
		f.files = nil // frees them for the time that the reply takes
	}
	return listings, nil
}

func sortByPath(entries []api.Entry) {
	slices.SortFunc(entries, func(a, b api.Entry) int { return strings.Compare(a.Path, b.Path) })
}
