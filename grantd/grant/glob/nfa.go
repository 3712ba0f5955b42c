package glob

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// node is a state of the nondeterministic automaton. One that reads takes a character out of chars to go to next[0];
// any other leads to all of next at once.
type node struct {
	chars []span
	next  []int32
	// distance is the fewest characters that lead from here to a match.
	distance int32
	// pattern is the node's pattern, counted from 1 within group.
	pattern uint16
	group   uint8
	reads   bool
	// accepts: the path matches if it ends here. covers: it matches however it goes on.
	accepts, covers bool
}

// nfa has a number of nodes linear in the length of its patterns.
type nfa struct {
	nodes  []node
	starts []int32
}

// builder adds one pattern to an nfa, from its end to its start.
type builder struct {
	*nfa
	group   uint8
	pattern uint16
	// end is the node at which the whole pattern has matched; it leads through a slash to cover.
	end, cover int32
}

func (n *nfa) add(segments []segment, group uint8, pattern uint16, parents bool) {
	b := builder{nfa: n, group: group, pattern: pattern}
	b.cover = b.node(node{covers: !parents})
	b.end = b.read(slash, b.cover, !parents)
	at := b.sequence(segments[len(segments)-1].terms, b.end)
	for _, s := range slices.Backward(segments[:len(segments)-1]) {
		if s.text == anyDepth {
			loop := b.fork(at)
			skip := b.star(b.read(slash, loop, false))
			b.nodes[loop].next = []int32{at, skip}
			at = loop
		} else {
			at = b.sequence(s.terms, b.read(slash, at, parents))
		}
	}
	n.starts = append(n.starts, at)
}

func (b *builder) node(n node) int32 {
	n.group, n.pattern = b.group, b.pattern
	b.nodes = append(b.nodes, n)
	return int32(len(b.nodes) - 1)
}

func (b *builder) read(chars []span, next int32, accepts bool) int32 {
	n := node{reads: true, chars: chars, next: []int32{next}, accepts: accepts}
	if !accepts {
		n.distance = b.nodes[next].distance + 1
	}
	return b.node(n)
}

// fork returns a node that leads to all of next.
func (b *builder) fork(next ...int32) int32 {
	nearest := slices.MinFunc(next, func(x, y int32) int { return cmp.Compare(b.nodes[x].distance, b.nodes[y].distance) })
	return b.node(node{next: next, distance: b.nodes[nearest].distance})
}

func (b *builder) star(next int32) int32 {
	if next == b.end {
		// Covering now, not at the segment's end, keeps n patterns such as *secret* from needing 2ⁿ states.
		return b.cover
	}
	loop := b.fork(next)
	again := b.read(notSlash, loop, false)
	b.nodes[loop].next = []int32{next, again}
	return loop
}

func (b *builder) sequence(terms []term, next int32) int32 {
	for _, t := range slices.Backward(terms) {
		switch {
		case t.star:
			next = b.star(next)
		case t.choices != nil:
			starts := make([]int32, len(t.choices))
			for i, choice := range t.choices {
				starts[i] = b.sequence(choice, next)
			}
			next = b.fork(starts...)
		default:
			next = b.read(t.chars, next, false)
		}
	}
	return next
}

// position is where an nfa stands after some text.
type position struct {
	// live holds, in order, the reading nodes of the groups that are not yet covered.
	live []int32
	// covered holds the patterns that match however the text goes on, and match also those that do if it ends here.
	covered, match Match
}

// appendKey appends bytes that two positions share only if they are the same.
func (p *position) appendKey(key []byte) []byte {
	for _, pattern := range p.covered {
		key = binary.LittleEndian.AppendUint16(key, pattern)
	}
	for _, id := range p.live {
		key = binary.LittleEndian.AppendUint32(key, uint32(id))
	}
	return key
}

// stepper moves positions through an nfa. It is not safe for concurrent use.
type stepper struct {
	*nfa
	seen        []bool
	queue, live []int32
	// work counts the nodes visited.
	work int
}

func (n *nfa) stepper() *stepper { return &stepper{nfa: n, seen: make([]bool, len(n.nodes))} }

// start and step return a position whose live nodes are valid until the next call.
func (s *stepper) start() position {
	s.push(s.starts)
	return s.closure(Match{})
}

func (s *stepper) step(from *position, r rune) position {
	s.work += len(from.live)
	for _, id := range from.live {
		if n := &s.nodes[id]; contains(n.chars, r) {
			s.push(n.next)
		}
	}
	return s.closure(from.covered)
}

func (s *stepper) push(ids []int32) {
	for _, id := range ids {
		if !s.seen[id] {
			s.seen[id] = true
			s.queue = append(s.queue, id)
		}
	}
}

// closure follows the queued nodes as far as they lead without reading: the epsilon closure.
func (s *stepper) closure(covered Match) position {
	for i := 0; i < len(s.queue); i++ { //nolint:intrange // the queue grows
		n := &s.nodes[s.queue[i]]
		if n.covers {
			covered.record(n)
		} else if !n.reads {
			s.push(n.next)
		}
	}
	p := position{live: s.live[:0], covered: covered, match: covered}
	for _, id := range s.queue {
		s.seen[id] = false
		if n := &s.nodes[id]; n.reads && covered[n.group] == 0 {
			p.live = append(p.live, id)
			if n.accepts {
				p.match.record(n)
			}
		}
	}
	slices.Sort(p.live)
	s.work += len(s.queue)
	s.queue, s.live = s.queue[:0], p.live
	return p
}

func (m *Match) record(n *node) {
	if m[n.group] == 0 || n.pattern < m[n.group] {
		m[n.group] = n.pattern
	}
}

func contains(spans []span, r rune) bool {
	for _, s := range spans {
		if r <= s.hi {
			return r >= s.lo
		}
	}
	return false
}
