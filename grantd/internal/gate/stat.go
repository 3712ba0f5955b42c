package gate

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const maxStatPaths = 4096

// Stat returns, in the order asked, the entries that a listing would have for the paths in the request.
func (g *Gate) Stat(ctx context.Context, run *Run, req api.StatRequest) ([]api.Entry, error) {
	if err := checkCount(len(req.Paths), maxStatPaths, "paths"); err != nil {
		return nil, err
	}
	s, err := g.admit(ctx, run, req.Paths)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := g.describer(ctx, run, s)
	var warming sync.WaitGroup
	warming.Go(func() { g.index.Warm(ctx, s.ws, req.Paths) })
	scout := g.scout(s)
	asOf, err := g.asOf(ctx, run, scout, req.AsOf)
	if err != nil {
		return nil, err
	}
	objects, dirs, err := scout.find(ctx, req.Paths)
	if err != nil {
		return nil, err
	}
	warming.Wait()
	files, dirEntries, err := d.entries(ctx, objects, dirs)
	if err != nil {
		return nil, err
	}
	found := map[string]api.Entry{}
	for _, p := range req.Paths {
		if e, ok := s.held.entry(p, api.OpPut); ok {
			files = append(files, e)
		}
	}
	files = slices.DeleteFunc(files, func(e api.Entry) bool { return !s.readable(e.Path, e.Version) })
	all, err := asOf.correctStat(ctx, slices.Concat(files, dirEntries), req.Paths)
	if err != nil {
		return nil, err
	}
	for _, e := range all { // a directory shadows a file of its name
		found[e.Path] = e
	}
	entries := []api.Entry{}
	for _, p := range req.Paths {
		if e, ok := found[p]; ok {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// find looks for each path as a file and as a directory at once.
func (s *scout) find(ctx context.Context, paths []string) (files []storage.Object, dirs []string, err error) {
	objects, isDir := make([]*storage.Object, len(paths)), make([]bool, len(paths))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for i, p := range paths {
		group.Go(func() (err error) {
			objects[i], err = s.findFile(ctx, p)
			return err
		})
		group.Go(func() (err error) {
			isDir[i], err = s.findDir(ctx, p)
			return err
		})
	}
	err = group.Wait()
	for i, p := range paths {
		if objects[i] != nil {
			files = append(files, *objects[i])
		}
		if isDir[i] {
			dirs = append(dirs, p)
		}
	}
	return files, dirs, err
}

func (s *scout) findFile(ctx context.Context, p string) (*storage.Object, error) {
	if p == "" || !s.mayRead(p) || s.held.hidesFile(p) {
		return nil, nil
	}
	o, err := s.store.Head(ctx, s.ws.Bucket, s.ws.Key(p))
	if errors.Is(err, storage.ErrNotFound) || err == nil && (s.oddity(p, path.Base(p), o, false) != "" || s.held.tooNew(o)) {
		return nil, nil
	}
	return &o, err
}

func (s *scout) findDir(ctx context.Context, dir string) (exists bool, err error) {
	if dir == "" || s.held.hasDir(dir) {
		return true, nil
	}
	if s.visibility(dir) != grant.Visible {
		shown, err := s.shownAmong(ctx, []string{dir})
		return len(shown) > 0, err
	}
	err = s.fetch(ctx, storage.Query{Prefix: s.prefix(dir), Limit: 1}, func(page storage.Page) error {
		if exists = len(page.Objects) > 0; exists {
			return errEnough
		}
		return nil
	})
	return exists, err
}
