package grant

import (
	"cmp"
	"fmt"
	"math"
)

// limit is a claim of which a grant may have no more than its parent or its ceiling.
type limit interface {
	// fromScope copies the scope's value, if it has one, to the claims; toScope copies the other way, if it has none.
	fromScope(c *Claims, s *Scope)
	toScope(c *Claims, s *Scope)
	// fill copies the value of base to s, if s has none.
	fill(s, base *Scope)
	// excess describes the flag and value of c, and the value of bound, if c has more.
	excess(c, bound *Claims) (has, most string, exceeds bool)
	lower(c, bound *Claims)
}

// limits is every claim but the lists and the expiry. A new one needs a field in Scope and in Claims, a row here, and
// a value in defaults and in unbounded: minting, delegation and ceilings follow.
var limits = []limit{
	field[Mode]{"--mode", func(c *Claims) *Mode { return &c.Mode }, func(s *Scope) *Mode { return &s.Mode },
		func(a, b Mode) bool { return a.rank() > b.rank() }},
	field[Size]{"--memory", func(c *Claims) *Size { return (*Size)(&c.Memory) }, func(s *Scope) *Size { return &s.Memory }, greater[Size]},
	field[float64]{"--cpus", func(c *Claims) *float64 { return &c.CPUs }, func(s *Scope) *float64 { return &s.CPUs }, greater[float64]},
	field[int64]{"--pids", func(c *Claims) *int64 { return &c.Pids }, func(s *Scope) *int64 { return &s.Pids }, greater[int64]},
	field[Size]{"--disk", func(c *Claims) *Size { return (*Size)(&c.Disk) }, func(s *Scope) *Size { return &s.Disk }, greater[Size]},
	field[bool]{"--may-ask", func(c *Claims) *bool { return &c.MayAsk }, func(s *Scope) *bool { return &s.MayAsk }, gains},
	field[Network]{"--network", func(c *Claims) *Network { return &c.Network }, func(s *Scope) *Network { return &s.Network },
		func(a, b Network) bool { return gains(a == OpenNetwork, b == OpenNetwork) }},
	field[Isolation]{"--isolation", func(c *Claims) *Isolation { return &c.Isolation }, func(s *Scope) *Isolation { return &s.Isolation },
		Isolation.weaker},
	field[Money]{"--budget", func(c *Claims) *Money { return &c.Budget }, func(s *Scope) *Money { return &s.Budget }, greater[Money]},
	field[int64]{"--rate", func(c *Claims) *int64 { return &c.Rate }, func(s *Scope) *int64 { return &s.Rate }, greater[int64]},
	onByDefault{field[bool]{flag: "--capture", claim: func(c *Claims) *bool { return &c.Capture }, above: gains},
		func(s *Scope) **bool { return &s.Capture }},
}

var (
	// defaults is what a root grant has where its scope says nothing.
	defaults = Claims{Mode: Direct, Outputs: "outputs", Memory: 4 << 30, CPUs: 2, Pids: 4096, Disk: 20 << 30, Capture: true,
		Budget: 5 * Dollar, Rate: 600}
	// unbounded is what a ceiling allows where it says nothing.
	unbounded = Claims{Mode: Direct, Memory: math.MaxInt64, CPUs: math.MaxFloat64, Pids: math.MaxInt64, Disk: math.MaxInt64, Capture: true,
		Budget: math.MaxInt64, Rate: math.MaxInt64}
)

func greater[T ~int64 | ~float64](a, b T) bool { return a > b }

func gains(a, b bool) bool { return a && !b }

// field is a limit whose zero value in a scope means "not given".
type field[T comparable] struct {
	flag  string
	claim func(*Claims) *T
	asked func(*Scope) *T
	above func(a, b T) bool
}

func (f field[T]) fromScope(c *Claims, s *Scope) {
	*f.claim(c) = cmp.Or(*f.asked(s), *f.claim(c))
}

func (f field[T]) toScope(c *Claims, s *Scope) { *f.asked(s) = cmp.Or(*f.asked(s), *f.claim(c)) }

func (f field[T]) fill(s, base *Scope) { *f.asked(s) = cmp.Or(*f.asked(s), *f.asked(base)) }

func (f field[T]) excess(c, bound *Claims) (has, most string, exceeds bool) {
	a, b := *f.claim(c), *f.claim(bound)
	return fmt.Sprintf("%s=%v", f.flag, a), fmt.Sprint(b), f.above(a, b)
}

func (f field[T]) lower(c, bound *Claims) {
	if f.above(*f.claim(c), *f.claim(bound)) {
		*f.claim(c) = *f.claim(bound)
	}
}

// onByDefault is a switch that a scope must be able to turn off, and so holds by pointer.
type onByDefault struct {
	field[bool]
	setting func(*Scope) **bool
}

func (f onByDefault) fromScope(c *Claims, s *Scope) {
	if asked := *f.setting(s); asked != nil {
		*f.claim(c) = *asked
	}
}

func (f onByDefault) toScope(c *Claims, s *Scope) {
	*f.setting(s) = cmp.Or(*f.setting(s), new(*f.claim(c)))
}

func (f onByDefault) fill(s, base *Scope) { *f.setting(s) = cmp.Or(*f.setting(s), *f.setting(base)) }
