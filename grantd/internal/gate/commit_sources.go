package gate

import (
	"context"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// locate turns each open put's pieces into content. live has what is at the paths that the cut does not change.
func (c *commit) locate(ctx context.Context, live map[string]storage.Object) error {
	puts := c.stepsWhere(func(s *step) bool { return s.Op == api.OpPut && s.open() })
	places := map[api.Source]*storage.Object{}
	elsewhere := map[string]api.Source{}
	var keys []string
	for _, s := range puts {
		for _, src := range s.sources() {
			o, owner := live[c.ws.Key(src.Path)], c.files[src.Path]
			if owner != nil {
				o = owner.found
			}
			if o.ETag != src.Version {
				key := keptKey(c.ws, c.holder, src)
				elsewhere[key], keys = src, append(keys, key)
				continue
			}
			if places[src] == nil {
				places[src] = &o
			}
			if owner != nil && owner != s {
				owner.lent = true
			}
		}
	}
	kept, err := c.g.survey(ctx, c.ws.Bucket, keys)
	if err != nil {
		return err
	}
	for key, o := range kept {
		places[elsewhere[key]] = &storage.Object{Key: key, Size: o.Size}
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

// assemble sets the step's content. What is gone becomes zeros, or at the end of the file nothing.
func (s *step) assemble(places map[api.Source]*storage.Object) error {
	if s.Target != "" {
		s.content = content{{size: int64(len(s.Target)), text: s.Target}}
		return nil
	}
	remaining := 0
	for _, p := range s.Content {
		next := span{size: p.Size, inline: p.Inline(), from: places[sourceOf(p)]}
		gone := p.From != nil && next.from == nil
		if next.from != nil {
			if next.offset = p.From.Offset; next.offset > next.from.Size-p.Size {
				return s.invalid(fmt.Errorf("it takes bytes from past the end of %q, which has %d", p.From.Path, next.from.Size))
			}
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
	if len(steps) == 0 {
		return nil
	}
	snapshot, err := c.g.index.Open(ctx, c.ws)
	if err != nil {
		return err
	}
	records, err := snapshot.Describe(ctx, objects)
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
				s.content[i].from = owners[sp.from.Key].kept
			}
		}
	}
}
