package gate

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	maxListDirs   = 1 << 18
	maxDirEntries = 1_000_000

	// A page that ends early is partly wasted, and subtrees differ in size, so pages that share a budget each get
	// several times their share.
	overbooking = 8
	minPage     = 100
	// minPageCost is the least that a page takes from the budget.
	minPageCost = 8
	// fewDirs is how many subdirectories are too few to spread a sweep over.
	fewDirs = 2
)

// reason is why a directory is listed as a level.
type reason int

const (
	asked  reason = iota // it is listed whole
	likely               // it is listed within the budget, or reported as large
	ahead                // it is listed within the budget
	lone                 // as ahead, with a short page of its subtree beside it, which may be all there is
)

// List calls each, never concurrently, with all that the grant shows of each directory in the request, and of those
// below them that req.Ahead reaches.
func (g *Gate) List(ctx context.Context, run *Run, req api.ListRequest, each func(api.Listing) error) error {
	named := slices.Concat(req.Dirs, req.Likely, req.Near)
	if err := checkCount(len(named), maxListDirs, "directories"); err != nil {
		return err
	}
	if req.Ahead < api.Everything {
		return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("cannot list %d objects ahead", req.Ahead)}
	}
	s, err := g.admit(ctx, run, named)
	if err != nil {
		return err
	}
	return g.list(ctx, run, g.scout(s), req, each)
}

// admit checks the paths that a call names, logs those that the grant hides, and returns the run's sight.
func (g *Gate) admit(ctx context.Context, run *Run, paths []string) (*sight, error) {
	s, err := g.sightOf(ctx, run)
	if err != nil {
		return nil, err
	}
	var hidden []access
	for _, path := range paths {
		if path == "" {
			continue
		}
		if err := checkPath(run, path); err != nil {
			return nil, err
		}
		if s.granted(path) == grant.Hidden && !s.mayRead(path) {
			hidden = append(hidden, access{Action: grant.Read, Path: path})
		}
	}
	_, err = g.check(ctx, run, hidden)
	return s, err
}

// lister is one call of List. It lists the directories that were asked for level by level, and sweeps what is below.
type lister struct {
	*scout
	describer
	asOf   *asOf
	tasks  *errgroup.Group
	ctx    context.Context // of tasks, which outlive the sweeps that start them
	levels *semaphore.Weighted
	// budget is how many more keys may be scanned for directories that were not asked for.
	budget atomic.Int64

	claiming sync.Mutex
	claimed  map[string]bool

	sending sync.Mutex
	each    func(api.Listing) error
	failure error // of each, which is not called again
}

func (g *Gate) list(ctx context.Context, run *Run, s *scout, req api.ListRequest, each func(api.Listing) error) error {
	asOf, err := g.asOf(ctx, run, s, req.AsOf)
	if err != nil {
		return err
	}
	l := &lister{scout: s, asOf: asOf, levels: semaphore.NewWeighted(fanOut), claimed: map[string]bool{}, each: each}
	l.tasks, l.ctx = errgroup.WithContext(ctx)
	l.describer = g.describer(l.ctx, run, s.sight)
	if l.budget.Store(int64(req.Ahead)); req.Ahead == api.Everything {
		l.budget.Store(math.MaxInt64)
	}
	l.expand(req.Dirs, asked)
	l.expand(req.Likely, likely)
	siblings := map[string][]string{}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(req.Near))) {
		if dir != "" && !l.isClaimed(dir) && l.visibility(dir) != grant.Hidden {
			siblings[parentOf(dir)] = append(siblings[parentOf(dir)], dir)
		}
	}
	for _, dirs := range siblings {
		l.descend(dirs)
	}
	return l.tasks.Wait()
}

// claim reports whether the caller is the first to take on dir.
func (l *lister) claim(dir string) bool {
	l.claiming.Lock()
	defer l.claiming.Unlock()
	taken := l.claimed[dir]
	l.claimed[dir] = true
	return !taken
}

func (l *lister) isClaimed(dir string) bool {
	l.claiming.Lock()
	defer l.claiming.Unlock()
	return l.claimed[dir]
}

// expand starts to list those of dirs that nobody has claimed. Unless they were asked for, it stops with the budget.
func (l *lister) expand(dirs []string, why reason) {
	dirs = slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return !l.claim(dir) })
	l.tasks.Go(func() error {
		for _, dir := range dirs {
			if err := l.levels.Acquire(l.ctx, 1); err != nil {
				return err
			}
			l.tasks.Go(func() error {
				defer l.levels.Release(1)
				return l.listLevel(dir, why)
			})
		}
		return nil
	})
}

func (l *lister) listLevel(dir string, why reason) error {
	if why != asked && l.budget.Load() <= 0 {
		return nil
	}
	if l.blank(dir) {
		return l.send(api.Listing{Dir: dir, Entries: []api.Entry{}})
	}
	var beside errgroup.Group
	if why == lone && l.wideOpen(dir) {
		beside.Go(func() error {
			_, err := l.sweepPage(l.ctx, []string{dir}, minPage, glance{l})
			return err
		})
	}
	var warming sync.WaitGroup
	warming.Go(func() { l.warm(l.ctx, dir) })
	whole := true
	f, err := l.level(l.ctx, dir, func(f *folder, page storage.Page) error {
		if left := l.spend(len(page.Objects) + len(page.Prefixes)); left <= 0 && why != asked && page.Next != nil {
			whole = false
			return errEnough
		}
		if len(f.files)+len(f.subs) > maxDirEntries {
			return &api.Error{
				Code:    api.CodeInvalid,
				Message: fmt.Sprintf("cannot list %q: it has more than %d entries", dir, maxDirEntries),
				Hint:    "narrow the grant, or spread the files over subdirectories",
			}
		}
		return nil
	})
	switch err = cmp.Or(err, beside.Wait()); {
	case err == nil && whole:
		return l.deliver(l.ctx, []*folder{f}, warming.Wait)
	case err == nil && why == likely:
		return l.send(api.Listing{Dir: dir, Entries: []api.Entry{}, Large: true})
	}
	return err
}

// glance sweeps beside a level, and leaves to that whatever it does not cover whole.
type glance struct{ *lister }

func (g glance) swept(ctx context.Context, keys int, whole, _ []*folder) error {
	return g.lister.swept(ctx, keys, whole, nil)
}

func (l *lister) spend(keys int) (left int64) { return l.budget.Add(-int64(max(keys, minPageCost))) }

func (l *lister) pageSize(n int) int {
	left := l.budget.Load()
	if left < minPage {
		return 0
	}
	return int(min(max(min(left, math.MaxInt32)*overbooking/int64(n), minPage), storage.PageSize))
}

func (l *lister) swept(ctx context.Context, keys int, whole, partial []*folder) error {
	l.spend(keys)
	whole = slices.DeleteFunc(whole, func(f *folder) bool { return !f.shown || !l.claim(f.dir) })
	unfinished := make([]string, len(partial))
	for i, f := range partial {
		unfinished[i] = f.dir
	}
	l.expand(unfinished, ahead)
	return l.deliver(ctx, whole, func() {})
}

func (l *lister) unswept(_ context.Context, dirs []string) error {
	l.expand(dirs, ahead)
	return nil
}

// descend starts to list ahead in subtrees that are siblings.
func (l *lister) descend(dirs []string) {
	switch {
	case len(dirs) == 0 || l.budget.Load() <= 0:
	case len(dirs) <= fewDirs:
		l.expand(dirs, lone)
	default:
		l.tasks.Go(func() error { return l.sweep(l.ctx, dirs, l) })
	}
}

// deliver sends whole folders, and starts on their subdirectories. For swept folders it makes no listing request,
// because the sweep has settled everything below them. It calls warmed before it uses the index.
func (l *lister) deliver(ctx context.Context, folders []*folder, warmed func()) error {
	for _, f := range folders {
		subs := slices.Concat(f.subs, l.held.dirs[f.dir])
		slices.Sort(subs)
		var err error
		if f.subs, err = l.shownAmong(ctx, slices.Compact(subs)); err != nil {
			return err
		}
		l.descend(slices.DeleteFunc(slices.Clone(f.subs), l.isClaimed))
	}
	warmed()
	listings, err := l.listings(ctx, folders)
	if err != nil {
		return err
	}
	restored, err := l.asOf.correctListings(ctx, listings)
	if err != nil {
		return err
	}
	l.expand(restored, ahead)
	slices.SortFunc(listings, func(a, b api.Listing) int { return strings.Compare(a.Dir, b.Dir) })
	return l.send(listings...)
}

func (l *lister) send(listings ...api.Listing) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	for i := 0; i < len(listings) && l.failure == nil; i++ {
		l.failure = l.each(listings[i])
	}
	return l.failure
}
