package history

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// Cut is a recent cut, with what its changes replace.
//
// The store writes one object at a time. So before a cut writes any, the ledger learns what each of them replaces, and
// history gets those versions. Until the cut has ended, other runs are shown the old versions; and if it cannot be
// finished, they are put back.
type Cut struct {
	ledger.RecentCut
	// Priors is shared, and must not be changed.
	Priors []ledger.Prior
}

// LoadCut adds its priors to a cut.
func (h *History) LoadCut(ctx context.Context, c ledger.RecentCut) (*Cut, error) {
	if priors, ok := h.priors.Get(c.ID); ok {
		return &Cut{c, priors}, nil
	}
	priors, err := h.Ledger.Priors(ctx, c.ID)
	if err != nil {
		return nil, err
	}
	h.priors.Add(c.ID, priors)
	return &Cut{c, priors}, nil
}

// UnendedCuts returns the cuts in and around a workspace that have begun, and are neither finished nor rolled back.
func (h *History) UnendedCuts(ctx context.Context, ws grant.Workspace) ([]*Cut, error) {
	recent, err := h.Ledger.CutsAfter(ctx, ws, ledger.Unended-1)
	cuts := make([]*Cut, len(recent))
	for i := 0; i < len(recent) && err == nil; i++ {
		cuts[i], err = h.LoadCut(ctx, recent[i])
	}
	if err != nil {
		return nil, err
	}
	return cuts, nil
}

// NetEffects returns what a run's cuts come to, in order of path. Where someone else wrote a file between two of them,
// only those after that count.
func (h *History) NetEffects(ctx context.Context, run string) ([]*ledger.Effect, error) {
	all, err := h.Ledger.Effects(ctx, run)
	net := map[ledger.Slot]*ledger.Effect{}
	for _, e := range all {
		at := e.Slot()
		if first := net[at]; first != nil && (at.Dir || VersionOf(first.After) == VersionOf(e.Before)) {
			e.Before, e.BeforeSHA256, e.BeforeType = first.Before, first.BeforeSHA256, first.BeforeType
		}
		net[at] = &e
		if e.Before == nil && e.After == nil { // the run made it, and removed it again
			delete(net, at)
		}
	}
	return slices.SortedFunc(maps.Values(net), func(a, b *ledger.Effect) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), strings.Compare(VersionOf(a.After), VersionOf(b.After)))
	}), err
}

// VersionOf returns an entry's version, or "" for nil.
func VersionOf(e *api.Entry) string {
	if e == nil {
		return ""
	}
	return e.Version
}
