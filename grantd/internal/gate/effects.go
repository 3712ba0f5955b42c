package gate

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

// Effect is a published change as the ledger keeps it. It may name a version that its run never saw.
type Effect struct {
	api.Effect
	BeforeSHA256 string `json:"before_sha256,omitempty"`
	// BeforeType is the Content-Type of Before, if the cut saw it. History has only the latest for the same bytes.
	BeforeType string `json:"before_type,omitempty"`
}

func (e *Effect) slot() slot { return slot{e.Path, e.IsDir()} }

// incidental reports whether the effect is on a directory, and only follows from what happened to the files in it.
func (e *Effect) incidental() bool {
	switch {
	case !e.IsDir() || e.After == nil:
		return false
	case e.Before == nil:
		return e.After.Version == ""
	}
	return e.Before.Mode == e.After.Mode
}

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
		at := e.slot()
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
		if !e.incidental() {
			shown = append(shown, e.Effect)
		}
	}
	return shown, err
}
