package gate

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

const (
	// fanOut is how many pages one call has in flight or in memory.
	fanOut = 32
	// probePage is small, because a probe mostly finds what it looks for at once.
	probePage = 256
)

// errEnough ends a walk early.
var errEnough = errors.New("enough")

// scout lists the bucket for one call. It has two moves: a level, which is all the pages of one directory with its
// subdirectories rolled up, and a sweep, which covers many subtrees with plain pages.
type scout struct {
	*sight
	store *storage.Store
	index *index.Index
	pages *semaphore.Weighted
	// filesOnly means that no directory's name leaves the gate, so that Maybe directories need no probing.
	filesOnly bool

	mu sync.Mutex
	// verdicts says, for the Maybe directories that have been settled, whether they are shown.
	verdicts map[string]bool
}

func (g *Gate) scout(s *sight) *scout {
	return &scout{sight: s, store: g.store, index: g.index, pages: semaphore.NewWeighted(fanOut), verdicts: map[string]bool{}}
}

// fetch is Store.Pages within the call's bound on pages. each may end it with errEnough.
func (s *scout) fetch(ctx context.Context, q storage.Query, each func(storage.Page) error) error {
	return s.fetchIf(ctx, func() bool { return true }, q, each)
}

// fetchIf is fetch, unless the pages are no longer wanted when their turn comes.
func (s *scout) fetchIf(ctx context.Context, wanted func() bool, q storage.Query, each func(storage.Page) error) error {
	if err := s.pages.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.pages.Release(1)
	if !wanted() {
		return nil
	}
	return ignore(s.store.Pages(ctx, s.ws.Bucket, q, func(page storage.Page) error {
		s.index.Saw(s.ws.Bucket, page)
		return each(page)
	}), errEnough)
}

// sweeper is what a sweep is for.
type sweeper interface {
	// pageSize returns the size for each of n pages that are about to be fetched, or 0 to stop.
	pageSize(n int) int
	// swept takes the folders that a page of that many keys covered whole, and those in which it ended.
	swept(ctx context.Context, keys int, whole, partial []*folder) error
	// unswept takes subtrees that have to be gone through level by level.
	unswept(ctx context.Context, dirs []string) error
}

// sweep covers the subtrees at dirs, which are siblings. A few get a page each. Many share one first, which shows how
// dense they are.
func (s *scout) sweep(ctx context.Context, dirs []string, sw sweeper) error {
	var open, narrow []string
	for _, dir := range dirs {
		if s.wideOpen(dir) {
			open = append(open, dir)
		} else {
			narrow = append(narrow, dir)
		}
	}
	slices.SortFunc(open, func(a, b string) int { return strings.Compare(a+"/", b+"/") })
	parts := len(open)
	if parts > fanOut && s.wideOpen(parentOf(open[0])) {
		parts = 1
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return sw.unswept(ctx, narrow) })
	group.Go(func() error { return s.sweepParts(ctx, open, parts, sw) })
	return group.Wait()
}

func (s *scout) sweepParts(ctx context.Context, dirs []string, parts int, sw sweeper) error {
	if len(dirs) == 0 {
		return nil
	}
	limit := sw.pageSize(parts)
	if limit == 0 {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for part := range slices.Chunk(dirs, (len(dirs)+parts-1)/parts) {
		group.Go(func() error {
			done, err := s.sweepPage(ctx, part, limit, sw)
			if err != nil || done == len(part) {
				return err
			}
			// The page ended in or before part[done], which a flat listing may take long to get past.
			rest := part[done+1:]
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return sw.unswept(ctx, part[done:done+1]) })
			group.Go(func() error { return s.sweepParts(ctx, rest, min(1+len(rest)/(2*done+1), fanOut), sw) })
			return group.Wait()
		})
	}
	return group.Wait()
}

// sweepPage fetches one page from the start of dirs[0], and returns how many of dirs it covered whole.
func (s *scout) sweepPage(ctx context.Context, dirs []string, limit int, sw sweeper) (done int, err error) {
	parent := parentOf(dirs[0])
	q := storage.Query{Prefix: s.prefix(dirs[0]), Limit: limit}
	if len(dirs) > 1 {
		q.Prefix, q.After = s.prefix(parent), s.ws.Key(dirs[0]+".") // "." sorts just before "/"
	}
	wanted := func() bool { return sw.pageSize(1) > 0 } // the pages before it may have used up the budget
	err = s.fetchIf(ctx, wanted, q, func(page storage.Page) error {
		last := ""
		sorted := s.sorter(parent)
		for _, o := range page.Objects {
			last = o.Key
			if i, _ := slices.BinarySearchFunc(dirs, o.Key, s.compareSubtree); i < len(dirs) && s.compareSubtree(dirs[i], o.Key) == 0 {
				sorted.add(o)
			}
		}
		covered := func(dir string) bool { return page.Next == nil || s.compareSubtree(dir, last) < 0 }
		for ; done < len(dirs) && covered(dirs[done]); done++ {
			if sorted.folders[dirs[done]] == nil { // it has gone, or is only held
				sorted.addDir(sorted.top, dirs[done])
			}
		}
		var whole, partial []*folder
		for _, f := range sorted.folders {
			switch {
			case f == sorted.top:
			case covered(f.dir):
				whole = append(whole, f)
				s.settle(f.dir, f.shown)
			case f.shown:
				partial = append(partial, f)
				s.settle(f.dir, true)
			}
		}
		if err := sw.swept(ctx, len(page.Objects), whole, partial); err != nil {
			return err
		}
		return errEnough
	})
	return done, err
}

// compareSubtree orders the keys below dir against key. It returns 0 if key is one of them.
func (s *scout) compareSubtree(dir, key string) int {
	prefix := s.prefix(dir)
	return strings.Compare(prefix, key[:min(len(key), len(prefix))])
}

// shownAmong returns those of the sibling directories dirs that are shown. A directory that is only Maybe visible is
// shown if it really holds something readable.
func (s *scout) shownAmong(ctx context.Context, dirs []string) ([]string, error) {
	var doubtful []string
	for _, dir := range dirs {
		if _, known := s.verdict(dir); !known {
			doubtful = append(doubtful, dir)
		}
	}
	if len(doubtful) > 0 && !s.filesOnly {
		if err := s.sweep(ctx, doubtful, prober{s}); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		shown, known := s.verdict(dir)
		return !shown && (known || !s.filesOnly)
	}), nil
}

func (s *scout) verdict(dir string) (shown, known bool) {
	if visibility := s.visibility(dir); visibility != grant.Maybe {
		return visibility == grant.Visible, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	shown, known = s.verdicts[dir]
	return shown, known
}

func (s *scout) settle(dir string, shown bool) {
	if s.visibility(dir) == grant.Maybe {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.verdicts[dir] = shown
	}
}

// prober sweeps only to settle verdicts.
type prober struct{ *scout }

func (prober) pageSize(int) int                                       { return probePage }
func (prober) swept(context.Context, int, []*folder, []*folder) error { return nil }

func (p prober) unswept(ctx context.Context, dirs []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fanOut)
	for _, dir := range dirs {
		if _, known := p.verdict(dir); !known {
			group.Go(func() error { return p.probe(ctx, dir) })
		}
	}
	return group.Wait()
}

func (p prober) probe(ctx context.Context, dir string) error {
	f, err := p.level(ctx, dir, func(f *folder, _ storage.Page) error {
		if f.shown {
			return errEnough
		}
		return nil
	})
	var below []string
	if err == nil && !f.shown {
		below, err = p.shownAmong(ctx, f.subs)
	}
	if err == nil {
		p.settle(dir, f.shown || len(below) > 0)
	}
	return err
}
