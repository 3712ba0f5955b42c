package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

func versionOf(e *api.Entry) string {
	if e == nil {
		return ""
	}
	return e.Version
}

// effectsOf returns what a run's cuts come to, in order of path. Where someone else wrote a file between two of them,
// only those after that count.
func (g *Gate) effectsOf(ctx context.Context, run string) ([]*Effect, error) {
	all, err := g.ledger.Effects(ctx, run)
	net := map[slot]*Effect{}
	for _, e := range all {
		at := e.Slot()
		if first := net[at]; first != nil && (at.Dir || versionOf(first.After) == versionOf(e.Before)) {
			e.Before, e.BeforeSHA256, e.BeforeType = first.Before, first.BeforeSHA256, first.BeforeType
		}
		if net[at] = &e; e.Before == nil && e.After == nil { // it came and went
			delete(net, at)
		}
	}
	return slices.SortedFunc(maps.Values(net), func(a, b *Effect) int {
		return cmp.Or(strings.Compare(a.Path, b.Path), strings.Compare(versionOf(a.After), versionOf(b.After)))
	}), err
}

// Published lists what the run that req names has published, as far as run's grant lets it read the paths.
func (g *Gate) Published(ctx context.Context, run *Run, req api.Selection) ([]api.Effect, error) {
	if err := checkSelection(run, req); err != nil {
		return nil, err
	}
	effects, err := g.effectsOf(ctx, req.Run)
	effects, _ = named(run, effects, req.Paths)
	var shown []api.Effect
	for _, e := range effects {
		if !e.Implicit() {
			shown = append(shown, e.Effect)
		}
	}
	return shown, err
}
