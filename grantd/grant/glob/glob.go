// Package glob matches slash-separated paths against many patterns at once, and decides whether sets of patterns
// overlap or contain each other.
//
// Within a segment, * matches any text, ? one character, [a-z] and [!a-z] one character in or not in a list, {a,b}
// either choice, and \ makes the next character literal. The segment ** matches any number of segments, or none.
// A pattern that matches a directory covers everything below it.
package glob

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// MaxGroups is the most groups that a Set holds.
const MaxGroups = 12

// cacheLimit bounds, in bytes, the states that a Set remembers. At the limit it forgets them all and goes on.
const cacheLimit = 4 << 20

// Group is a list of patterns that serve one purpose.
type Group struct {
	Patterns []string
	// AnyForm makes a path match if it does as it is, composed (NFC) or decomposed (NFD).
	AnyForm bool
	// Parents makes the group match, in place of its patterns, exactly the directories that they name on their
	// way: a and a/**/b for the pattern a/**/b/c.
	Parents bool
}

// Match records, for each group of a Set, the pattern that matched a path.
type Match [MaxGroups]uint16

// Has reports whether a pattern of the group matched.
func (m Match) Has(group int) bool { return m[group] != 0 }

// Set is groups of patterns compiled to one automaton, whose deterministic states are built as paths need them.
// Matching costs a table look-up for each character, and at worst one pass over the patterns. It is safe for
// concurrent use.
type Set struct {
	groups  []Group
	anyForm bool
	nfa     nfa
	// bounds holds the first character of each class: a run of characters that no pattern tells apart.
	bounds []rune
	ascii  [utf8.RuneSelf]uint8
	start  atomic.Pointer[state]

	mu      sync.Mutex
	stepper *stepper
	states  map[string]*state
	cached  int
	key     []byte
}

// state is a state of the deterministic automaton.
type state struct {
	next []atomic.Pointer[state] // by class
	position
	answer atomic.Pointer[answer]
}

// Compile returns the Set of the groups, which are then known by their index.
func Compile(groups ...Group) (*Set, error) {
	if len(groups) > MaxGroups {
		return nil, fmt.Errorf("%d groups of patterns are more than the limit of %d", len(groups), MaxGroups)
	}
	s := &Set{groups: slices.Clone(groups)}
	for g, group := range groups {
		if len(group.Patterns) > math.MaxUint16 {
			return nil, fmt.Errorf("%d patterns are more than the limit of %d", len(group.Patterns), math.MaxUint16)
		}
		s.groups[g].Patterns = slices.Clone(group.Patterns)
		for i, pattern := range group.Patterns {
			segments, err := parse(pattern)
			if err != nil {
				return nil, err
			}
			s.nfa.add(segments, uint8(g), uint16(i+1), group.Parents)
			if !group.AnyForm {
				continue
			}
			s.anyForm = true
			// A pattern that mixes forms would match no form of a path.
			if composed := norm.NFC.String(pattern); composed != pattern {
				if segments, err := parse(composed); err == nil {
					s.nfa.add(segments, uint8(g), uint16(i+1), group.Parents)
				}
			}
		}
	}
	s.classify()
	s.stepper = s.nfa.stepper()
	s.resetCache()
	return s, nil
}

func (s *Set) classify() {
	// Find must tell NUL, the dot and the surrogates from their neighbours, whatever the patterns do.
	bounds := map[rune]bool{0: true, 1: true, '.': true, '/': true, '0': true, 0xD800: true, 0xE000: true}
	for _, n := range s.nfa.nodes {
		for _, c := range n.chars {
			bounds[c.lo], bounds[c.hi+1] = true, true
		}
	}
	for r := range bounds {
		s.bounds = append(s.bounds, r)
	}
	slices.Sort(s.bounds)
	for r := range s.ascii {
		s.ascii[r] = uint8(s.class(rune(r)))
	}
}

func (s *Set) class(r rune) int {
	i, _ := slices.BinarySearch(s.bounds, r+1)
	return i - 1
}

// Match returns the patterns that match path, which must be clean and relative. Of several in one group, it takes the
// one that matches the shortest prefix of the path, and then the first. For an ASCII path it allocates only new states.
func (s *Set) Match(path string) Match {
	at, ascii := s.walk(s.start.Load(), path)
	m := at.match
	if ascii || !s.anyForm {
		return m
	}
	for _, form := range []norm.Form{norm.NFC, norm.NFD} {
		at, _ = s.walk(s.start.Load(), form.String(path))
		for g, group := range s.groups {
			if group.AnyForm && m[g] == 0 {
				m[g] = at.match[g]
			}
		}
	}
	return m
}

// Pattern returns the group's pattern in m, or "" if none matched.
func (s *Set) Pattern(m Match, group int) string {
	if !m.Has(group) {
		return ""
	}
	return s.groups[group].Patterns[m[group]-1]
}

func (s *Set) walk(at *state, text string) (end *state, ascii bool) {
	ascii = true
	for _, r := range text {
		var class int
		if uint32(r) < utf8.RuneSelf {
			class = int(s.ascii[r])
		} else {
			class, ascii = s.class(r), false
		}
		next := at.next[class].Load()
		if next == nil {
			next = s.extend(at, class)
		}
		at = next
	}
	return at, ascii
}

// extend works out where a class of characters leads from a state.
func (s *Set) extend(from *state, class int) *state {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cached > cacheLimit {
		s.resetCache()
	}
	to := s.intern(s.stepper.step(&from.position, s.bounds[class]))
	from.next[class].Store(to)
	return to
}

// resetCache starts a new cache. Walks under way finish on the old states, which nothing in the new cache points to.
func (s *Set) resetCache() {
	s.states, s.cached = map[string]*state{}, 0
	s.start.Store(s.intern(s.stepper.start()))
}

func (s *Set) intern(p position) *state {
	s.key = p.appendKey(s.key[:0])
	known := s.states[string(s.key)]
	if known == nil {
		p.live = slices.Clone(p.live)
		known = &state{position: p, next: make([]atomic.Pointer[state], len(s.bounds))}
		s.states[string(s.key)] = known
		const overhead = 160
		s.cached += overhead + 2*len(s.key) + 8*len(known.next)
	}
	return known
}
