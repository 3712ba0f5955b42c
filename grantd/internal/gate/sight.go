package gate

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// eye is one run's grant, with what that run sees only because it wrote it.
type eye struct {
	*Run
	ownFiles map[string][]string // the versions of each path; nil until open
	ownDirs  map[string]bool
	// changedPaths is nil until a check needs it.
	changedPaths map[string]bool
}

// eyesOf returns the run's own eye, and then that of the run that it views.
func eyesOf(run *Run) []*eye {
	if run.View == nil {
		return []*eye{{Run: run}}
	}
	return []*eye{{Run: run}, {Run: run.View}}
}

// open loads the run's own writes, once.
func (e *eye) open(ctx context.Context, ledger Ledger) error {
	if e.ownFiles != nil {
		return nil
	}
	owned, err := ledger.Owned(ctx, e.ID)
	if err != nil {
		return err
	}
	e.ownFiles, e.ownDirs = make(map[string][]string, len(owned)), map[string]bool{}
	for _, src := range owned {
		if !e.Rules.Check(grant.Read, src.Path, true).Allowed {
			continue
		}
		e.ownFiles[src.Path] = append(e.ownFiles[src.Path], src.Version)
		dir := src.Path
		if src.Version != "" {
			dir = parentOf(dir)
		}
		for ; !e.ownDirs[dir]; dir = parentOf(dir) {
			e.ownDirs[dir] = true
		}
	}
	return nil
}

// owns reports whether the run supplied that version. A directory has the version "".
func (e *eye) owns(path, version string) bool { return slices.Contains(e.ownFiles[path], version) }

func (e *eye) visibility(dir string) grant.Visibility {
	if e.ownDirs[dir] {
		return grant.Visible
	}
	visibility := e.Rules.Dir(dir)
	if visibility == grant.Maybe && !e.Rules.AllowsBelow(dir) { // only the run's own writes could show it
		return grant.Hidden
	}
	return visibility
}

// sight is what one call may see of a workspace. It is safe for concurrent use.
type sight struct {
	ws   grant.Workspace
	eyes []*eye
	held overlay

	mu sync.Mutex
	// dirs remembers the answers of granted, each of which may have taken a search of the grant's automaton.
	dirs map[string]grant.Visibility
}

// anyName stands for a name that no pattern singles out.
const anyName = "\x01any name\x01"

// sightOf returns what run sees, further narrowed by filters.
func (g *Gate) sightOf(ctx context.Context, run *Run, filters ...*eye) (*sight, error) {
	s := &sight{ws: run.Claims.Workspace, eyes: eyesOf(run), dirs: map[string]grant.Visibility{}}
	for _, e := range s.eyes {
		if err := e.open(ctx, g.ledger); err != nil {
			return nil, err
		}
	}
	s.eyes = append(s.eyes, filters...)
	changes, err := g.overlaid(ctx, run)
	s.overlayWith(changes)
	if run.Replay {
		s.held.horizon = run.View.Started
	}
	return s, err
}

// overlayWith lays over the bucket those of changes that show nothing hidden.
func (s *sight) overlayWith(changes []api.HeldChange) {
	s.held = newOverlay(slices.DeleteFunc(changes, func(c api.HeldChange) bool {
		return c.Op == api.OpPut && !s.readable(c.Path, c.Version) || c.Op == api.OpMkdir && s.granted(c.Path) != grant.Visible
	}))
}

// readable reports whether every grant shows that version.
func (s *sight) readable(path, version string) bool {
	return !slices.ContainsFunc(s.eyes, func(e *eye) bool {
		return !e.Rules.Check(grant.Read, path, e.owns(path, version)).Allowed
	})
}

// mayRead reports whether some version of path could be readable.
func (s *sight) mayRead(path string) bool {
	return !slices.ContainsFunc(s.eyes, func(e *eye) bool {
		return !e.Rules.Check(grant.Read, path, len(e.ownFiles[path]) > 0).Allowed
	})
}

// granted returns the least visibility that any of the grants gives a directory.
func (s *sight) granted(dir string) grant.Visibility {
	s.mu.Lock()
	least, known := s.dirs[dir]
	s.mu.Unlock()
	if known {
		return least
	}
	least = grant.Visible
	for _, e := range s.eyes {
		least = min(least, e.visibility(dir))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dirs[dir] = least
	return least
}

// blank reports whether dir shows as empty whatever the bucket holds, as does an output area that the run has not
// written to.
func (s *sight) blank(dir string) bool {
	leads := func(root string) bool { return strings.HasPrefix(root, asPrefix(dir)) }
	return s.visibility(dir) == grant.Hidden || slices.ContainsFunc(s.eyes, func(e *eye) bool {
		return !e.ownDirs[dir] && !e.Rules.AllowsBelow(dir) && !slices.ContainsFunc(e.Rules.WriteRoots(), leads)
	})
}

// visibility is granted, as held changes leave it.
func (s *sight) visibility(dir string) grant.Visibility {
	switch {
	case s.held.hasDir(dir):
		return grant.Visible
	case s.held.removesDir(dir): // it stays only for the sake of what is still below it
		return min(grant.Maybe, s.granted(dir))
	}
	return s.granted(dir)
}

// wideOpen reports whether directories of any name below dir may be visible. Only then is it worth listing a whole
// subtree at once. The answer steers requests, never what is shown.
func (s *sight) wideOpen(dir string) bool { return s.granted(asPrefix(dir)+anyName) != grant.Hidden }

// prefix returns what the keys below dir start with.
func (s *sight) prefix(dir string) string { return s.ws.Key(asPrefix(dir)) }

func asPrefix(dir string) string {
	if dir == "" {
		return ""
	}
	return dir + "/"
}

// parentOf returns the directory that holds p. The root holds itself.
func parentOf(p string) string { return p[:max(0, strings.LastIndexByte(p, '/'))] }
