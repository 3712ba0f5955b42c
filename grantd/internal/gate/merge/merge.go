// Package merge works out, in three ways, what a target becomes when others' changes are merged into it. It writes nothing,
// and checks no grant.
//
// As in git, "ours" is the target, "theirs" is what is being merged, and the base is what they began with.
package merge

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Target is what is merged into. Its methods are called concurrently.
type Target interface {
	// Current returns what is in slots.
	Current(ctx context.Context, slots []ledger.Slot) (fork.Records, error)
	// Added returns the paths of the files that it has gained since the bases.
	Added(ctx context.Context) ([]string, error)
	// Read returns a version's bytes. It fails with api.CodeStale if they are gone.
	Read(ctx context.Context, r *index.Record) ([]byte, error)
}

// Side is changes that are merged together.
type Side struct {
	Name    string
	Changes []fork.Change
	// Branches means that the side's commits arrive as branches, in each repository that the target has too.
	Branches bool
}

// Options say how conflicts are settled.
type Options struct {
	// Ours and Theirs name the files and directories where a conflict ends in that side's version. "" names all.
	Ours, Theirs []string
	// Markers settles the other conflicts, and still reports them: text gets markers, and any other file stays.
	Markers bool
}

// File is a file, link or directory. Its bytes are those of the version that Record names, unless it has Data.
type File struct {
	index.Record
	// Data is what the merge has made.
	Data []byte
}

// fileOf returns nil for nil.
func fileOf(r *index.Record) *File {
	if r == nil {
		return nil
	}
	return &File{Record: *r}
}

// Change is what the merge does to a slot of the target. Nil is nothing.
type Change struct {
	ledger.Slot
	Before *index.Record
	After  *File
}

// Merger merges sides into a target, one after another.
type Merger struct {
	target Target
	opts   Options
	bytes  *reader
	// was has what the target has in each slot that has been looked up.
	was fork.Records

	mu sync.Mutex
	// now has the slots that the merge has changed.
	now map[ledger.Slot]*File
	// Conflicts are in order of side and path. Those that Ours or Theirs settles are left out.
	Conflicts []api.Conflict
	Branches  []api.Branch
}

// New returns a merger that has merged nothing yet.
func New(target Target, opts Options) *Merger {
	return &Merger{target: target, opts: opts, bytes: newReader(target), was: fork.Records{}, now: map[ledger.Slot]*File{}}
}

// Changes returns what the merge comes to, in order of path.
func (m *Merger) Changes() []Change {
	var changes []Change
	for _, at := range slices.SortedFunc(maps.Keys(m.now), func(a, b ledger.Slot) int { return strings.Compare(a.Path, b.Path) }) {
		if m.was[at] != nil || m.now[at] != nil {
			changes = append(changes, Change{at, m.was[at], m.now[at]})
		}
	}
	return changes
}

// Obstructed reports that a file and a directory cannot both be at path. It returns whether the merge goes on without
// the change there.
func (m *Merger) Obstructed(path string) bool {
	if !covers(m.opts.Ours, path) {
		m.Conflicts = append(m.Conflicts, api.Conflict{Path: path, Reason: "one side has a file where the other has a directory"})
	}
	return covers(m.opts.Ours, path) || m.opts.Markers
}

// lookUp makes slots ready for ours.
func (m *Merger) lookUp(ctx context.Context, slots []ledger.Slot) error {
	slots = slices.DeleteFunc(slots, func(at ledger.Slot) bool {
		_, known := m.was[at]
		return known
	})
	found, err := m.target.Current(ctx, slots)
	for _, at := range slots {
		m.was[at] = found[at]
	}
	return err
}

// ours returns what is in a slot, as far as the merge has come.
func (m *Merger) ours(at ledger.Slot) *File {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f, changed := m.now[at]; changed {
		return f
	}
	return fileOf(m.was[at])
}

func (m *Merger) set(at ledger.Slot, f *File) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now[at] = f
}

// Merge adds a side.
func (m *Merger) Merge(ctx context.Context, side Side) (err error) {
	changes, known := side.Changes, len(m.Conflicts)
	if side.Branches {
		changes, err = m.mergeRepositories(ctx, side)
		if err != nil {
			return err
		}
	}
	var files, dirs []fork.Change
	slots := make([]ledger.Slot, len(changes))
	for i, c := range changes {
		slots[i] = c.Slot
		if c.Dir {
			dirs = append(dirs, c)
		} else {
			files = append(files, c)
		}
	}
	if err := m.lookUp(ctx, slots); err != nil {
		return err
	}
	triples, err := m.followRenames(ctx, side.Name, files)
	if err != nil {
		return err
	}
	err = objects.Parallel(ctx, triples, func(ctx context.Context, t triple) error { return m.mergeFile(ctx, side.Name, t) })
	m.mergeDirs(dirs)
	slices.SortFunc(m.Conflicts[known:], func(a, b api.Conflict) int { return strings.Compare(a.Path, b.Path) })
	return err
}

// mergeDirs never meets a conflict: removing a directory leaves alone whatever is still in it.
func (m *Merger) mergeDirs(changes []fork.Change) {
	filled := map[string]bool{}
	fill := func(path string, exists bool) {
		for dir := range paths.Ancestors(path) {
			filled[dir] = filled[dir] || exists
		}
	}
	for at, f := range m.now {
		fill(at.Path, f != nil)
	}
	for _, c := range changes {
		fill(c.Path, c.After != nil && c.After.Version != "")
	}
	for _, c := range changes {
		switch ours, theirs := m.ours(c.Slot), fileOf(c.After); {
		case theirs == nil:
			m.set(c.Slot, nil)
		case ours != nil && ours.Mode != 0:
			theirs.Attr = mergeAttrs(fileOf(c.Before), ours, theirs)
			if !theirs.SameButTimes(ours.Attr) || filled[c.Path] || theirs.Version != "" && ours.Version == "" {
				m.set(c.Slot, theirs)
			}
		case ours != nil || filled[c.Path] || theirs.Version != "":
			m.set(c.Slot, theirs)
		}
	}
}

// settle returns the version that ends a conflict, and reports the conflict unless the caller has settled it. marked is the
// version for Options.Markers.
func (m *Merger) settle(c api.Conflict, ours, theirs, marked *File) *File {
	// Of two names, the longer decides.
	for name := c.Path; ; name = paths.Parent(name) {
		switch {
		case slices.Contains(m.opts.Ours, name):
			return ours
		case slices.Contains(m.opts.Theirs, name):
			return theirs
		case name != "":
			continue
		}
		m.mu.Lock()
		m.Conflicts = append(m.Conflicts, c)
		m.mu.Unlock()
		if m.opts.Markers {
			return marked
		}
		return ours
	}
}

// covers reports whether path is at or below one of names.
func covers(names []string, path string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(path+"/", paths.Prefix(name)) })
}
