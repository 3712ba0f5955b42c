package view

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	maxStatPaths = 4096
	// peekSize is the most that Peek reads.
	peekSize = 256 << 10
)

// Stat returns, in the order asked, the entries that a listing would have for the paths in the request.
func (v *Viewer) Stat(ctx context.Context, run *access.Run, req api.StatRequest) ([]api.Entry, error) {
	if err := access.CheckCount(len(req.Paths), maxStatPaths, "paths"); err != nil {
		return nil, err
	}
	f, err := v.admit(ctx, run, focus{req.Paths, req.AsOf})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := v.newDescriber(ctx, run, f)
	var warming sync.WaitGroup
	warming.Go(func() { v.Index.Warm(ctx, f.ws, req.Paths) })
	s := v.newScanner(f, false)
	asOf, err := v.newAsOf(ctx, run, s)
	if err != nil {
		return nil, err
	}
	foundFiles, foundDirs, err := s.find(ctx, req.Paths)
	if err != nil {
		return nil, err
	}
	warming.Wait()
	files, dirs, err := d.entries(ctx, foundFiles, foundDirs)
	if err != nil {
		return nil, err
	}
	for _, p := range req.Paths {
		if e, ok := f.overlay.entry(p, api.OpPut); ok {
			files = append(files, e)
		}
	}
	files = slices.DeleteFunc(files, func(e api.Entry) bool { return !f.readable(e.Path, e.Version) })
	all, err := asOf.correctStat(ctx, slices.Concat(files, dirs), req.Paths)
	if err != nil {
		return nil, err
	}
	byPath := map[string]api.Entry{}
	for _, e := range all { // a directory shadows a file of its name
		byPath[e.Path] = e
	}
	entries := []api.Entry{}
	for _, p := range req.Paths {
		if e, ok := byPath[p]; ok {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// Peek is Stat and Read in one request to the store: it returns the file at a path, with its first bytes. It returns no
// entry where that one request cannot tell what the run sees there, and the caller then needs Stat.
func (v *Viewer) Peek(ctx context.Context, run *access.Run, path string) (*api.Entry, []byte, error) {
	if run.CheckPath(path) != nil || !run.SeesBucket() || !run.Reads(path) {
		return nil, nil, nil
	}
	ws := run.Claims.Workspace
	o, head, err := v.Objects.Peek(ctx, ws.Bucket, ws.Key(path), peekSize)
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrRange) { // an empty object may be a directory's marker
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	if busy, err := v.beingWritten(ctx, run, path); busy || err != nil {
		return nil, nil, err
	}
	if err := v.Access.Allow(ctx, run, []access.Request{access.Read(api.Source{Path: path, Version: o.ETag})}); err != nil {
		return nil, nil, err
	}
	return new(objects.RecordOf(path, o.ETag, o).Entry()), head, nil
}

// find looks for each path as a file and as a directory at once.
func (s *scanner) find(ctx context.Context, paths []string) (files []storage.Object, dirs []string, err error) {
	noDir, err := s.ruleOutDirs(ctx, paths)
	if err != nil {
		return nil, nil, err
	}
	found, isDir := make([]*storage.Object, len(paths)), make([]bool, len(paths))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for i, p := range paths {
		group.Go(func() (err error) {
			found[i], err = s.findFile(ctx, p)
			return err
		})
		if noDir[p] {
			continue
		}
		group.Go(func() (err error) {
			isDir[i], err = s.findDir(ctx, p)
			return err
		})
	}
	err = group.Wait()
	for i, p := range paths {
		if found[i] != nil {
			files = append(files, *found[i])
		}
		if isDir[i] {
			dirs = append(dirs, p)
		}
	}
	return files, dirs, err
}

// ruleOutDirs returns those of many paths below which neither the bucket nor the overlay has anything. They share their
// listings here, and findDir would take one for each.
func (s *scanner) ruleOutDirs(ctx context.Context, paths []string) (map[string]bool, error) {
	if len(paths) <= fanOut {
		return nil, nil
	}
	noDir := map[string]bool{}
	var prefixes []string
	for _, p := range paths {
		if p != "" && !s.overlay.hasDir(p) && s.granted(p) == grant.Visible {
			noDir[p], prefixes = true, append(prefixes, s.prefix(p))
		}
	}
	below, err := s.store.Find(ctx, s.ws.Bucket, prefixes)
	for p := range noDir {
		_, filled := below[s.prefix(p)]
		noDir[p] = !filled
	}
	return noDir, err
}

func (s *scanner) findFile(ctx context.Context, p string) (*storage.Object, error) {
	if p == "" || !s.mayRead(p) || s.overlay.hidesFile(p) {
		return nil, nil
	}
	o, err := s.store.Head(ctx, s.ws.Bucket, s.ws.Key(p))
	if errors.Is(err, storage.ErrNotFound) || err == nil && (s.whyOdd(p, path.Base(p), o, false) != "" || s.overlay.tooNew(o)) {
		return nil, nil
	}
	return &o, err
}

func (s *scanner) findDir(ctx context.Context, dir string) (exists bool, err error) {
	if dir == "" || s.overlay.hasDir(dir) {
		return true, nil
	}
	if s.visibility(dir) != grant.Visible {
		shown, err := s.shownAmong(ctx, []string{dir})
		return len(shown) > 0, err
	}
	err = s.pages(ctx, storage.Query{Prefix: s.prefix(dir), Limit: 1}, func(page storage.Page) error {
		exists = len(page.Objects) > 0
		if exists {
			return objects.ErrStop
		}
		return nil
	})
	return exists, err
}
