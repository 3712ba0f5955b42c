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
	peer    peer
	samples []sample
	failed  bool
}

// compare measures one row. A peer fails unless it gets the result that a local disk gets.
func compare(w row, peers []peer) *comparison {
	c := &comparison{row: w}
	reference := &outcome{peer: disk}
	for _, p := range peers {
		c.outcomes = append(c.outcomes, &outcome{peer: p})
		if p.name == disk.name {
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
			if len(o.samples) == run && !o.failed && (run == 0 || !c.tooSlowToRepeat(o)) {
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
				o.samples = append(o.samples, sample{elapsed: w.limit(), over: true})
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
	took, ours := o.samples[0].elapsed, c.ours()
	return o.over() || took > 30*time.Second || !o.peer.ours && ours != nil && took > max(2*time.Second, 4*ours.samples[0].elapsed)
}

// of returns the named peer's outcome, or nil if it has no figures.
func (c *comparison) of(peer string) *outcome {
	for _, o := range c.outcomes {
		if o.peer.name == peer && !o.failed && len(o.samples) > 0 {
			return o
		}
	}
	return nil
}

// ours returns the outcome that ratios and targets refer to, which is that of the row's first peer, or nil.
func (c *comparison) ours() *outcome { return c.of(c.names()[0]) }

// over reports whether most runs were stopped, so that the median is only a bound.
func (o *outcome) over() bool {
	return 2*len(slices.DeleteFunc(slices.Clone(o.samples), func(s sample) bool { return s.over })) < len(o.samples)
}

func (o *outcome) seconds() float64 {
	return median(o, func(s sample) float64 { return s.elapsed.Seconds() })
}

func (o *outcome) requests() int { return median(o, func(s sample) int { return s.requests }) }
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
