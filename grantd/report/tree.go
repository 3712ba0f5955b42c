package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxFamily bounds the runs that a delegation tree shows.
const maxFamily = 200

// minBarWidth is the percentage of a bar that keeps a short run visible.
const minBarWidth = 2.5

// Family is the grants that share a run's root grant, and their runs, as far as the caller may see them.
type Family struct {
	Grants map[string]api.Grant
	Runs   []api.Run
}

// FetchFamily returns the family of a run, with the grants that have runs, their ancestors, and the run's own children.
func FetchFamily(ctx context.Context, client *api.Client, s Summary) (Family, error) {
	f := Family{Grants: map[string]api.Grant{}}
	asked := map[string]bool{}
	var fetch func(ids ...string) error
	fetch = func(ids ...string) error {
		for _, id := range ids {
			if asked[id] {
				continue
			}
			asked[id] = true
			g, err := client.FindGrant(ctx, id)
			if err == nil {
				f.Grants[id] = g
				err = fetch(g.Claims.Chain...)
			}
			if err != nil && api.CodeOf(err) != api.CodeNotFound {
				return err
			}
		}
		return nil
	}
	err := fetch(s.Run.Grant)
	if err != nil {
		return f, err
	}
	root := s.Run.Grant
	if own, ok := f.Grants[root]; ok && len(own.Claims.Chain) > 0 {
		root = own.Claims.Chain[0]
	}
	f.Runs, err = client.Runs(ctx, api.RunFilter{Grant: root, Limit: maxFamily})
	if err != nil {
		return f, err
	}
	if !slices.ContainsFunc(f.Runs, func(r api.Run) bool { return r.ID == s.Run.ID }) {
		f.Runs = append(f.Runs, s.Run)
	}
	slices.Reverse(f.Runs)
	var ids []string
	for _, e := range s.events {
		if e.Kind == receipt.Delegated && len(ids) < maxFamily {
			ids = append(ids, e.Target)
		}
	}
	for _, r := range f.Runs {
		ids = append(ids, r.Grant)
	}
	return f, fetch(ids...)
}

// Branch is a grant in a delegation tree.
type Branch struct {
	api.Grant
	Allows   []fact
	Runs     []leaf
	Children []Branch
}

// leaf is a run in a delegation tree.
type leaf struct {
	ID, Status, StatusClass, Follows string
	Current                          bool
	// From and Width place the run in the time that its family spans, as percentages.
	From, Width float64
}

// Tree returns the branches for the grants whose parents the family lacks. It marks the run with the id current.
func (f Family) Tree(current string, now time.Time) []Branch {
	begin, end := now, time.Time{}
	for _, r := range f.Runs {
		begin = slices.MinFunc([]time.Time{begin, r.Started}, time.Time.Compare)
		end = slices.MaxFunc([]time.Time{end, cmp.Or(r.Ended, now)}, time.Time.Compare)
	}
	percent := func(d time.Duration) float64 { return 100 * float64(d) / float64(max(end.Sub(begin), 1)) }
	leaves := map[string][]leaf{}
	for _, r := range f.Runs {
		l := leaf{
			ID: r.ID, Status: Status(r), StatusClass: StatusClass(r), Current: r.ID == current,
			From: percent(r.Started.Sub(begin)), Width: max(percent(cmp.Or(r.Ended, now).Sub(r.Started)), minBarWidth),
		}
		l.From = min(l.From, 100-l.Width)
		if r.Follows.Run != "" {
			l.Follows = Safe(string(r.Follows.As)) + " of " + ShortID(r.Follows.Run)
		}
		leaves[r.Grant] = append(leaves[r.Grant], l)
	}
	children := map[string][]api.Grant{}
	for _, g := range slices.SortedFunc(maps.Values(f.Grants), byAge) {
		parent := ""
		if n := len(g.Claims.Chain); n > 0 && f.Grants[g.Claims.Chain[n-1]].Claims != nil {
			parent = g.Claims.Chain[n-1]
		}
		children[parent] = append(children[parent], g)
	}
	var grow func(parent string) []Branch
	grow = func(parent string) (branches []Branch) {
		for _, g := range children[parent] {
			c := g.Claims
			branches = append(branches, Branch{g, allows(c), leaves[c.ID], grow(c.ID)})
		}
		return branches
	}
	return grow("")
}

func byAge(a, b api.Grant) int {
	return cmp.Or(cmp.Compare(a.Claims.NotBefore, b.Claims.NotBefore), cmp.Compare(a.Claims.Agent, b.Claims.Agent), cmp.Compare(a.Claims.ID, b.Claims.ID))
}

// allows summarises what a grant allows.
func allows(c *grant.Claims) (facts []fact) {
	add := func(name string, values ...string) {
		if len(values) > 0 {
			facts = append(facts, fact{name, Sample(values)})
		}
	}
	if c.Mode != grant.Direct {
		add("mode", string(c.Mode))
	}
	add("fork", strings.Fields(c.Fork)...)
	add("read", c.Allow...)
	add("deny", c.Deny...)
	add("write", c.Write...)
	add("egress", c.Egress...)
	add("network", strings.Fields(string(c.Network))...)
	add("isolation", strings.Fields(string(c.Isolation))...)
	add("secret", c.Secrets...)
	add("model", c.Models...)
	if len(c.Models) > 0 {
		add("budget", c.Budget.String())
	}
	add("source", grant.SourceTexts(c.Sources)...)
	add("expose", c.Expose...)
	add("image", c.Images...)
	return facts
}

// StatusClass is the CSS class for a run's status.
func StatusClass(run api.Run) string {
	switch {
	case run.State == api.StateRunning:
		return "live"
	case run.Exit != nil && *run.Exit == receipt.Exit{}:
		return "good"
	}
	return "bad"
}
