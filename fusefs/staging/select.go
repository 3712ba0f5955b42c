package staging

import (
	"maps"
	"path"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
)

// Kind says what a cut does about files that are open for writing.
type Kind int

// The kinds of cut.
const (
	// Whole takes everything as it stands. It serves sync and a normal exit.
	Whole Kind = iota
	// Timed leaves such a file for a later cut, and deletions with it, unless it was fsynced since its last write.
	Timed
	// Stopped holds such a file, and deletions with it, because its writer was cut short.
	Stopped
)

const (
	holdOpen   = "it was still open for writing when the run stopped"
	holdBeside = "a file was still open for writing when the run stopped, and may have been meant to replace what this removes"
)

// cutRecord names the paths that a cut takes. Their state at that point of the journal is its content.
type cutRecord struct {
	ID    string
	Paths []string
	Holds map[string]string
}

func (a *Area) choose(kind Kind) cutRecord {
	unready := a.unready(kind)
	if kind == Stopped {
		return cutRecord{ID: api.NewID(), Paths: slices.Sorted(maps.Keys(a.changed)), Holds: unready}
	}
	take := maps.Clone(a.changed)
	for p := range unready {
		delete(take, p)
		// Whether a directory needs a marker depends on what becomes of all below it.
		for dir := path.Dir(p); dir != "."; dir = path.Dir(dir) {
			delete(take, dir)
		}
	}
	return cutRecord{ID: api.NewID(), Paths: slices.Sorted(maps.Keys(take))}
}

// unready returns the paths that must not be published by a cut of this kind, and why.
func (a *Area) unready(kind Kind) map[string]string {
	unready := map[string]string{}
	for p, s := range a.changed {
		if in := s.inode; kind != Whole && in != nil && in.Unclosed && (kind == Stopped || !in.Synced) {
			unready[p] = holdOpen
		}
	}
	if len(unready) == 0 {
		return nil
	}
	for p, s := range a.changed {
		if unready[p] == "" && (s.removesFile() || s.removesDir() || a.belowRemovedFile(p)) {
			unready[p] = holdBeside
		}
	}
	return unready
}

// belowRemovedFile reports whether p lies in a directory that takes the place of a stored file.
func (a *Area) belowRemovedFile(p string) bool {
	for dir := path.Dir(p); dir != "."; dir = path.Dir(dir) {
		if s := a.changed[dir]; s != nil && s.removesFile() {
			return true
		}
	}
	return false
}

func (s *slot) isDir() bool { return s.inode != nil && s.inode.Type() == api.TypeDir }

func (s *slot) isFile() bool { return s.inode != nil && storable(s.inode) && !s.isDir() }

func (s *slot) removesFile() bool { return s.Dirty && !s.isFile() && (s.Base != "" || s.HeldPut) }

func (s *slot) removesDir() bool { return s.Dirty && !s.isDir() && s.WasDir }

// NewlyStaged returns the paths that wait for a cut and that it has not returned since the last one.
func (a *Area) NewlyStaged() []string {
	a.mu.Lock()
	defer a.unlock()
	var paths []string
	for p, s := range a.changed {
		if !s.reported && (s.isFile() || s.removesFile()) {
			paths, s.reported = append(paths, p), true
		}
	}
	return paths
}

// Unpinned returns the stored versions that the run still needs although it has changed, moved or deleted their paths.
// Those that the pending cut uses up are left out. Call pinned once they are.
func (a *Area) Unpinned() (sources []api.Source, pinned func()) {
	a.mu.Lock()
	defer a.unlock()
	wanted := map[*Inode]api.Source{}
	for in, pinned := range a.resting {
		if !pinned && in.restsOnOrigin() {
			wanted[in] = api.Source{Path: in.origin.Path, Version: in.origin.Version}
		}
	}
	if a.pending != nil && len(wanted) > 0 {
		for _, part := range a.pending.parts {
			delete(wanted, part.inode)
		}
	}
	return slices.Collect(maps.Values(wanted)), func() {
		a.mu.Lock()
		defer a.unlock()
		for in, source := range wanted {
			if _, ok := a.resting[in]; ok && source.Path == in.origin.Path && source.Version == in.origin.Version {
				a.resting[in] = true
			}
		}
	}
}
