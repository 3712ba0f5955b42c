package gate

import (
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
)

// The store writes one object at a time. So before a cut writes any, the ledger learns what each of them replaces, and
// history gets those versions. Until the cut has ended, other runs are shown the old versions; and if it cannot be
// finished, they are put back.

// rememberedPriors is how many cuts' priors are kept in memory.
const rememberedPriors = 64

// openCut is a cut that the ledger has, and that has not ended.
type openCut struct {
	RecentCut
	priors []Prior
}

func (g *Gate) priorsOf(ctx context.Context, c RecentCut) ([]Prior, error) {
	if priors, ok := g.writes.priors.Get(c.ID); ok {
		return priors, nil
	}
	priors, err := g.ledger.Priors(ctx, c.ID)
	if err == nil {
		g.writes.priors.Add(c.ID, priors)
	}
	return priors, err
}

// alters reports whether the step changes an object, and not only what the index says of a directory.
func (s *step) alters() bool { return s.Op != api.OpMkdir || s.Empty }

// needsPriors reports whether the cut must appear at once, or in its turn among the run's others. Captures and the
// separate writes that share a cut do not depend on each other.
func (c *commit) needsPriors() bool {
	steps := c.stepsWhere(func(s *step) bool { return s.Hold == "" && s.alters() && s.capture == "" })
	return !c.prompt && !c.reverting && c.held() == "" && (len(steps) > 1 || len(steps) == 1 && c.standing.Overlapped)
}

// begin tells the ledger what the cut is about to change, unless an earlier attempt has.
func (c *commit) begin(ctx context.Context) error {
	if c.open != nil || !c.needsPriors() {
		return nil
	}
	open := &openCut{RecentCut: RecentCut{ID: api.NewID(), Run: c.run.ID, Cut: c.cut, Workspace: c.ws}}
	for _, s := range c.steps {
		if !s.bound() || s.Op == api.OpMkdir && s.existed || s.isRemoval() && s.before == nil {
			continue
		}
		p := Prior{Op: s.Op, Effect: Effect{Effect: api.Effect{Path: s.Path}}}
		if s.Op != api.OpMkdir { // whose before is still being looked up
			p.Effect = s.effect()
			p.After = nil
		}
		if s.Op == api.OpPut && !open.made(s.id) {
			p.WriteID = s.id
		}
		open.priors = append(open.priors, p)
	}
	if len(open.priors) == 0 {
		return nil
	}
	if err := c.g.ledger.BeginCut(ctx, open.RecentCut, open.priors); err != nil {
		return err
	}
	c.open = open
	return nil
}

// torn reports whether the cut has begun to publish, and may not go on.
func (c *commit) torn() bool {
	return c.open != nil && c.held() != "" && slices.ContainsFunc(c.steps, func(s *step) bool { return s.open() && s.alters() })
}

// effects returns those of published steps. Where an earlier attempt has been at work, only the priors know what it found.
func (c *commit) effects(steps []*step) (effects []Effect) {
	first := map[slot]*Prior{}
	if c.open != nil && c.resent {
		for i := range c.open.priors {
			first[c.open.priors[i].Slot()] = &c.open.priors[i]
		}
	}
	for _, s := range steps {
		e := s.effect()
		if p := first[slot{Path: s.Path, Dir: s.isDir()}]; p != nil {
			now := e
			e = p.Effect
			e.After, e.SHA256 = now.After, now.SHA256
		}
		if e.Before != nil || e.After != nil {
			effects = append(effects, e)
		}
	}
	return effects
}
