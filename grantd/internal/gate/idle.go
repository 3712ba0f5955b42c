package gate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A look for what deny patterns hide delays a sandbox's start, so it is short.
const (
	idlePages    = 6
	idlePatience = time.Second
)

// IdleDenies returns a note for each typed deny pattern that hides nothing of what undenied reads, as far as a short
// listing shows. It tells only of files that undenied reads. If the store does not answer, it returns no note.
func (g *Gate) IdleDenies(ctx context.Context, undenied *grant.Claims, typed []string) (notes []string) {
	rules, err := undenied.Rules()
	if err != nil {
		return nil
	}
	idle := map[string]*grant.Matcher{}
	var named []string
	for _, pattern := range typed {
		if idle[pattern], err = grant.NewMatcher("--deny", []string{pattern}); err != nil {
			return nil
		}
		clean, _ := grant.CleanPath(pattern) // it has just been checked
		named = append(named, clean)
	}
	ctx, cancel := context.WithTimeout(ctx, idlePatience)
	defer cancel()
	ws, listed, pages := undenied.Workspace, map[string]bool{}, 0
	for _, lead := range leadsToList(undenied.Allow, named) {
		whole := true
		err := g.store.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(lead)}, func(page storage.Page) error {
			for _, o := range page.Objects {
				if path := strings.TrimSuffix(strings.TrimPrefix(o.Key, ws.Key("")), "/"); path != "" && rules.Check(grant.Read, path, false).Allowed {
					listed[path] = true
					maps.DeleteFunc(idle, func(_ string, m *grant.Matcher) bool { return m.Match(path) })
				}
			}
			if pages++; len(idle) == 0 || page.Next != nil && pages >= idlePages {
				whole = false
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			return nil
		}
		if len(idle) == 0 || pages >= 2*idlePages || whole && lead == "" {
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

// leadsToList returns what the paths that patterns match start with: first for those that allow, then for those that
// deny, in case the first listings end before they get there.
func leadsToList(allow, deny []string) (leads []string) {
	for _, pattern := range slices.Concat(allow, deny) {
		if lead := pattern[:strings.IndexAny(pattern+"*", `*?[{\`)]; !slices.Contains(leads, lead) && (lead != "" || slices.Contains(allow, pattern)) {
			leads = append(leads, lead)
		}
	}
	return leads
}
