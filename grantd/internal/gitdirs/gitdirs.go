// Package gitdirs finds the git directories that hold the history of denied files and lie outside their work trees.
package gitdirs

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grant/glob"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A search delays the start of a sandbox, so it is bounded. Past a bound it reports a doubt, and all history is hidden.
const (
	// maxPages bounds one listing, whose pages come one after another.
	maxPages = 4
	// maxTasks bounds the listings and the directories that are inspected, which run side by side.
	maxTasks = 512
	timeout  = 10 * time.Second
)

// A doubt completes "every repository's history is hidden, because …". It names no path, since the caller may not see it.
const (
	doubtTooMany   = "the denied paths have too many files to search for git work trees"
	doubtNoAnswer  = "the store did not let grantd search the denied paths for git work trees"
	doubtElsewhere = "denied files are in a git work tree whose repository grantd cannot identify"
)

// find returns the git directories to which the work trees of the claims' RootedDenies link. Those are the work trees
// above each denied path, and those inside it.
func find(ctx context.Context, store *storage.Store, claims *grant.Claims) grant.GitDirs {
	patterns := claims.RootedDenies()
	if len(patterns) == 0 {
		return grant.GitDirs{}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	s := &search{store: store, workspace: claims.Workspace, started: map[string]bool{}, found: map[string]bool{}}
	for _, pattern := range patterns {
		s.walk(ctx, "", strings.Split(pattern, "/"))
	}
	s.tasks.Wait()
	return grant.GitDirs{Paths: slices.Sorted(maps.Keys(s.found)), Doubt: s.doubt}
}

// search is one call of find. Its paths are relative to the workspace, whose root is "".
type search struct {
	store     *storage.Store
	workspace grant.Workspace
	tasks     sync.WaitGroup

	mu      sync.Mutex
	started map[string]bool
	found   map[string]bool
	doubt   string
}

// doubt is the error of a task that cannot tell which repository a work tree belongs to.
type doubt string

func (d doubt) Error() string { return string(d) }

// start runs a task in the background, unless one of that name has been started.
func (s *search) start(name string, task func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.started[name] {
		return
	}
	if len(s.started) >= maxTasks {
		s.doubt = doubtTooMany
		return
	}
	s.started[name] = true
	s.tasks.Go(func() {
		err := task()
		s.mu.Lock()
		defer s.mu.Unlock()
		if d, ok := errors.AsType[doubt](err); ok {
			s.doubt = string(d)
		} else if err != nil {
			s.doubt = doubtNoAnswer
		}
	})
}

// walk inspects dir, and each directory below it that the remaining segments of a pattern lead to or deny.
func (s *search) walk(ctx context.Context, dir string, segments []string) {
	if len(segments) == 0 || segments[0] == "**" {
		s.start("all of "+dir, func() error { return s.inspectAll(ctx, dir) })
		return
	}
	s.inspect(ctx, dir)
	// A pattern also denies the other Unicode forms of a name, and only a listing shows which of them exist.
	if name, ok := glob.Literal(segments[0]); ok && utf8.RuneCountInString(name) == len(name) {
		s.walk(ctx, path.Join(dir, name), segments[1:])
		return
	}
	s.start("matches in "+dir+"\x00"+strings.Join(segments, "/"), func() error { return s.walkMatches(ctx, dir, segments) })
}

// walkMatches walks each directory in dir that the first segment matches.
func (s *search) walkMatches(ctx context.Context, dir string, segments []string) error {
	set, err := glob.Compile(glob.Group{Patterns: segments[:1], AnyForm: true})
	if err != nil {
		return err
	}
	return s.list(ctx, storage.Query{Prefix: s.prefix(dir), Delimited: true}, func(page storage.Page) {
		for _, prefix := range page.Prefixes {
			child := s.pathOf(prefix)
			if usable(child) && set.Match(path.Base(child)).Has(0) {
				s.walk(ctx, child, segments[1:])
			}
		}
	})
}

// inspectAll inspects dir and the directories below it, where a listing shows a link.
func (s *search) inspectAll(ctx context.Context, dir string) error {
	return s.list(ctx, storage.Query{Prefix: s.prefix(dir)}, func(page storage.Page) {
		for _, o := range page.Objects {
			file := s.pathOf(o.Key)
			for _, link := range []string{dotGit, dotGit + "/" + alternatesFile} {
				if tree, ok := strings.CutSuffix("/"+file, "/"+link); ok && usable(file) {
					s.inspect(ctx, strings.TrimPrefix(tree, "/"))
				}
			}
		}
	})
}

func (s *search) list(ctx context.Context, q storage.Query, each func(storage.Page)) error {
	pages := 0
	return s.store.Pages(ctx, s.workspace.Bucket, q, func(page storage.Page) error {
		each(page)
		pages++
		if pages == maxPages && page.Next != nil {
			return doubt(doubtTooMany)
		}
		return nil
	})
}

// prefix returns what the keys in dir start with.
func (s *search) prefix(dir string) string { return s.workspace.Key(strings.TrimPrefix(dir+"/", "/")) }

func (s *search) pathOf(key string) string {
	return strings.TrimSuffix(strings.TrimPrefix(key, s.workspace.Key("")), "/")
}

// usable reports whether a grant could show the path.
func usable(p string) bool {
	return grant.CheckPath(p) == nil && !slices.Contains(strings.Split(p, "/"), grant.Reserved)
}
