package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// withProperties ends the version of held content that has properties to pass on. Any other needs no request to find out.
const withProperties = "p"

// relation is what an object is to a step, which decides what the step's object inherits from it.
type relation int

const (
	// replaced is the object at the step's key. It passes on all its properties.
	replaced relation = iota
	// same is the file under its earlier name, or the version that is brought back. Its properties override those.
	same
	// temporary is same for a file that the run made. If it has no properties it overrides none, because that is how an
	// editor saves.
	temporary
	// heldEarlier is held content, which counts as same if it has a note of properties, and otherwise as source.
	heldEarlier
	// source only supplies bytes. It passes on its encryption, if the step has none.
	source
)

type relative struct {
	object   storage.Object
	relation relation
}

// inheritProperties sets each put's own. It asks only about the objects that have not been inspected yet.
func (c *commit) inheritProperties(ctx context.Context) error {
	puts := c.stepsWhere(func(s *step) bool { return s.Op == api.OpPut && s.open() })
	relatives, objects := make([][]relative, len(puts)), map[string]storage.Object{}
	for i, s := range puts {
		relatives[i] = slices.DeleteFunc(c.relativesOf(s), func(r relative) bool { return r.object.Key == "" })
		for _, r := range relatives[i] {
			objects[r.object.Key] = r.object
		}
	}
	for _, s := range c.steps {
		if s.inspected != nil {
			objects[s.key] = *s.inspected
		}
	}
	refusals, err := c.inspectAll(ctx, objects)
	if err != nil {
		return err
	}
	for i, s := range puts {
		var refusal error
		for _, r := range relatives[i] {
			refusal = cmp.Or(refusal, refusals[r.object.Key])
			s.inherit(objects[r.object.Key], r.relation)
		}
		if refusal == nil || s.refusal != "" {
			continue
		}
		if err := c.refuse(s, toDescribe, refusal); err != nil {
			return err
		}
	}
	return nil
}

// inspectAll gives objects, which are by key, their properties. It returns the store's refusals by key too.
func (c *commit) inspectAll(ctx context.Context, objects map[string]storage.Object) (map[string]error, error) {
	var mu sync.Mutex
	refusals := map[string]error{}
	unknown := slices.DeleteFunc(slices.Collect(maps.Values(objects)), func(o storage.Object) bool { return o.Inspected })
	return refusals, inParallel(ctx, unknown, func(ctx context.Context, o storage.Object) error {
		inspected, err := c.transfer.inspect(ctx, c.ws, o)
		err = ignore(err, storage.ErrNotFound) // which the write will find
		if err != nil && !c.transfer.refuses(c.ws, o.Key, err) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		objects[o.Key], refusals[o.Key] = inspected, err
		return nil
	})
}

// relativesOf returns the objects from which a step inherits, in the order in which it does. Some may be empty.
func (c *commit) relativesOf(s *step) []relative {
	switch {
	case strings.HasPrefix(s.restores.Key, c.ws.Key(bundleDir)): // a version with properties is never bundled
		return nil
	case s.restores.Key != "":
		return []relative{{s.restores, same}}
	}
	stored := map[string]storage.Object{}
	for _, sp := range s.content {
		if sp.from != nil {
			stored[sp.from.Key] = *sp.from
		}
	}
	sources := s.sources()
	if isHeld(s.Base) {
		sources = append(sources, api.Source{Path: s.Path, Version: s.Base})
	}
	relatives := []relative{{s.found, replaced}}
	for _, src := range sources {
		owner, kept := c.files[src.Path], keptKey(c.ws, c.holder, src)
		how := source
		switch {
		case owner == nil:
			relatives = append(relatives, relative{stored[c.ws.Key(src.Path)], source})
		case owner != s: // the cut takes the bytes away from that path, so this is a rename
			how = same
			if owner.wrote {
				how = temporary
			}
			if isHeld(src.Version) || owner.found.ETag == src.Version {
				relatives = append(relatives, relative{owner.found, how})
			}
		}
		if !isHeld(src.Version) {
			relatives = append(relatives, relative{stored[kept], how})
		} else if strings.HasSuffix(src.Version, withProperties) {
			relatives = append(relatives, relative{storage.Object{Key: kept}, heldEarlier})
		}
	}
	return relatives
}

// inherit gives a step the properties of an inspected relative. None takes an encryption away.
func (s *step) inherit(o storage.Object, how relation) {
	encryption := s.own.Encryption
	switch {
	case how == replaced:
		s.own = o.Own
	case how == same, how == temporary && o.Own != storage.Properties{}, how == heldEarlier && o.Metadata[metaProperties] != "":
		s.moved = s.moved || s.own != o.Own
		s.own = o.Own
	}
	s.own.Encryption = cmp.Or(s.own.Encryption, encryption, o.Own.Encryption)
}

// hasOwnEncryption reports whether the step's bytes must stay out of objects that have the default encryption.
func (s *step) hasOwnEncryption() bool { return s.own.Encryption != storage.Encryption{} }

// heldVersion returns the version that the step's content gets if it is held.
func (s *step) heldVersion() string {
	if s.moved || s.hasOwnEncryption() {
		return heldVersion(s.id) + withProperties
	}
	return heldVersion(s.id)
}

// heldHeader returns the header of a step's held content. It notes only properties that came from another object: those of
// the one that it replaces are read when it is applied.
func (s *step) heldHeader() storage.Header {
	h := storage.Header{Metadata: index.Metadata(s.Attr), Own: storage.Properties{Encryption: s.own.Encryption}}
	if s.moved {
		return noting(h, s.own)
	}
	return h
}
