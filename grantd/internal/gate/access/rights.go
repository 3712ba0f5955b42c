package access

import (
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
)

// Rights is what one run may read: what its grant allows, and what it sees only because it wrote it.
type Rights struct {
	*Run
	// ownFiles has the versions that the run wrote at each path. It is nil until it is loaded.
	ownFiles map[string][]string
	ownDirs  map[string]bool
}

// rightsOf returns the run's own rights, and then those of the run that it views.
func rightsOf(run *Run) []*Rights {
	if run.View == nil {
		return []*Rights{{Run: run}}
	}
	return []*Rights{{Run: run}, {Run: run.View}}
}

// Rights returns the rights that must all allow a read by run: its own, and those of the run that it views.
func (c *Checker) Rights(ctx context.Context, run *Run) ([]*Rights, error) {
	all := rightsOf(run)
	for _, r := range all {
		if err := r.load(ctx, c.ledger); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// load reads the run's own writes from the ledger, once.
func (r *Rights) load(ctx context.Context, l Ledger) error {
	if r.ownFiles != nil {
		return nil
	}
	owned, err := l.Owned(ctx, r.ID)
	if err != nil {
		return err
	}
	r.ownFiles = make(map[string][]string, len(owned))
	r.ownDirs = map[string]bool{}
	for _, src := range owned {
		if !r.Rules.Check(grant.Read, src.Path, true).Allowed {
			continue
		}
		r.ownFiles[src.Path] = append(r.ownFiles[src.Path], src.Version)
		dir := src.Path
		if src.Version != "" {
			dir = paths.Parent(dir)
		}
		for ; !r.ownDirs[dir]; dir = paths.Parent(dir) {
			r.ownDirs[dir] = true
		}
	}
	return nil
}

// owns reports whether the run wrote that version. A directory has the version "".
func (r *Rights) owns(path, version string) bool { return slices.Contains(r.ownFiles[path], version) }

// WroteIn reports whether the run made dir, or wrote something below it that only it may see.
func (r *Rights) WroteIn(dir string) bool { return r.ownDirs[dir] }

// ReadsVersion reports whether the run may read that version of path.
func (r *Rights) ReadsVersion(path, version string) bool {
	return r.Rules.Check(grant.Read, path, r.owns(path, version)).Allowed
}

// ReadsSomeVersion reports whether the run may read any version of path.
func (r *Rights) ReadsSomeVersion(path string) bool {
	return r.Rules.Check(grant.Read, path, len(r.ownFiles[path]) > 0).Allowed
}

// Visibility returns whether the run sees a directory.
func (r *Rights) Visibility(dir string) grant.Visibility {
	if r.ownDirs[dir] {
		return grant.Visible
	}
	visibility := r.Rules.Dir(dir)
	if visibility == grant.Maybe && !r.Rules.AllowsBelow(dir) { // only the run's own writes could show it
		return grant.Hidden
	}
	return visibility
}
