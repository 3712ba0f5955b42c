package main

import (
	"slices"
	"time"

	"github.com/grantfs/grantfs/integration/rig"
)

// A comparison holds every peer's results for one row.
type comparison struct {
	row
	// outcomes has grantfs's own interfaces first.
	outcomes []*outcome
	verdicts []verdict
}

// An outcome holds one peer's results for one row.
type outcome struct {
	peer peer
	// samples has the runs that ended with the right result. The figures are theirs alone.
	samples []sample
	// stopped counts the runs that passed limit.
	stopped int
	limit   time.Duration
	failed  bool
}

// compare measures one row. A peer fails unless it gets the result that a local disk gets.
func compare(w row, peers []peer) *comparison {
	c := &comparison{row: w}
	reference := &outcome{peer: disk}
	if w.root != "" { // the node lacks that image's programs
		reference.peer = container
	}
	for _, p := range peers {
		c.outcomes = append(c.outcomes, &outcome{peer: p, limit: w.limit()})
		if p.name == reference.peer.name {
			reference = c.outcomes[len(c.outcomes)-1]
		}
	}
	if w.want == "" {
		reference.add(w)
		if reference.failed {
			c.outcomes = []*outcome{reference}
			return c
		}
		w.want = reference.samples[0].result
	}
	for run := range *runs { // peers take turns, so that a slow minute hurts them alike
		for _, o := range c.outcomes {
			if o.tries() == run && !o.failed && (run == 0 || !c.tooSlowToRepeat(o)) {
				o.add(w)
			}
		}
	}
	return c
}

func (o *outcome) add(w row) {
	o.failed = !rig.Do(func(t rig.T) {
		l := &limited{T: t}
		t.Cleanup(func() {
			if l.passed.Load() {
				o.stopped++
			}
		})
		got := measure(l, w, o.peer)
		if w.want != "" && got.result != w.want {
			t.Fatalf("%s on %s gives %q, and should give %q", w.name, o.peer.name, got.result, w.want)
		}
		o.samples = append(o.samples, got)
	})
}

// tooSlowToRepeat reports whether a peer is so slow that further runs would only cost time.
func (c *comparison) tooSlowToRepeat(o *outcome) bool {
	if o.over() { // a peer that stalls only now and then gets a second try
		return o.stopped > 1
	}
	took, ours := o.samples[0].elapsed, c.ours()
	return took > 30*time.Second || !o.peer.ours && ours != nil && took > max(2*time.Second, 4*ours.samples[0].elapsed)
}

// of returns the named peer's outcome, or nil if it has no figures.
func (c *comparison) of(peer string) *outcome {
	for _, o := range c.outcomes {
		if o.peer.name == peer && !o.failed && o.tries() > 0 {
			return o
		}
	}
	return nil
}

// ours returns the outcome that ratios refer to, which is that of the row's first interface of grantfs with figures, or nil.
func (c *comparison) ours() *outcome {
	for _, name := range c.names() {
		if o := c.of(name); o != nil && o.peer.ours {
			return o
		}
	}
	return nil
}

func (o *outcome) tries() int { return len(o.samples) + o.stopped }

// over reports whether every run was stopped, so that its time is only a bound and nothing else is known.
func (o *outcome) over() bool { return len(o.samples) == 0 }

func (o *outcome) seconds() float64 {
	if o.over() {
		return o.limit.Seconds()
	}
	return median(o, func(s sample) float64 { return s.elapsed.Seconds() })
}

func (o *outcome) requests() int { return median(o, func(s sample) int { return s.bill.total() }) }
func (o *outcome) gets() int     { return median(o, func(s sample) int { return s.gets }) }

// moved returns the MiB that went to and from the store.
func (o *outcome) moved() float64 {
	return median(o, func(s sample) float64 { return float64(s.usage.moved) / (1 << 20) })
}

// memory returns the peak, in MiB, of the peer's own process (0) or of grantd (1).
func (o *outcome) memory(i int) int64 {
	return median(o, func(s sample) int64 { return s.memory[i] }) >> 20
}

type number interface{ int | int64 | float64 }

func sorted[N number](o *outcome, field func(sample) N) []N {
	values := make([]N, len(o.samples))
	for i, s := range o.samples {
		values[i] = field(s)
	}
	slices.Sort(values)
	return values
}

func median[N number](o *outcome, field func(sample) N) N {
	values := sorted(o, field)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
