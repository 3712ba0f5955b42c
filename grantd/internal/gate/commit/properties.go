package commit

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// propertiesSuffix ends the version of held content that has properties to pass on, so that other held content needs no
// request to find that out.
const propertiesSuffix = "p"

// properties are the encryption, ACL, storage class and tags that a put's object gets.
type properties struct {
	own storage.Properties
	// carried means that they come from another object than the one that the put replaces.
	carried bool
}

// hasOwnEncryption reports whether the bytes must stay out of objects that have the default encryption.
func (p properties) hasOwnEncryption() bool { return p.own.Encryption != storage.Encryption{} }

// relation is what an object is to a put, which decides what the put inherits from it.
type relation int

const (
	// replaced is the object at the put's key. It passes on all its properties.
	replaced relation = iota
	// sameFile is the file under its earlier name, or the version that is brought back. Its properties override those.
	sameFile
	// tempFile is sameFile for a file that the run made. If it has no properties it overrides none, because that is how an
	// editor saves.
	tempFile
	// heldContent counts as sameFile if it has a note of properties, and otherwise as bytesOnly.
	heldContent
	// bytesOnly passes on only its encryption, if the put has none.
	bytesOnly
)

type relative struct {
	object   storage.Object
	relation relation
}

// inherit returns p with the properties of an inspected relative. None takes an encryption away.
func (p properties) inherit(o storage.Object, how relation) properties {
	encryption := p.own.Encryption
	switch {
	case how == replaced:
		p.own = o.Own
	case how == sameFile, how == tempFile && o.Own != storage.Properties{}, how == heldContent && objects.HasNote(o):
		p.carried = p.carried || p.own != o.Own
		p.own = o.Own
	}
	p.own.Encryption = cmp.Or(p.own.Encryption, encryption, o.Own.Encryption)
	return p
}

// inheritProperties returns the properties of each put. It asks only about objects that have not been inspected yet.
func (p planner) inheritProperties(ctx context.Context, steps []*step) (map[*step]properties, error) {
	puts, files := where(steps, (*step).needsContent), filesAmong(steps)
	relatives, byKey := make([][]relative, len(puts)), map[string]storage.Object{}
	for i, s := range puts {
		relatives[i] = where(p.relativesOf(s, files), func(r relative) bool { return r.object.Key != "" })
		for _, r := range relatives[i] {
			byKey[r.object.Key] = r.object
		}
	}
	for _, s := range where(steps, func(s *step) bool { return s.kept != nil }) {
		if o := p.History.WithPinnedProperties(p.ws, s.kept.Version); o.Inspected {
			byKey[s.key] = o
		}
	}
	refusals, err := p.inspectAll(ctx, byKey)
	if err != nil {
		return nil, err
	}
	inherited := map[*step]properties{}
	for i, s := range puts {
		var refusal error
		for _, r := range relatives[i] {
			refusal = cmp.Or(refusal, refusals[r.object.Key])
			inherited[s] = inherited[s].inherit(byKey[r.object.Key], r.relation)
		}
		if refusal == nil || s.refusal != "" {
			continue
		}
		if err := p.refuse(s.change, toDescribe, refusal); err != nil {
			return nil, err
		}
	}
	return inherited, nil
}

// inspectAll gives the objects in byKey their properties, and returns the store's refusals by key.
func (p planner) inspectAll(ctx context.Context, byKey map[string]storage.Object) (map[string]error, error) {
	var mu sync.Mutex
	refusals := map[string]error{}
	unknown := slices.DeleteFunc(slices.Collect(maps.Values(byKey)), func(o storage.Object) bool { return o.Inspected })
	return refusals, objects.Parallel(ctx, unknown, func(ctx context.Context, o storage.Object) error {
		inspected, err := p.transfer.Inspect(ctx, o)
		err = objects.Ignore(err, storage.ErrNotFound) // the write will find that out
		if err != nil && !p.transfer.Refuses(o.Key, err) {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		byKey[o.Key] = inspected
		refusals[o.Key] = err
		return nil
	})
}

// relativesOf returns the objects from which a put inherits, in the order in which it does. Some may have no key.
func (p planner) relativesOf(s *step, files map[string]*step) []relative {
	switch {
	case history.HasNoProperties(p.ws, s.Restores.Key):
		return nil
	case s.Restores.Key != "":
		return []relative{{s.Restores, sameFile}}
	}
	stored := map[string]storage.Object{}
	for _, span := range s.content {
		if span.From != nil {
			stored[span.From.Key] = *span.From
		}
	}
	sources := s.sources()
	if held.IsVersion(s.Base) {
		sources = append(sources, api.Source{Path: s.Path, Version: s.Base})
	}
	relatives := []relative{{s.found, replaced}}
	for _, src := range sources {
		owner, copyKey := files[src.Path], history.CopyKey(p.ws, p.Holder, src)
		how := bytesOnly
		switch {
		case owner == nil:
			relatives = append(relatives, relative{stored[p.ws.Key(src.Path)], bytesOnly})
		case owner != s: // the cut takes the bytes away from that path, so this is a rename
			how = sameFile
			if owner.wrote {
				how = tempFile
			}
			if held.IsVersion(src.Version) || owner.found.ETag == src.Version {
				relatives = append(relatives, relative{owner.found, how})
			}
		}
		if !held.IsVersion(src.Version) {
			relatives = append(relatives, relative{stored[copyKey], how})
		} else if strings.HasSuffix(src.Version, propertiesSuffix) {
			for key := range stored { // another run under the same grant may hold it
				if path.Base(key) == path.Base(copyKey) {
					copyKey = key
				}
			}
			relatives = append(relatives, relative{storage.Object{Key: copyKey}, heldContent})
		}
	}
	return relatives
}
