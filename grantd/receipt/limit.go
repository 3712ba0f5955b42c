package receipt

import (
	"math"
	"strconv"
	"strings"
)

// Limit returns how many events of the kind one witness lists in a log. Further ones are Folded. Changes, and what
// costs money or moves authority, have no limit.
func (k Kind) Limit() int {
	switch k {
	case Read, Served, Staged, Skipped:
		return 250_000
	case Refused, Connected, Exposed, Requested, Secret, Fetched, Exec, Exited, Called:
		return 10_000
	default:
		return math.MaxInt
	}
}

// Bounded reports whether the kind has a Limit. The repeats of such events are counted.
func (k Kind) Bounded() bool { return k.Limit() < math.MaxInt }

// Folded returns the event that is logged in place of e past the limit of its kind. It has no subject, so all such events
// count as repeats of one.
func (e Event) Folded() Event {
	return Event{Kind: e.Kind, Action: e.Action, Reason: "past the log's limit, so only counted", Repeats: e.Repeats}
}

// Key is the same for two events if one only repeats the other.
func (e Event) Key() string {
	parts := []string{string(e.Kind), string(e.Action), e.Path, e.Target, e.Version, e.Reason}
	if e.Process != nil {
		parts = append(append(parts, e.Process.Image, strconv.Itoa(e.Process.Status)), e.Process.Command...)
	}
	return strings.Join(parts, "\x00")
}

// CanWitness reports whether w is in a position to see events of a kind. A node's events never prove that something
// reached the bucket or an upstream.
func (w Witness) CanWitness(k Kind) bool {
	switch k {
	case Read, Staged, Skipped, Connected, Exposed, Exec, Exited, Called, Stopped:
		return w == Node
	case Served, Published, Deleted, Captured, Held, Applied, Discarded, Resumed, Inherited, Replayed,
		Secret, Model, Fetched, Pushing, Pushed, Created, Delegated:
		return w == Grantd
	case Refused, Requested, Amended:
		return w == Node || w == Grantd
	}
	return false
}

// IsFolded reports whether the event only counts others, which therefore cannot be checked.
func (e Event) IsFolded() bool { return e.Subject() == "" && e.Kind.Bounded() }
