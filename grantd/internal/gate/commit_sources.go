package gate

import (
	"context"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// locate turns each open put's pieces into content. live has what is at the paths that the cut does not change.
func (c *commit) locate(ctx context.Context, live map[string]storage.Object) error {
	puts := c.stepsWhere(func(s *step) bool { return s.Op == api.OpPut && s.open() })
	var sources []api.Source
	for _, s := range puts {
		for _, src := range s.sources() {
			sources = append(sources, src)
			if owner := c.files[src.Path]; owner != nil && owner != s && owner.found.ETag == src.Version {
				owner.lent = true
			}
		}
	}
	places, err := c.g.place(ctx, c.ws, c.holder, sources, func(path string) storage.Object {
		if owner := c.files[path]; owner != nil {
			return owner.found
		}
		return live[c.ws.Key(path)]
	})
	if err != nil {
		return err
	}
	for _, s := range puts {
		if err := s.assemble(places); err != nil {
			return err
		}
		if s.lost && s.bound() {
			if err := c.conflict(s, reasonLost); err != nil {
				return err
			}
		}
	}
	return nil
}

// place returns the bytes of each of versions that still exists: the live one at its path, or else one that is kept.
func (g *Gate) place(ctx context.Context, ws grant.Workspace, holder string, versions []api.Source,
	live func(path string) storage.Object,
) (map[api.Source]span, error) {
	places := map[api.Source]span{}
	var elsewhere []api.Source
	for _, src := range versions {
		if o := live(src.Path); o.ETag == src.Version {
			places[src] = spanOf(o)
		} else {
			elsewhere = append(elsewhere, src)
		}
	}
	kept, err := g.findKept(ctx, ws, holder, elsewhere)
	for src, r := range kept {
		places[src] = r.bytes
	}
	return places, err
}

// assemble sets the step's content. What is gone becomes zeros, or at the end of the file nothing.
func (s *step) assemble(places map[api.Source]span) error {
	if s.Target != "" {
		s.content = content{{size: int64(len(s.Target)), text: s.Target}}
		return nil
	}
	remaining := 0
	for _, p := range s.Content {
		next := span{size: p.Size, inline: p.Inline()}
		whole, found := places[sourceOf(p)]
		gone := p.From != nil && !found
		if found {
			if p.From.Offset > whole.size-p.Size {
				return s.invalid(fmt.Errorf("it takes bytes from past the end of %q, which has %d", p.From.Path, whole.size))
			}
			next = whole.part(p.From.Offset, p.Size)
		}
		if p.Size == 0 {
			continue
		}
		s.content = s.content.with(next)
		if s.lost = s.lost || gone; !gone {
			remaining = len(s.content)
		}
	}
	if s.lost {
		s.content, s.SHA256 = s.content[:remaining], ""
	}
	return nil
}

// describeOrigins asks the index about the files that are copied whole, whose bytes grantd will not see.
func (c *commit) describeOrigins(ctx context.Context) error {
	var steps []*step
	var objects []storage.Object
	for _, s := range c.steps {
		if from := s.content.whole(); from != nil && from.ETag != "" {
			steps, objects = append(steps, s), append(objects, *from)
		}
	}
	records, err := c.describe(ctx, objects)
	for i, r := range records {
		if r.Version == objects[i].ETag {
			steps[i].origin = r
		}
	}
	return err
}

// readFromHistory points content away from versions that the cut itself replaces or deletes, so that two files can swap
// their names.
func (c *commit) readFromHistory() {
	owners := map[string]*step{}
	for _, s := range c.steps {
		if s.lent && s.kept != nil {
			owners[s.key] = s
		}
	}
	for _, s := range c.steps {
		for i, sp := range s.content {
			if sp.from != nil && owners[sp.from.Key] != nil && owners[sp.from.Key] != s {
				s.content[i] = owners[sp.from.Key].kept.part(sp.offset, sp.size)
			}
		}
	}
}
