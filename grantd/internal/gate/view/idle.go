package view

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Looking for what deny patterns hide delays a sandbox's start, so it is kept short.
const (
	idlePages   = 6
	idleTimeout = time.Second
)

// IdleDenies returns a note for each typed deny pattern that hides nothing of what undenied reads, as far as a short listing
// shows. It tells only of files that undenied reads. If the store does not answer, it returns no note.
func (v *Viewer) IdleDenies(ctx context.Context, undenied *grant.Claims, typed []string) (notes []string) {
	rules, err := undenied.Rules()
	if err != nil {
		return nil
	}
	idle := map[string]*grant.Matcher{}
	var denies []string
	for _, pattern := range typed {
		idle[pattern], err = grant.NewMatcher("--deny", []string{pattern})
		if err != nil {
			return nil
		}
		clean, _ := grant.CleanPath(pattern) // it has just been checked
		denies = append(denies, clean)
	}
	ctx, cancel := context.WithTimeout(ctx, idleTimeout)
	defer cancel()
	ws, listed, pages := undenied.Workspace, map[string]bool{}, 0
	for _, prefix := range prefixesToList(undenied.Allow, denies) {
		err := v.Objects.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(prefix)}, func(page storage.Page) error {
			for _, o := range page.Objects {
				path := strings.TrimSuffix(strings.TrimPrefix(o.Key, ws.Key("")), "/")
				if path != "" && rules.Check(grant.Read, path, false).Allowed {
					listed[path] = true
					maps.DeleteFunc(idle, func(_ string, m *grant.Matcher) bool { return m.Match(path) })
				}
			}
			pages++
			if len(idle) == 0 || page.Next != nil && pages >= idlePages {
				return objects.ErrStop
			}
			return nil
		})
		if err != nil && !errors.Is(err, objects.ErrStop) {
			return nil
		}
		listedAll := err == nil && prefix == ""
		if len(idle) == 0 || pages >= 2*idlePages || listedAll {
			break
		}
	}
	for _, pattern := range typed {
		if idle[pattern] != nil {
			notes = append(notes, fmt.Sprintf("--deny %q hides nothing among the files that were listed (%d)", pattern, len(listed)))
			delete(idle, pattern)
		}
	}
	return notes
}

// prefixesToList returns what the paths that patterns match start with: first for those that allow, and then for those that
// deny, in case the first listings end before they get there.
func prefixesToList(allow, deny []string) (prefixes []string) {
	for _, pattern := range slices.Concat(allow, deny) {
		if prefix := literalPrefix(pattern); !slices.Contains(prefixes, prefix) && (prefix != "" || slices.Contains(allow, pattern)) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}
