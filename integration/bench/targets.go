package main

import (
	"fmt"
	"slices"
	"strings"
)

// A target is a goal for the first peer of a row, and for its sandbox.
type target struct {
	goal string
	// test returns the figure that decides, or "" if what it needs was not measured. table has the rows so far.
	test func(ours *outcome, c *comparison, table []*comparison) (figure string, met bool)
}

type verdict struct {
	peer, goal, figure string
	met                bool
}

func (c *comparison) judge(table []*comparison) {
	for _, name := range slices.Compact([]string{c.names()[0], "sandbox"}) {
		ours := c.of(name)
		if ours == nil {
			continue
		}
		for _, t := range c.targets {
			if figure, met := t.test(ours, c, table); figure != "" {
				c.verdicts = append(c.verdicts, verdict{name, t.goal, figure, met})
			}
		}
	}
}

// faster is a speed of at least factor times that of the fastest of the named peers.
func faster(factor float64, peers string) target {
	names := strings.Fields(peers)
	return target{fmt.Sprintf("at least %g× the speed of %s", factor, strings.Join(names, ", ")), func(ours *outcome, c *comparison, _ []*comparison) (string, bool) {
		var best *outcome
		for _, name := range names {
			if o := c.of(name); o != nil && (best == nil || o.seconds() < best.seconds()) {
				best = o
			}
		}
		if best == nil {
			return "", false
		}
		figure := best.timesAsLongAs(ours)
		if len(names) > 1 {
			figure += " (" + best.peer.name + ")"
		}
		return figure, best.seconds() >= factor*ours.seconds()
	}}
}

// within is a time of at most factor times the named peer's.
func within(factor float64, peer string) target {
	return target{fmt.Sprintf("at most %g× the time of %s", factor, peer), func(ours *outcome, c *comparison, _ []*comparison) (string, bool) {
		return atMost(factor, ours, c.of(peer))
	}}
}

// grows is a time of at most factor times that of the row before, which has the given name.
func grows(factor float64, before string) target {
	return target{fmt.Sprintf("at most %g× the time of the row before", factor), func(ours *outcome, _ *comparison, table []*comparison) (string, bool) {
		i := slices.IndexFunc(table, func(c *comparison) bool { return c.name == before })
		if i < 0 {
			return "", false
		}
		return atMost(factor, ours, table[i].of(ours.peer.name))
	}}
}

func atMost(factor float64, ours, other *outcome) (string, bool) {
	if other == nil {
		return "", false
	}
	ratio := ours.seconds() / other.seconds()
	return digits(ratio) + "×", ratio <= factor
}

func under[N number](bound N, goal string, figure func(*outcome) N) target {
	return target{goal, func(ours *outcome, _ *comparison, _ []*comparison) (string, bool) {
		got := figure(ours)
		return digits(got), got < bound
	}}
}

var (
	noRequest = under(1, "no request", (*outcome).requests)
	noFetch   = under(1, "no GET of a file", (*outcome).gets)
	oneFetch  = under(2, "one GET of a file", (*outcome).gets)
)

func requestsUnder(n int) target {
	return under(n, fmt.Sprintf("under %d requests", n), (*outcome).requests)
}

func movesUnder(mib float64) target {
	return under(mib, fmt.Sprintf("under %g MiB moved", mib), (*outcome).moved)
}

func millisecondsUnder(ms float64) target {
	return under(ms, fmt.Sprintf("under %g ms", ms), func(o *outcome) float64 { return 1000 * o.seconds() })
}

func memoryUnder(mib int64) target {
	return under(mib, fmt.Sprintf("the mount under %d MiB", mib), func(o *outcome) int64 { return o.memory(0) })
}

func grantdUnder(mib int64) target {
	return under(mib, fmt.Sprintf("grantd under %d MiB", mib), func(o *outcome) int64 { return o.memory(1) })
}
