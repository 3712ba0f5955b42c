package view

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
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	maxListDirs   = 1 << 18
	maxDirEntries = 1_000_000

	// overbooking is how many times its share of the budget a page may have. Subtrees differ in size, and a page that ends
	// within one is partly wasted.
	overbooking = 8
	minPage     = 100
	// minPageCost is the least that a page takes from the budget.
	minPageCost = 8
	// fewDirs is how many subdirectories are too few to spread a scan over.
	fewDirs = 2
)

// demand is how much a directory's listing is wanted.
type demand int

const (
	asked  demand = iota // it is listed whole
	likely               // it is listed within the budget or its first page, or else reported as large
	ahead                // it is listed within the budget
	lone                 // as ahead, with a short scan of its subtree beside it, which may be all there is
)

// List calls each, never concurrently, with all that the grant shows of each directory in the request, and of those below
// them that req.Ahead reaches.
func (v *Viewer) List(ctx context.Context, run *access.Run, req api.ListRequest, each func(api.Listing) error) error {
	named := slices.Concat(req.Dirs, req.Likely, req.Near)
	if err := access.CheckCount(len(named), maxListDirs, "directories"); err != nil {
		return err
	}
	if req.Ahead < api.Everything {
		return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("cannot list %d objects ahead", req.Ahead)}
	}
	f, err := v.admit(ctx, run, focus{named, req.AsOf})
	if err != nil {
		return err
	}
	return v.list(ctx, run, v.newScanner(f, false), req, each)
}

// Walk calls each, never concurrently, for every file and link that run sees and that each of narrower reads.
func (v *Viewer) Walk(ctx context.Context, run *access.Run, narrower []*access.Run, each func(api.Entry) error) error {
	f, err := v.filterFor(ctx, run, focus{paths: []string{""}}, narrower...)
	if err != nil {
		return err
	}
	return v.list(ctx, run, v.newScanner(f, true), api.ListRequest{Dirs: []string{""}, Ahead: api.Everything}, func(l api.Listing) error {
		for _, e := range l.Entries {
			if e.Type() == api.TypeDir {
				continue
			}
			if err := each(e); err != nil {
				return err
			}
		}
		return nil
	})
}

// lister is one call of List. It lists the directories that were asked for one by one, and scans what is below them.
type lister struct {
	*scanner
	describer describer
	asOf      *asOf
	tasks     *errgroup.Group
	ctx       context.Context // of tasks, which outlive the scans that start them
	inFlight  *semaphore.Weighted
	// budget is how many more keys may be listed for directories that were not asked for.
	budget atomic.Int64

	claiming sync.Mutex
	claimed  map[string]bool

	sending sync.Mutex
	each    func(api.Listing) error
	failure error // of each, which is not called again
}

func (v *Viewer) list(ctx context.Context, run *access.Run, s *scanner, req api.ListRequest, each func(api.Listing) error) error {
	asOf, err := v.newAsOf(ctx, run, s)
	if err != nil {
		return err
	}
	l := &lister{scanner: s, asOf: asOf, inFlight: semaphore.NewWeighted(fanOut), claimed: map[string]bool{}, each: each}
	l.tasks, l.ctx = errgroup.WithContext(ctx)
	l.describer = v.newDescriber(l.ctx, run, s.filter)
	l.budget.Store(int64(req.Ahead))
	if req.Ahead == api.Everything {
		l.budget.Store(math.MaxInt64)
	}
	l.start(req.Dirs, asked)
	if req.Ahead != 0 {
		l.start(req.Likely, likely)
	}
	siblings := map[string][]string{}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(req.Near))) {
		if dir != "" && !l.isClaimed(dir) && l.visibility(dir) != grant.Hidden {
			siblings[paths.Parent(dir)] = append(siblings[paths.Parent(dir)], dir)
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

// start starts to list those of dirs that nobody has claimed.
func (l *lister) start(dirs []string, why demand) {
	dirs = slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool { return !l.claim(dir) })
	l.tasks.Go(func() error {
		for _, dir := range dirs {
			if err := l.inFlight.Acquire(l.ctx, 1); err != nil {
				return err
			}
			l.tasks.Go(func() error {
				defer l.inFlight.Release(1)
				return l.listOne(dir, why)
			})
		}
		return nil
	})
}

func (l *lister) listOne(dir string, why demand) error {
	if why != asked && why != likely && l.budget.Load() <= 0 {
		return nil
	}
	if l.alwaysEmpty(dir) {
		return l.send(api.Listing{Dir: dir, Entries: []api.Entry{}})
	}
	var beside errgroup.Group
	if why == lone && l.showsAnyName(dir) {
		beside.Go(func() error {
			_, err := l.scanPage(l.ctx, []string{dir}, minPage, wholeOnly{l})
			return err
		})
	}
	var warming sync.WaitGroup
	warming.Go(func() { l.describer.warm(l.ctx, dir) })
	whole := true
	f, err := l.readDir(l.ctx, dir, func(f *folder, page storage.Page) error {
		if left := l.spend(len(page.Objects) + len(page.Prefixes)); left <= 0 && why != asked && page.Next != nil {
			whole = false
			return objects.ErrStop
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
	switch err := cmp.Or(err, beside.Wait()); {
	case err != nil:
		return err
	case whole:
		return l.deliver(l.ctx, []*folder{f}, warming.Wait)
	case why == likely:
		return l.send(api.Listing{Dir: dir, Entries: []api.Entry{}, Large: true})
	}
	return nil
}

// wholeOnly handles the scan beside a directory's own listing, and leaves to that listing whatever the scan covers in part.
type wholeOnly struct{ *lister }

func (w wholeOnly) scanned(ctx context.Context, keys int, whole, _ []*folder) error {
	return w.lister.scanned(ctx, keys, whole, nil)
}

func (l *lister) spend(keys int) (left int64) { return l.budget.Add(-int64(max(keys, minPageCost))) }

func (l *lister) pageSize(n int) int {
	left := l.budget.Load()
	if left < minPage {
		return 0
	}
	return int(min(max(min(left, math.MaxInt32)*overbooking/int64(n), minPage), storage.PageSize))
}

func (l *lister) scanned(ctx context.Context, keys int, whole, partial []*folder) error {
	l.spend(keys)
	whole = slices.DeleteFunc(whole, func(f *folder) bool { return !f.shown || !l.claim(f.dir) })
	unfinished := make([]string, len(partial))
	for i, f := range partial {
		unfinished[i] = f.dir
	}
	l.start(unfinished, ahead)
	return l.deliver(ctx, whole, func() {})
}

func (l *lister) skipped(_ context.Context, dirs []string) error {
	l.start(dirs, ahead)
	return nil
}

// descend starts to list ahead in subtrees that are siblings.
func (l *lister) descend(dirs []string) {
	switch {
	case len(dirs) == 0 || l.budget.Load() <= 0:
	case len(dirs) <= fewDirs:
		l.start(dirs, lone)
	default:
		l.tasks.Go(func() error { return l.scan(l.ctx, dirs, l) })
	}
}

// deliver sends whole folders, and starts on their subdirectories. For scanned folders it makes no listing request, because
// the scan has seen everything below them. It calls warmed before it uses the index.
func (l *lister) deliver(ctx context.Context, folders []*folder, warmed func()) error {
	for _, f := range folders {
		subs := slices.Concat(f.subs, l.overlay.dirs[f.dir])
		slices.Sort(subs)
		shown, err := l.shownAmong(ctx, slices.Compact(subs))
		if err != nil {
			return err
		}
		f.subs = shown
		l.descend(slices.DeleteFunc(slices.Clone(shown), l.isClaimed))
	}
	warmed()
	listings, err := l.describer.listings(ctx, folders)
	if err != nil {
		return err
	}
	restored, err := l.asOf.correctListings(ctx, listings)
	if err != nil {
		return err
	}
	l.start(restored, ahead)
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
