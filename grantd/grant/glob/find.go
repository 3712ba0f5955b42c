package glob

import (
	"cmp"
	"container/heap"
	"errors"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrTooComplex is returned by a search that ran out of Budget.
var ErrTooComplex = errors.New("the patterns are too complex to compare")

// Budget is the work that searches may still do, in steps of a few nanoseconds. Their memory grows no faster than
// two bytes a step.
type Budget int

// Query asks for a path that every group in In matches, and no group in Out.
// Paths are taken as they are: a search does not try their other Unicode forms, and ignores limits on their length.
type Query struct{ In, Out []int }

// Holds reports whether a path with the match m answers the query.
func (q *Query) Holds(m Match) bool {
	return !slices.ContainsFunc(q.Out, m.Has) && !slices.ContainsFunc(q.In, func(g int) bool { return !m.Has(g) })
}

// Find returns a short clean path that answers q, or "" if there is none.
func (s *Set) Find(q *Query, budget *Budget) (string, error) {
	*budget -= Budget(compileCost * len(s.nfa.nodes))
	return s.search(s.start.Load(), q, budget)
}

// answer is what Possible found for a query, from one state.
type answer struct {
	query    *Query
	possible bool
}

// Possible reports whether a path below dir ("" for the root) answers q, and says yes if budget is too small to tell.
// It remembers its answers for as long as it is given the same *Query.
func (s *Set) Possible(dir string, q *Query, budget Budget) bool {
	at := s.start.Load()
	if dir != "" {
		at, _ = s.walk(at, dir)
		at, _ = s.walk(at, "/")
	}
	known := at.answer.Load()
	if known == nil || known.query != q {
		path, err := s.search(at, q, &budget)
		known = &answer{q, path != "" || err != nil}
		at.answer.Store(known)
	}
	return known.possible
}

// Costs in steps, beside those of the nodes visited.
const (
	compileCost = 20
	stepCost    = 10
	visitCost   = 100
)

// shape is what a path's last segment looks like so far. Only a named one may end.
type shape uint8

const (
	empty shape = iota
	oneDot
	twoDots
	named
)

func (s shape) after(r rune) (next shape, clean bool) {
	switch r {
	case '/':
		return empty, s == named
	case '.':
		return min(s+1, named), true
	}
	return named, true
}

// visit is a step of the search: the position and shape reached by adding char to the path of the visit from.
type visit struct {
	position
	shape shape
	char  rune
	from  *visit
	// length is that of the path, remaining the least that it must still grow, and order when it was reached.
	length, remaining, order int
}

// frontier is a heap of visits, the one that promises the shortest answer first.
type frontier []*visit

func (f frontier) Len() int      { return len(f) }
func (f frontier) Swap(i, j int) { f[i], f[j] = f[j], f[i] }

func (f frontier) Less(i, j int) bool {
	a, b := f[i], f[j]
	return cmp.Or(a.length+a.remaining-b.length-b.remaining, a.remaining-b.remaining, a.order-b.order) < 0
}

func (f *frontier) Push(v any) { *f = append(*f, v.(*visit)) }

func (f *frontier) Pop() any {
	last := (*f)[len(*f)-1]
	*f = (*f)[:len(*f)-1]
	return last
}

func (v *visit) path() string {
	var chars []rune
	for ; v.from != nil; v = v.from {
		chars = append(chars, v.char)
	}
	slices.Reverse(chars)
	return string(chars)
}

// search is A* over the positions that clean paths reach from a segment's start. Heading straight for a match
// matters: to prove that there is none takes every position, but most questions have an easy answer.
func (s *Set) search(from *state, q *Query, budget *Budget) (string, error) {
	stepper, alphabet := s.nfa.stepper(), s.alphabet()
	seen := map[string]bool{}
	var key []byte
	for queue := (frontier{{position: s.project(from.position, q)}}); len(queue) > 0; {
		v := heap.Pop(&queue).(*visit)
		for _, r := range alphabet {
			*budget -= Budget(stepCost + stepper.work)
			if *budget < 0 {
				return "", ErrTooComplex
			}
			stepper.work = 0
			shape, clean := v.shape.after(r)
			if !clean {
				continue
			}
			p := stepper.step(&v.position, r)
			remaining := s.remaining(&p, q)
			if remaining == never {
				continue
			}
			for g := range p.covered {
				p.covered[g] = min(p.covered[g], 1) // which pattern it was makes no difference here
			}
			key = append(p.appendKey(key[:0]), byte(shape))
			if seen[string(key)] {
				continue
			}
			seen[string(key)] = true
			*budget -= Budget(visitCost + 2*len(p.live))
			p.live = slices.Clone(p.live)
			next := &visit{p, shape, r, v, v.length + 1, remaining, len(seen)}
			if shape == named && q.Holds(p.match) {
				return next.path(), nil
			}
			heap.Push(&queue, next)
		}
	}
	return "", nil
}

// project drops from p the groups that q does not ask about, which would only multiply the positions.
func (s *Set) project(p position, q *Query) position {
	p.live = slices.DeleteFunc(slices.Clone(p.live), func(id int32) bool {
		g := int(s.nfa.nodes[id].group)
		return !slices.Contains(q.In, g) && !slices.Contains(q.Out, g)
	})
	return p
}

const never = math.MaxInt

// remaining returns the fewest characters that could lead from p to an answer, or never if it is plain that none do.
func (s *Set) remaining(p *position, q *Query) int {
	if slices.ContainsFunc(q.Out, p.covered.Has) {
		return never
	}
	most := 0
	for _, g := range q.In {
		if p.covered.Has(g) {
			continue
		}
		least := never
		for _, id := range p.live {
			if n := &s.nfa.nodes[id]; int(n.group) == g {
				least = min(least, int(n.distance))
			}
		}
		most = max(most, least)
	}
	return most
}

// alphabet returns one character of each class that a path can hold, the most readable first.
func (s *Set) alphabet() []rune {
	const liked = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_-./"
	rank := func(r rune) int {
		if i := strings.IndexRune(liked, r); i >= 0 {
			return i
		}
		if unicode.IsPrint(r) {
			return len(liked)
		}
		return len(liked) + 1
	}
	chars := slices.Clone(s.bounds)
	for r, class := range s.ascii {
		if rank(rune(r)) < rank(chars[class]) {
			chars[class] = rune(r)
		}
	}
	chars = slices.DeleteFunc(chars, func(r rune) bool { return r == 0 || !utf8.ValidRune(r) })
	slices.SortStableFunc(chars, func(a, b rune) int { return cmp.Compare(rank(a), rank(b)) })
	return chars
}
