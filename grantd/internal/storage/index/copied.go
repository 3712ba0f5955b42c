package index

import (
	"context"
	"log/slog"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// copiedName is an empty object beside the segments. It says that files were copied here with their metadata and without
	// their records, so the metadata of a file without a record has to be fetched.
	copiedName = indexDir + "copied"

	// A sample is the first file in each of the first few directories of one short page. It is taken at the start of every
	// run, so it has to be cheap, and a copied tree shows in any of its files.
	samplePage  = 32
	sampleFiles = 4

	// minMultipart is the least size of an object that can be copied in parts, which gives it another ETag.
	minMultipart = 5 << 20
)

// sample is a look at a few of a workspace's files. A listing does not carry metadata, and fetching it only once a
// listing has met an unknown file would add a round trip to every tree that another tool wrote.
type sample struct {
	done chan struct{}
	// These are set before done is closed. checked are the files that turned out not to be copies.
	copied  bool
	checked []storage.Object
}

// Sample starts to find out whether a workspace has files that grantfs wrote elsewhere. It looks only at files
// that are readable, and returns at once.
func (ix *Index) Sample(ws grant.Workspace, readable func(path string) bool) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	next := &sample{done: make(chan struct{})}
	if last, ok := ix.samples.Get(ws); ok {
		select {
		case <-last.done:
			next.checked = last.checked
		default:
			return
		}
	}
	if ix.background.Err() != nil {
		return
	}
	ix.samples.Add(ws, next)
	ix.tasks.Go(func() {
		defer close(next.done)
		_ = ix.takeSample(ix.background, ws, readable, next) // the run's own calls report a store that fails, and the next run samples again
	})
}

func (ix *Index) takeSample(ctx context.Context, ws grant.Workspace, readable func(string) bool, s *sample) error {
	// "0" follows "/", so this passes over the reserved area.
	page, err := ix.store.List(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(""), After: ws.Key(grant.Reserved + "0"), Limit: samplePage})
	if err != nil {
		return err
	}
	ix.Saw(ws.Bucket, page)
	files := sampleOf(ws, readable, page.Objects)
	copies := make([]bool, len(files))
	var group errgroup.Group
	for i, o := range files {
		if !slices.ContainsFunc(s.checked, func(c storage.Object) bool { return c.Key == o.Key && c.ETag == o.ETag }) {
			group.Go(func() (err error) {
				copies[i], err = ix.isUnknownCopy(ctx, ws, o.Key)
				return err
			})
		}
	}
	err = group.Wait()
	s.copied = slices.Contains(copies, true)
	if s.copied {
		return ix.put(ctx, ws, ws.Key(copiedName), nil)
	}
	if err == nil {
		s.checked = files
	}
	return err
}

func sampleOf(ws grant.Workspace, readable func(string) bool, objects []storage.Object) (files []storage.Object) {
	for _, o := range objects {
		p := strings.TrimPrefix(o.Key, ws.Key(""))
		sameDir := func(f storage.Object) bool { return path.Dir(f.Key) == path.Dir(o.Key) }
		if len(files) < sampleFiles && !slices.ContainsFunc(files, sameDir) && grant.CheckPath(p) == nil && readable(p) {
			files = append(files, o)
		}
	}
	return files
}

// isUnknownCopy reports whether grantfs wrote an object that no index has a record of.
func (ix *Index) isUnknownCopy(ctx context.Context, ws grant.Workspace, key string) (bool, error) {
	o, err := ix.store.Head(ctx, ws.Bucket, key)
	if err != nil || o.Metadata[WriteID] == "" {
		return false, err
	}
	f, err := (&Snapshot{ix: ix, ws: ws}).lookup(ctx, time.Now(), []string{key})
	if err != nil {
		return false, err
	}
	return !slices.ContainsFunc(f.records[0], func(r record) bool { return r.State == pending || r.Version == o.ETag }), nil
}

// sampledAsCopy waits for the workspace's latest sample, and reports whether it found an unknown copy.
func (ix *Index) sampledAsCopy(ctx context.Context, ws grant.Workspace) bool {
	s, ok := ix.samples.Get(ws)
	if !ok {
		return false
	}
	select {
	case <-s.done:
		return s.copied
	case <-ctx.Done():
		return false
	}
}

// mayBeCopy reports whether o, which is at the ith key and has no record, may have attributes in its metadata.
func (f *lookupResult) mayBeCopy(i int, o storage.Object) bool {
	h := f.records[i]
	return o.Size >= minMultipart && len(h) > 0 && h[0].Size == o.Size ||
		slices.ContainsFunc(f.copies, func(root grant.Workspace) bool { return strings.HasPrefix(o.Key, root.Key("")) })
}

// recordCopies stores the attributes that were read from copied files, in the background, so that each is read only once.
func (ix *Index) recordCopies(ws grant.Workspace, answers []Correction) {
	if len(answers) == 0 {
		return
	}
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if ctx := ix.background; ctx.Err() == nil {
		ix.tasks.Go(func() {
			if err := ix.Correct(ctx, ws, answers); err != nil && ctx.Err() == nil {
				slog.Warn("cannot record the attributes of copied files", "workspace", ws, "error", err)
			}
		})
	}
}
