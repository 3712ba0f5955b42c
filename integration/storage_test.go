package integration

import (
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/integration/rig"
)

// The client here stands for a node that checks nothing, and that has learnt the hidden files' names and versions.
func TestStorageShowsAFaultyNodeOnlyItsGrant(t *testing.T) {
	r := rig.New(t, rig.Options{})
	paths := []string{"private/f", "src/key.pem", "src/main.go", "src2/f", "outputs/earlier"}
	for _, path := range paths {
		r.Put(path, "needle")
	}
	node, err := conf.LoadNode("")
	r.Check(err)
	client, err := node.Dial()
	r.Check(err)
	start := api.StartRequest{ID: api.NewID(), Token: r.Mint("--read", "src", "--deny", "*.pem"), Agent: rig.Agent}
	start.Kind = api.KindMount
	_, err = client.StartRun(t.Context(), start)
	r.Check(err)
	run := client.As(start.ID)

	seen := map[string][]string{}
	dirs := []string{"", "private", "src2", "outputs", ".grantfs"}
	r.Check(run.List(t.Context(), api.ListRequest{Dirs: dirs, Ahead: api.Everything}, func(l api.Listing) error {
		for _, e := range l.Entries {
			if e.Path != "src" && e.Path != "outputs" {
				seen["list"] = append(seen["list"], e.Path)
			}
		}
		return nil
	}))
	entries, err := run.Stat(t.Context(), paths...)
	if err != nil || len(entries) != 1 {
		t.Fatalf("stat gives %+v, %v", entries, err)
	}
	seen["stat"] = []string{entries[0].Path}
	var ranges []api.Range
	for _, path := range append(paths, "src/../private/f", "src//../private/f", "src/%2e%2e/private/f") {
		ranges = append(ranges, api.Range{Source: api.Source{Path: path, Version: entries[0].Version}, Size: entries[0].Size})
	}
	r.Check(run.Read(t.Context(), ranges, func(i int, _ []byte, failure error) error {
		if failure == nil {
			seen["read"] = append(seen["read"], ranges[i].Path)
		}
		return nil
	}))
	r.Check(run.Search(t.Context(), api.SearchRequest{Pattern: "needle"}, func(m api.Match) error {
		seen["search"] = append(seen["search"], m.Path)
		return nil
	}))
	for _, call := range []string{"list", "stat", "read", "search"} {
		if !slices.Equal(seen[call], []string{"src/main.go"}) {
			t.Errorf("%s shows %q, want only src/main.go", call, seen[call])
		}
	}
}

func TestStorageKeepsAttributesWithoutTheLedger(t *testing.T) {
	r := rig.New(t, rig.Options{})
	m := r.Mount("--grant", r.Mint("--read", "**", "--write", "/"))
	m.Sh("mkdir -m 700 d && echo x > d/tool && chmod 751 d/tool && ln -s d/tool link && touch -d @1234.5 d/tool").OK()
	m.Unmount().OK()

	r.Grantd.Stop()
	r.Sh("/var/lib/grantfs", `test -n "$(find . -name 'ledger.db*' -print -delete)"`).OK()
	r.EmptyCache()
	r.Grantd.Start()

	m = r.Mount("--grant", r.Mint("--read", "**"))
	m.Sh("stat -c %a d; stat -c '%a %.1Y' d/tool; readlink link").Prints("700\n751 1234.5\nd/tool")
}
