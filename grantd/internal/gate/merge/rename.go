package merge

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	// maxCandidates is how many new files are read to find one that was renamed and changed, and maxCandidateSize the largest.
	maxCandidates    = 1000
	maxCandidateSize = 1 << 20
)

// followRenames returns the triples that a side's changes to files come to. It looks for a rename only where one side
// has deleted a file that the other has not left alone, because elsewhere a deletion and a creation give the same result.
func (m *Merger) followRenames(ctx context.Context, side string, changes []fork.Change) ([]triple, error) {
	triples := make(map[string]*triple, len(changes))
	theirNew := newAdded(m.bytes)
	for _, c := range changes {
		t := &triple{path: c.Path, base: fileOf(c.Before), ours: m.ours(c.Slot), theirs: fileOf(c.After)}
		triples[c.Path] = t
		if t.base == nil {
			theirNew.add(c.Path, t.theirs)
		}
	}
	ourNew := sync.OnceValues(func() (*added, error) { return m.ourAdded(ctx) })
	for _, c := range changes {
		t := triples[c.Path]
		if t.base == nil || t.ours != nil && t.theirs != nil {
			continue
		}
		if same, _ := knownSame(t.base, t.ours); same && t.base.Mode == t.ours.Mode {
			continue
		}
		var theirPath, ourPath string
		var err error
		if t.theirs == nil {
			theirPath, err = theirNew.take(ctx, t.path, t.base)
		}
		if err == nil && t.ours == nil && (t.theirs != nil || theirPath != "") {
			var candidates *added
			if candidates, err = ourNew(); err == nil {
				ourPath, err = candidates.take(ctx, t.path, t.base)
			}
		}
		if err != nil {
			return nil, err
		}
		m.rename(side, triples, t, ourPath, theirPath)
	}
	var list []triple
	for _, t := range triples {
		list = append(list, *t)
	}
	return list, nil
}

// rename rearranges triples for a file that is at ourPath or theirPath now. Each is "" if that side has not renamed it.
func (m *Merger) rename(side string, triples map[string]*triple, t *triple, ourPath, theirPath string) {
	switch moved := triples[theirPath]; {
	case theirPath != "" && theirPath == ourPath:
		moved.base = t.base
	case theirPath != "" && ourPath != "":
		ours, conflict := m.ours(ledger.Slot{Path: ourPath}), api.Conflict{From: side, Path: t.path, Reason: "each side gave it another name"}
		switch m.settle(conflict, ours, moved.theirs, nil) {
		case ours:
			moved.theirs = nil
		case moved.theirs:
			m.set(ledger.Slot{Path: ourPath}, nil)
		}
	case theirPath != "" && t.ours != nil && moved.ours == nil:
		moved.base, moved.ours, moved.moved = t.base, t.ours, true
		t.base = t.ours
	case ourPath != "" && triples[ourPath] == nil:
		t.path, t.ours = ourPath, m.ours(ledger.Slot{Path: ourPath})
	}
}

// ourAdded returns the files that the target has gained, from earlier sides too.
func (m *Merger) ourAdded(ctx context.Context) (*added, error) {
	gained, err := m.target.Added(ctx)
	if err != nil {
		return nil, err
	}
	var slots []ledger.Slot
	for _, p := range gained {
		slots = append(slots, ledger.Slot{Path: p})
	}
	if err := m.lookUp(ctx, slices.Clone(slots)); err != nil {
		return nil, err
	}
	for at := range m.now {
		if !at.Dir && m.was[at] == nil {
			slots = append(slots, at)
		}
	}
	files := newAdded(m.bytes)
	for _, at := range slots {
		files.add(at.Path, m.ours(at))
	}
	return files, nil
}

// added is the files that one side has gained, of which each may be an older one under a new name.
type added struct {
	bytes    *reader
	files    map[string]*File
	bySHA256 map[string][]string
	// lines is by path, for the files that have been read.
	lines sync.Map
}

func newAdded(r *reader) *added {
	return &added{bytes: r, files: map[string]*File{}, bySHA256: map[string][]string{}}
}

func (a *added) add(path string, f *File) {
	if _, _, inGit := splitGitDir(path); f != nil && f.Size > 0 && !inGit {
		a.files[path] = f
		a.bySHA256[f.SHA256] = append(a.bySHA256[f.SHA256], path)
	}
}

// take returns the path of the file that has most in common with old, if that is half of it or more, and otherwise "". Each
// file is returned once. Of equals, one with the same name wins.
func (a *added) take(ctx context.Context, oldPath string, old *File) (best string, _ error) {
	candidates := slices.DeleteFunc(slices.Clone(a.bySHA256[old.SHA256]), func(p string) bool { return a.files[p] == nil })
	scores := map[string]float64{}
	if old.SHA256 != "" && len(candidates) > 0 {
		for _, p := range candidates {
			scores[p] = 1
		}
	} else if err := a.score(ctx, oldPath, old, scores); err != nil {
		return "", err
	}
	rank := func(p string) float64 {
		if path.Base(p) == path.Base(oldPath) {
			return scores[p] + 0.01
		}
		return scores[p]
	}
	for _, p := range slices.Sorted(maps.Keys(scores)) {
		if scores[p] >= 0.5 && (best == "" || rank(p) > rank(best)) {
			best = p
		}
	}
	delete(a.files, best)
	return best, nil
}

// score sets, for each file that could be old, the share of its bytes that is in lines which old has too.
func (a *added) score(ctx context.Context, oldPath string, old *File, scores map[string]float64) error {
	var all, namesakes []string
	for p, f := range a.files {
		if f.Type() == old.Type() && f.Size <= min(2*old.Size, maxCandidateSize) && 2*f.Size >= old.Size {
			all = append(all, p)
			if path.Base(p) == path.Base(oldPath) {
				namesakes = append(namesakes, p)
			}
		}
	}
	if len(all) > maxCandidates {
		all = namesakes
	}
	if len(all) == 0 || len(all) > maxCandidates {
		return nil
	}
	oldLines, err := a.countLines(ctx, old)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	return objects.Parallel(ctx, all, func(ctx context.Context, p string) error {
		count, _ := a.lines.LoadOrStore(p, sync.OnceValues(func() (lineBytes, error) { return a.countLines(ctx, a.files[p]) }))
		lines, err := count.(func() (lineBytes, error))()
		var common int
		for line, size := range lines {
			common += min(size, oldLines[line])
		}
		mu.Lock()
		defer mu.Unlock()
		scores[p] = float64(common) / float64(max(old.Size, a.files[p].Size))
		return err
	})
}

// lineBytes has, by the hash of a line, how many of a file's bytes are in such lines.
type lineBytes map[uint64]int

var lineSeed = maphash.MakeSeed()

// countLines returns none for a file that cannot be read.
func (a *added) countLines(ctx context.Context, f *File) (lineBytes, error) {
	data, err := a.bytes.read(ctx, f)
	if _, ok := errors.AsType[unreadable](err); ok {
		return nil, nil
	}
	lines := lineBytes{}
	for line := range bytes.Lines(data) {
		lines[maphash.Bytes(lineSeed, line)] += len(line)
	}
	return lines, err
}
