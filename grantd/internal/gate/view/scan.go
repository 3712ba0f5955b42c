package view

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	// fanOut is how many pages one call has in flight or in memory.
	fanOut = 32
	// probePage is small, because a probe mostly finds what it looks for at once.
	probePage = 256
)

// scanner lists the bucket for one call, in two ways. readDir gets all the pages of one directory, with a delimiter. scan
// covers many subtrees with pages that have none, which takes far fewer requests where directories are small.
type scanner struct {
	*filter
	store    *objects.Client
	index    *index.Index
	inFlight *semaphore.Weighted
	// filesOnly means that the caller is told of no directory, so that those that are only Maybe visible need no probing.
	filesOnly bool

	mu sync.Mutex
	// shown says, for the Maybe visible directories that have been probed or scanned, whether they hold something readable.
	shown map[string]bool
}

func (v *Viewer) newScanner(f *filter, filesOnly bool) *scanner {
	return &scanner{
		filter: f, store: v.Objects, index: v.Index, inFlight: semaphore.NewWeighted(fanOut),
		filesOnly: filesOnly, shown: map[string]bool{},
	}
}

// pages is Store.Pages within the call's bound on pages. each may end it with objects.ErrStop.
func (s *scanner) pages(ctx context.Context, q storage.Query, each func(storage.Page) error) error {
	return s.pagesIf(ctx, func() bool { return true }, q, each)
}

// pagesIf is pages, unless they are no longer wanted when their turn comes.
func (s *scanner) pagesIf(ctx context.Context, wanted func() bool, q storage.Query, each func(storage.Page) error) error {
	if err := s.inFlight.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.inFlight.Release(1)
	if !wanted() {
		return nil
	}
	return objects.Ignore(s.store.Pages(ctx, s.ws.Bucket, q, func(page storage.Page) error {
		s.index.Saw(s.ws.Bucket, page)
		return each(page)
	}), objects.ErrStop)
}

// scanHandler steers a scan, and takes its results.
type scanHandler interface {
	// pageSize returns the size for each of n pages that are about to be fetched, or 0 to stop.
	pageSize(n int) int
	// scanned takes the folders that a page of that many keys covered whole, and those in which it ended.
	scanned(ctx context.Context, keys int, whole, partial []*folder) error
	// skipped takes subtrees that have to be gone through one directory at a time.
	skipped(ctx context.Context, dirs []string) error
}

// scan covers the subtrees at dirs, which are siblings. A few get a page each. Many share one first, which shows how dense
// they are.
func (s *scanner) scan(ctx context.Context, dirs []string, h scanHandler) error {
	var wide, narrow []string
	for _, dir := range dirs {
		if s.showsAnyName(dir) {
			wide = append(wide, dir)
		} else {
			narrow = append(narrow, dir)
		}
	}
	slices.SortFunc(wide, func(a, b string) int { return strings.Compare(a+"/", b+"/") })
	parts := len(wide)
	if parts > fanOut && s.showsAnyName(paths.Parent(wide[0])) {
		parts = 1
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return h.skipped(ctx, narrow) })
	group.Go(func() error { return s.scanParts(ctx, wide, parts, h) })
	return group.Wait()
}

func (s *scanner) scanParts(ctx context.Context, dirs []string, parts int, h scanHandler) error {
	if len(dirs) == 0 {
		return nil
	}
	limit := h.pageSize(parts)
	if limit == 0 {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for part := range slices.Chunk(dirs, (len(dirs)+parts-1)/parts) {
		group.Go(func() error {
			done, err := s.scanPage(ctx, part, limit, h)
			if err != nil || done == len(part) {
				return err
			}
			// The page ended in or before part[done], which may be large. The rest is split by how far one page got.
			rest := part[done+1:]
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return h.skipped(ctx, part[done:done+1]) })
			group.Go(func() error { return s.scanParts(ctx, rest, min(1+len(rest)/(2*done+1), fanOut), h) })
			return group.Wait()
		})
	}
	return group.Wait()
}

// scanPage fetches one page from the start of dirs[0], and returns how many of dirs it covered whole.
func (s *scanner) scanPage(ctx context.Context, dirs []string, limit int, h scanHandler) (done int, err error) {
	parent := paths.Parent(dirs[0])
	q := storage.Query{Prefix: s.prefix(dirs[0]), Limit: limit}
	if len(dirs) > 1 {
		q.Prefix = s.prefix(parent)
		q.After = s.ws.Key(dirs[0] + ".") // "." sorts just before "/"
	}
	wanted := func() bool { return h.pageSize(1) > 0 } // the pages before it may have used up the budget
	err = s.pagesIf(ctx, wanted, q, func(page storage.Page) error {
		last := ""
		t := s.newTree(parent)
		for _, o := range page.Objects {
			last = o.Key
			if _, within := slices.BinarySearchFunc(dirs, o.Key, s.compareSubtree); within {
				t.add(o)
			}
		}
		covered := func(dir string) bool { return page.Next == nil || s.compareSubtree(dir, last) < 0 }
		for ; done < len(dirs) && covered(dirs[done]); done++ {
			if t.folders[dirs[done]] == nil { // it has gone, or is only in the overlay
				t.addDir(t.top, dirs[done])
			}
		}
		var whole, partial []*folder
		for _, f := range t.folders {
			switch {
			case f == t.top:
			case covered(f.dir):
				whole = append(whole, f)
				s.setShown(f.dir, f.shown)
			case f.shown:
				partial = append(partial, f)
				s.setShown(f.dir, true)
			}
		}
		if err := h.scanned(ctx, len(page.Objects), whole, partial); err != nil {
			return err
		}
		return objects.ErrStop
	})
	return done, err
}

// compareSubtree orders the keys below dir against key. It returns 0 if key is one of them.
func (s *scanner) compareSubtree(dir, key string) int {
	prefix := s.prefix(dir)
	return strings.Compare(prefix, key[:min(len(key), len(prefix))])
}

// shownAmong returns those of the sibling directories dirs that are shown. A directory that is only Maybe visible is shown
// if it really holds something readable.
func (s *scanner) shownAmong(ctx context.Context, dirs []string) ([]string, error) {
	var unknown []string
	for _, dir := range dirs {
		if _, known := s.isShown(dir); !known {
			unknown = append(unknown, dir)
		}
	}
	if len(unknown) > 0 && !s.filesOnly {
		if err := s.scan(ctx, unknown, prober{s}); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		shown, known := s.isShown(dir)
		return !shown && (known || !s.filesOnly)
	}), nil
}

func (s *scanner) isShown(dir string) (shown, known bool) {
	if visibility := s.visibility(dir); visibility != grant.Maybe {
		return visibility == grant.Visible, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shown, known = s.shown[dir]
	return shown, known
}

func (s *scanner) setShown(dir string, shown bool) {
	if s.visibility(dir) == grant.Maybe {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.shown[dir] = shown
	}
}

// prober handles a scan whose only purpose is to find out which directories are shown.
type prober struct{ *scanner }

func (prober) pageSize(int) int                                         { return probePage }
func (prober) scanned(context.Context, int, []*folder, []*folder) error { return nil }

func (p prober) skipped(ctx context.Context, dirs []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for _, dir := range dirs {
		if _, known := p.isShown(dir); !known {
			group.Go(func() error { return p.probe(ctx, dir) })
		}
	}
	return group.Wait()
}

func (p prober) probe(ctx context.Context, dir string) error {
	f, err := p.readDir(ctx, dir, func(f *folder, _ storage.Page) error {
		if f.shown {
			return objects.ErrStop
		}
		return nil
	})
	var below []string
	if err == nil && !f.shown {
		below, err = p.shownAmong(ctx, f.subs)
	}
	if err == nil {
		p.setShown(dir, f.shown || len(below) > 0)
	}
	return err
}
