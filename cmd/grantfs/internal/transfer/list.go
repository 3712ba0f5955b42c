package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// ErrNotDir marks a file that was named where a directory is needed.
var ErrNotDir = errors.New("not a directory")

// Tree is what the grant shows below a directory.
type Tree struct {
	// Entries are sorted by path, so a directory comes before all that is in it.
	Entries []api.Entry
	Odd     []api.OddKey
}

// List returns what is in dir, and with deep all that is below it. It is empty if dir is hidden or absent.
func (s *Session) List(ctx context.Context, dir string, deep bool) (Tree, error) {
	req := api.ListRequest{Dirs: []string{dir}}
	if deep {
		req.Ahead = api.Everything
	}
	var tree Tree
	err := s.retry(ctx, func(ctx context.Context, moved func(int64)) error {
		tree = Tree{}
		return s.run.List(ctx, req, func(l api.Listing) error {
			moved(1)
			tree.Entries = append(tree.Entries, l.Entries...)
			tree.Odd = append(tree.Odd, l.Odd...)
			return nil
		})
	})
	slices.SortFunc(tree.Entries, func(a, b api.Entry) int { return strings.Compare(a.Path, b.Path) })
	slices.SortFunc(tree.Odd, func(a, b api.OddKey) int { return strings.Compare(a.Key, b.Key) })
	return tree, err
}

// ListDir is List for a name that someone typed: it fails if that is not a directory.
func (s *Session) ListDir(ctx context.Context, dir string, deep bool) (Tree, error) {
	tree, err := s.List(ctx, dir, deep)
	if err != nil || len(tree.Entries) > 0 {
		return tree, err
	}
	top, err := s.Stat(ctx, dir)
	if err == nil && !isDir(top) {
		return tree, fmt.Errorf("%s is %w", shown(dir), ErrNotDir)
	}
	return tree, err
}

// Stat returns the entry at path. It fails with api.CodeNotFound if that is absent or hidden.
func (s *Session) Stat(ctx context.Context, path string) (api.Entry, error) {
	if path == "" {
		return api.Entry{Attr: api.Attr{Mode: api.TypeDir}}, nil
	}
	found, err := s.stat(ctx, path)
	if err != nil {
		return api.Entry{}, err
	}
	if entry, ok := found[path]; ok {
		return entry, nil
	}
	missing := &api.Error{
		Code:    api.CodeNotFound,
		Message: fmt.Sprintf("%s is not found in %s", shown(path), s.claims.Workspace),
		Hint:    "`grantfs ws ls` lists what is there",
	}
	// This follows from the grant alone, and so tells nothing of whether the path exists.
	if d := s.rules.Check(grant.Read, path, false); !d.Allowed {
		missing.Hint = fmt.Sprintf("grant %s would hide it in any case: %s", s.claims.ShortID(), d.Rule)
		if _, hint := s.claims.Refusal(grant.Read, path, d); hint != "" {
			missing.Hint += "; " + hint
		}
	}
	return api.Entry{}, missing
}

func (s *Session) stat(ctx context.Context, paths ...string) (map[string]api.Entry, error) {
	entries, err := Call(ctx, s, func(ctx context.Context, run *api.RunClient) ([]api.Entry, error) {
		return run.Stat(ctx, paths...)
	})
	return byPath(entries), err
}

// statForWrite returns the entry at path, which is zero if there is none, having made sure that no file stands where
// one of its parents has to be.
func (s *Session) statForWrite(ctx context.Context, path string) (api.Entry, error) {
	if path == "" {
		return s.Stat(ctx, path)
	}
	var parents []string
	for dir := parent(path); dir != ""; dir = parent(dir) {
		parents = append(parents, dir)
	}
	found, err := s.stat(ctx, append(parents, path)...)
	for _, dir := range parents {
		if e, ok := found[dir]; ok && !isDir(e) {
			return api.Entry{}, invalid("cannot write %s: %s is not a directory", shown(path), shown(dir))
		}
	}
	return found[path], err
}

// Search streams the matches of req to each. It is tried again only until the first has arrived.
func (s *Session) Search(ctx context.Context, req api.SearchRequest, each func(api.Match) error) error {
	var partial error
	err := s.retry(ctx, func(ctx context.Context, moved func(int64)) error {
		begun := false
		err := s.run.Search(ctx, req, func(m api.Match) error {
			defer moved(1)
			begun = true
			return each(m)
		})
		if begun {
			partial, err = err, nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return partial
}

func byPath(entries []api.Entry) map[string]api.Entry {
	index := make(map[string]api.Entry, len(entries))
	for _, e := range entries {
		index[e.Path] = e
	}
	return index
}

func isDir(e api.Entry) bool { return e.Type() == api.TypeDir }

// parent returns the directory that holds path; the root is "".
func parent(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 0)] }

// shown is a path as an error names it. It is quoted if it could pass for a further line of the message.
func shown(path string) string {
	if strings.ContainsFunc(path, unicode.IsControl) {
		return strconv.Quote(path)
	}
	return cmp.Or(path, "/")
}

func invalid(format string, args ...any) *api.Error {
	return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf(format, args...)}
}
