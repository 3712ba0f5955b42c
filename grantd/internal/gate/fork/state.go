package fork

import (
	"context"
	"sync"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Records says what is in some slots. Nil is nothing. The records are shared, and must not be changed.
type Records map[ledger.Slot]*index.Record

// state is where a fork differs from the bucket. Each use first adds the cuts that have ended since the last.
type state struct {
	mu sync.Mutex
	ws grant.Workspace
	// seq is the notice up to which records has every cut, and changed that of the fork's own last one.
	seq, changed int64
	records      Records
	// below counts, for each directory, the records beneath it that are not nil.
	below map[string]int
}

func (s *state) set(at ledger.Slot, r *index.Record) {
	if was := s.records[at]; (was == nil) != (r == nil) {
		step := 1
		if r == nil {
			step = -1
		}
		for dir := range paths.Ancestors(at.Path) {
			s.below[dir] += step
		}
	}
	s.records[at] = r
}

// lock returns a fork's state, locked and up to date.
func (f *Forks) lock(ctx context.Context, lineage grant.Lineage) (*state, error) {
	s := new(state)
	if known, ok, _ := f.states.PeekOrAdd(lineage.ID(), s); ok {
		s = known
		f.states.Get(lineage.ID()) // marks it as used
	}
	s.mu.Lock()
	if err := f.catchUp(ctx, s, lineage); err != nil {
		s.mu.Unlock()
		return nil, err
	}
	return s, nil
}

// catchUp changes nothing if it fails.
func (f *Forks) catchUp(ctx context.Context, s *state, lineage grant.Lineage) error {
	now, err := f.ledger.LastNotice(ctx)
	if err != nil || now == s.seq && s.records != nil {
		return err
	}
	ws, publishedAfter, ownAfter := s.ws, s.seq, s.seq
	spans := []span{{&ledger.Fork{Lineage: lineage}, now}}
	anew := s.records == nil || now < s.seq // the ledger may have been restored from a backup
	if anew {
		spans, err = f.spans(ctx, lineage, now)
		if err != nil {
			return err
		}
		ws, publishedAfter, ownAfter = spans[0].Workspace, spans[0].Seq, 0
	}
	published, err := f.ledger.EffectsBetween(ctx, ws, "", publishedAfter, now)
	if err != nil {
		return err
	}
	var own []ledger.EffectBatch
	for _, each := range spans {
		batches, err := f.ledger.EffectsBetween(ctx, ws, each.ID(), ownAfter, each.upTo)
		if err != nil {
			return err
		}
		own = append(own, batches...)
	}
	if anew {
		s.ws, s.records, s.below = ws, Records{}, map[string]int{}
	}
	for c := range changesIn(ws, published) {
		if _, known := s.records[c.Slot]; !known {
			s.set(c.Slot, c.Before)
		}
	}
	for c, batch := range changesIn(ws, own) {
		s.set(c.Slot, c.After)
		s.changed = batch.Seq
	}
	s.seq = now
	return nil
}

// Overlay returns what a fork has in place of the bucket's, at the paths that wanted selects. It also returns the notice
// up to which that reverses the published cuts. The fork's own cuts that ended after the notice asOf are left out, except
// those of run.
func (f *Forks) Overlay(ctx context.Context, lineage grant.Lineage, run string, asOf int64, wanted func(path string) bool) (Records, int64, error) {
	s, err := f.lock(ctx, lineage)
	if err != nil {
		return nil, 0, err
	}
	records, ws, seq, changed := Records{}, s.ws, s.seq, s.changed
	for at, r := range s.records {
		if wanted(at.Path) {
			records[at] = r
		}
	}
	s.mu.Unlock()
	if changed <= asOf {
		return records, seq, nil
	}
	later, err := f.ledger.EffectsBetween(ctx, ws, lineage.ID(), asOf, seq)
	reversed := map[ledger.Slot]bool{}
	for c, batch := range changesIn(ws, later) {
		switch {
		case !wanted(c.Path):
		case batch.Run == run:
			records[c.Slot], reversed[c.Slot] = c.After, false
		case !reversed[c.Slot]:
			records[c.Slot], reversed[c.Slot] = c.Before, true
		}
	}
	return records, seq, err
}

// Lookup is what a fork has in place of the bucket's in some slots.
type Lookup struct {
	Records Records
	// Filled has those of the directories that exist for the sake of what the fork has below them.
	Filled []ledger.Slot
	// Seq is the notice up to which Records reverses the published cuts.
	Seq int64
}

// LookUp is Overlay for some slots, as they are now.
func (f *Forks) LookUp(ctx context.Context, lineage grant.Lineage, slots []ledger.Slot) (Lookup, error) {
	s, err := f.lock(ctx, lineage)
	if err != nil {
		return Lookup{}, err
	}
	defer s.mu.Unlock()
	found := Lookup{Records: Records{}, Seq: s.seq}
	for _, at := range slots {
		if r, known := s.records[at]; known {
			found.Records[at] = r
		}
		if at.Dir && s.below[at.Path] > 0 {
			found.Filled = append(found.Filled, at)
		}
	}
	return found, nil
}
