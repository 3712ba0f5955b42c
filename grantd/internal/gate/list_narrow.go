package gate

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// fewNames are asked for without a look at their directory, which would cost a round trip more if that is large.
const fewNames = 8

// narrowing is all that a grant could show of a directory: the entries at paths, and those that start with a prefix.
// No two of them overlap.
type narrowing struct{ paths, prefixes []string }

// quick reports whether asking for it all takes one round trip, as the first page of its directory would.
func (n *narrowing) quick() bool {
	return len(n.prefixes) == 0 && len(n.paths) <= fewNames || len(n.prefixes) == 1 && len(n.paths) == 0
}

// narrow returns nil unless the grant spells out at least the start of every name that it could show in dir.
func (e *eye) narrow(dir string) *narrowing {
	var n narrowing
	add := func(lead string, whole bool) (narrow bool) {
		rest, below := strings.CutPrefix(lead, asPrefix(dir))
		name, _, deeper := strings.Cut(rest, "/")
		switch {
		case strings.HasPrefix(asPrefix(dir), lead):
			return false
		case below && (whole || deeper):
			n.paths = append(n.paths, asPrefix(dir)+name)
		case below:
			n.prefixes = append(n.prefixes, lead)
		}
		return true
	}
	for _, pattern := range e.Claims.Allow {
		wild := strings.IndexAny(pattern+"*", `*?[{\`)
		if !add(pattern[:wild], wild == len(pattern)) {
			return nil
		}
	}
	for _, root := range e.Rules.WriteRoots() {
		if !add(root, true) {
			return nil
		}
	}
	covered := func(p string) bool {
		return slices.ContainsFunc(n.prefixes, func(prefix string) bool { return strings.HasPrefix(p, prefix) })
	}
	all := slices.Sorted(slices.Values(n.prefixes))
	n.prefixes = nil
	for _, prefix := range all {
		if !covered(prefix) {
			n.prefixes = append(n.prefixes, prefix)
		}
	}
	slices.Sort(n.paths)
	n.paths = slices.DeleteFunc(slices.Compact(n.paths), func(p string) bool {
		return covered(p) || e.Claims.Workspace.CheckPath(p) != nil
	})
	return &n
}

// level lists one directory, and calls each after every page. It asks only for what a narrow grant could show, if that is
// quick or the directory fills more than a page.
func (s *scout) level(ctx context.Context, dir string, each func(*folder, storage.Page) error) (*folder, error) {
	var n *narrowing
	for i := 0; n == nil && i < len(s.eyes); i++ {
		n = s.eyes[i].narrow(dir)
	}
	sorted, first := s.sorter(dir), true
	if n != nil && n.quick() && s.held.horizon.IsZero() { // or its marker matters
		return sorted.top, s.narrowLevel(ctx, sorted, n, each)
	}
	err := s.fetch(ctx, storage.Query{Prefix: s.prefix(dir), Delimited: true}, func(page storage.Page) error {
		if first && page.Next == nil {
			n = nil
		}
		if first = false; n != nil {
			// A marker is no entry, but it may be what shows the directory.
			if len(page.Objects) > 0 && page.Objects[0].Key == s.prefix(dir) {
				sorted.add(page.Objects[0])
			}
			return errEnough
		}
		sorted.addPage(page)
		return each(sorted.top, page)
	})
	if err != nil || n == nil {
		return sorted.top, err
	}
	return sorted.top, s.narrowLevel(ctx, sorted, n, each)
}

func (s *scout) narrowLevel(ctx context.Context, sorted *sorter, n *narrowing, each func(*folder, storage.Page) error) error {
	files, dirs, err := s.find(ctx, n.paths)
	if err != nil {
		return err
	}
	found := storage.Page{Objects: files}
	for _, dir := range dirs {
		found.Prefixes = append(found.Prefixes, s.prefix(dir))
	}
	var stop error
	take := func(page storage.Page) error {
		sorted.addPage(page)
		stop = each(sorted.top, page)
		return stop
	}
	err = take(found)
	for i := 0; err == nil && stop == nil && i < len(n.prefixes); i++ {
		err = s.fetch(ctx, storage.Query{Prefix: s.ws.Key(n.prefixes[i]), Delimited: true}, take)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
