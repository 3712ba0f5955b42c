package view

import (
	"context"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// fewNames are asked for without a look at their directory, which would cost a round trip more if that is large.
const fewNames = 8

// candidates is all that a narrow grant could show of a directory: the entries at paths, and those that start with a
// prefix. No two of them overlap.
type candidates struct{ paths, prefixes []string }

// quick reports whether asking for them all takes one round trip, as the first page of their directory would.
func (c *candidates) quick() bool {
	return len(c.prefixes) == 0 && len(c.paths) <= fewNames || len(c.prefixes) == 1 && len(c.paths) == 0
}

// literalPrefix returns what every path that a pattern matches starts with.
func literalPrefix(pattern string) string { return pattern[:strings.IndexAny(pattern+"*", `*?[{\`)] }

// candidatesIn returns nil unless the run's grant spells out at least the start of every name that it could show in dir.
func candidatesIn(run *access.Run, dir string) *candidates {
	var c candidates
	add := func(literal string, whole bool) (narrow bool) {
		rest, below := strings.CutPrefix(literal, paths.Prefix(dir))
		name, _, deeper := strings.Cut(rest, "/")
		switch {
		case strings.HasPrefix(paths.Prefix(dir), literal):
			return false
		case below && (whole || deeper):
			c.paths = append(c.paths, paths.Prefix(dir)+name)
		case below:
			c.prefixes = append(c.prefixes, literal)
		}
		return true
	}
	for _, pattern := range run.Claims.Allow {
		if literal := literalPrefix(pattern); !add(literal, literal == pattern) {
			return nil
		}
	}
	for _, root := range run.Rules.WriteRoots() {
		if !add(root, true) {
			return nil
		}
	}
	covered := func(p string) bool {
		return slices.ContainsFunc(c.prefixes, func(prefix string) bool { return strings.HasPrefix(p, prefix) })
	}
	all := slices.Sorted(slices.Values(c.prefixes))
	c.prefixes = nil
	for _, prefix := range all {
		if !covered(prefix) {
			c.prefixes = append(c.prefixes, prefix)
		}
	}
	slices.Sort(c.paths)
	c.paths = slices.DeleteFunc(slices.Compact(c.paths), func(p string) bool { return covered(p) || run.CheckPath(p) != nil })
	return &c
}

// readDir lists one directory, and calls each after every page. It asks only for what a narrow grant could show, if that is
// quick or the directory fills more than a page.
func (s *scanner) readDir(ctx context.Context, dir string, each func(*folder, storage.Page) error) (*folder, error) {
	var narrow *candidates
	for i := 0; narrow == nil && i < len(s.rights); i++ {
		narrow = candidatesIn(s.rights[i].Run, dir)
	}
	t := s.newTree(dir)
	if narrow != nil && narrow.quick() && !s.overlay.doubtsDir(dir) { // in doubt, the directory's marker matters
		return t.top, s.readCandidates(ctx, t, narrow, each)
	}
	err := s.pages(ctx, storage.Query{Prefix: s.prefix(dir), Delimited: true}, func(page storage.Page) error {
		if narrow != nil && page.Next != nil {
			// A marker is no entry, but it may be what shows the directory.
			if len(page.Objects) > 0 && page.Objects[0].Key == s.prefix(dir) {
				t.add(page.Objects[0])
			}
			return objects.ErrStop
		}
		narrow = nil
		t.addPage(page)
		return each(t.top, page)
	})
	if err != nil || narrow == nil {
		return t.top, err
	}
	return t.top, s.readCandidates(ctx, t, narrow, each)
}

func (s *scanner) readCandidates(ctx context.Context, t *tree, c *candidates, each func(*folder, storage.Page) error) error {
	files, dirs, err := s.find(ctx, c.paths)
	if err != nil {
		return err
	}
	found := storage.Page{Objects: files}
	for _, dir := range dirs {
		found.Prefixes = append(found.Prefixes, s.prefix(dir))
	}
	var stop error
	take := func(page storage.Page) error {
		t.addPage(page)
		stop = each(t.top, page)
		return stop
	}
	err = take(found)
	for i := 0; err == nil && stop == nil && i < len(c.prefixes); i++ {
		err = s.pages(ctx, storage.Query{Prefix: s.ws.Key(c.prefixes[i]), Delimited: true}, take)
	}
	return objects.Ignore(err, objects.ErrStop)
}
