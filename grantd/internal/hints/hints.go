// Package hints tells a run which files it is likely to open next, from the logs of its user's earlier runs in the
// workspace. It stores nothing, so a run's reads are forgotten with its log.
//
// A hint is only a path that the asking grant reads. It has no version, which would open history to the run, and nothing
// about it depends on files that the grant hides.
package hints

import (
	"context"
	"iter"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// comparedRuns is how many earlier runs a call looks at. One with fewer than minEvents has too little to teach.
	comparedRuns, minEvents = 8, 8
	// A trace comes from the first maxEvents of a log, and has at most maxTraceBytes of paths.
	maxEvents, maxTraceBytes = 10_000, 512 << 10
	cachedTraces             = 32
	// near is how far apart two files can be in a trace and still count as read together. Threads reorder reads, and a
	// node does not name empty or large files.
	near = 2 * api.MaxOpened
	// A run's very first file matches a trace that has it among its firstFiles.
	firstFiles = 4
)

// Ledger is what a Finder needs of grantd's database.
type Ledger interface {
	LatestRuns(ctx context.Context, w grant.Workspace, user string, minEvents, limit int) ([]string, error)
	NodeEvents(ctx context.Context, run string) iter.Seq2[receipt.Event, error]
}

// Finder is safe for concurrent use.
type Finder struct {
	ledger Ledger
	// traces has, by an ended run's id, the files that it opened, in order.
	traces *lru.Cache[string, []string]
}

// NewFinder returns a Finder.
func NewFinder(l Ledger) *Finder {
	return &Finder{l, objects.NewCache[string, []string](cachedTraces)}
}

// Find returns the trace that has the most of the opened files near the last of them, and of several such the latest.
func (f *Finder) Find(ctx context.Context, run *access.Run, req api.HintsRequest) (api.Hints, error) {
	var best api.Hints
	if err := access.CheckCount(len(req.Opened), api.MaxOpened, "paths"); err != nil {
		return best, err
	}
	if len(req.Opened) == 0 || run.View != nil { // a run that views another reads less than its grant says
		return best, nil
	}
	earlier, err := f.ledger.LatestRuns(ctx, run.Claims.Workspace, run.Claims.User, minEvents, comparedRuns)
	if err != nil {
		return best, err
	}
	bestScore := 0
	for _, id := range earlier {
		trace, err := f.readable(ctx, run, id)
		if err != nil {
			return api.Hints{}, err
		}
		if score := together(trace, req.Opened); score > bestScore {
			best.Paths, bestScore = trace, score
		}
		if bestScore == len(req.Opened) {
			break
		}
	}
	return best, nil
}

// together counts those of opened that trace has near the last of them, that one included. One file alone says too little,
// and counts only if both runs began with it.
func together(trace, opened []string) (count int) {
	at := slices.Index(trace, opened[len(opened)-1])
	if at < 0 {
		return 0
	}
	for _, path := range trace[max(0, at-near):min(len(trace), at+near)] {
		if slices.Contains(opened, path) {
			count++
		}
	}
	if count == 1 && (len(opened) > 1 || at >= firstFiles) {
		return 0
	}
	return count
}

// readable returns the part of an earlier run's trace that run may read.
func (f *Finder) readable(ctx context.Context, run *access.Run, earlier string) ([]string, error) {
	trace, ok := f.traces.Get(earlier)
	if !ok {
		var err error
		trace, err = f.load(ctx, earlier)
		if err != nil {
			return nil, err
		}
		f.traces.Add(earlier, trace)
	}
	hidden := func(path string) bool { return ctx.Err() != nil || run.CheckPath(path) != nil || !run.Reads(path) }
	return slices.DeleteFunc(slices.Clone(trace), hidden), ctx.Err()
}

// load leaves out what only a fork or a held change has, since other runs do not see its name.
func (f *Finder) load(ctx context.Context, run string) (trace []string, _ error) {
	seen, size := map[string]bool{}, 0
	for e, err := range f.ledger.NodeEvents(ctx, run) {
		if err != nil {
			return nil, err
		}
		if e.Seq > maxEvents || size+len(e.Path) > maxTraceBytes {
			break
		}
		if e.Kind == receipt.Read && e.Version != "" && !held.IsVersion(e.Version) && !seen[e.Path] {
			seen[e.Path] = true
			size += len(e.Path)
			trace = append(trace, e.Path)
		}
	}
	return trace, nil
}
