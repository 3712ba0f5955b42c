package lock

import (
	"maps"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
)

// Set is the names that a caller needs. A name that maps to true is exclusive, and the others are shared.
type Set map[string]bool

// Name returns the name of a key's lock. It includes the bucket and the whole key, so nested workspaces exclude each other.
func Name(ws grant.Workspace, key string) string { return ws.Bucket + "/" + key }

// Add adds a name. An exclusive one stays exclusive.
func (s Set) Add(name string, exclusive bool) { s[name] = s[name] || exclusive }

// AddKey adds a key, and shares the directories above it so that they stay directories.
func (s Set) AddKey(ws grant.Workspace, key string, exclusive bool) {
	s.Add(Name(ws, key), exclusive)
	for dir := range paths.Ancestors(key) {
		s.Add(Name(ws, dir), false)
	}
}

// Union returns a new set, because callers that queued behind s may still read it.
func (s Set) Union(other Set) Set {
	both := maps.Clone(s)
	for name, exclusive := range other {
		both.Add(name, exclusive)
	}
	return both
}

// Has reports whether the set has name, shared or exclusive.
func (s Set) Has(name string) bool {
	_, ok := s[name]
	return ok
}

// Covers reports whether holding s gives all that holding other would.
func (s Set) Covers(other Set) bool {
	for name, exclusive := range other {
		if !s.Has(name) || exclusive && !s[name] {
			return false
		}
	}
	return true
}

func (s Set) conflicts(other Set) bool {
	if len(other) < len(s) {
		s, other = other, s
	}
	for name, exclusive := range s {
		if theirs, ok := other[name]; ok && (exclusive || theirs) {
			return true
		}
	}
	return false
}
