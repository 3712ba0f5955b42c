package gate_test

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var listScopes = []grant.Scope{
	{Read: []string{"**"}},
	{Read: []string{"**"}, Deny: []string{"b", "*.pem"}},
	{Read: []string{"**/*.go"}},
	{Read: []string{"a/*/b/**", "a-b/*.go", "a0"}, Write: []string{"b/a"}},
	{Read: []string{"*/a.d", "n*/**/x.pem"}, Deny: []string{"n1*"}},
	{},
}

// randomKeys returns files and markers whose names sort on both sides of the slash.
func randomKeys(rng *rand.Rand, n int) []string {
	dirs, files := []string{"a", "a-b", "a.d", "a0", "b", "outputs", ".grantfs"}, []string{"a.go", "a!", "z.txt", "x.pem", ""}
	var keys []string
	for range n {
		var key string
		for range rng.IntN(5) {
			key += dirs[rng.IntN(len(dirs))] + "/"
			if rng.IntN(8) == 0 {
				key = fmt.Sprintf("n%d/", rng.IntN(60))
			}
		}
		key += files[rng.IntN(len(files))]
		if key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// shownByRule works out from the rules alone, key by key, what a run is to see.
func shownByRule(run *access.Run, keys []string) []string {
	shown := map[string]bool{}
	for _, key := range keys {
		found := !strings.HasSuffix(key, "/") && run.Rules.Check(grant.Read, key, false).Allowed
		if found {
			shown[key] = true
		}
		for dir := path.Dir(key); dir != "."; dir = path.Dir(dir) {
			found = found || run.Rules.Dir(dir) == grant.Visible
			if found {
				shown[dir+"/"] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(shown))
}

func expectNames(t *testing.T, entries map[string]api.Entry, want ...string) {
	t.Helper()
	if got := names(entries); !slices.Equal(got, want) {
		missing := slices.DeleteFunc(slices.Clone(want), func(p string) bool { return slices.Contains(got, p) })
		extra := slices.DeleteFunc(got, func(p string) bool { return slices.Contains(want, p) })
		t.Errorf("missing %q, extra %q", missing, extra)
	}
}

func TestListShowsWhatTheRulesAllowWhateverThePageSize(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for seed := range uint64(36) {
		rng := rand.New(rand.NewPCG(seed, 1))
		keys := randomKeys(rng, 20+rng.IntN(250))
		b.pretend([]int{2, 7, 40, 1000}[rng.IntN(4)], keys...)
		run, ahead := b.start(listScopes[seed%6]), []int{api.Everything, api.Everything, 0, 50}[rng.IntN(4)]
		t.Run(fmt.Sprint(seed), func(t *testing.T) { expectNames(t, b.tree(run, ahead), shownByRule(run, keys)...) })
	}
}

func TestListAndStatAgreeOnARealStore(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	keys, files := randomKeys(rand.New(rand.NewPCG(2, 2)), 500), map[string]string{}
	asked := map[string]bool{"absent": true, "a!/below": true}
	for i, key := range keys {
		files[key] = ""
		if i < 40 {
			asked[strings.TrimSuffix(key, "/")], asked[strings.Split(key, "/")[0]] = true, true
		}
	}
	b.seed(files)
	for _, scope := range listScopes {
		run := b.start(scope)
		tree := b.tree(run, api.Everything)
		expectNames(t, tree, shownByRule(run, keys)...)
		paths := slices.Sorted(maps.Keys(asked))
		var want []api.Entry
		for _, p := range paths {
			if e, ok := tree[p]; ok {
				want = append(want, e)
			}
		}
		if got := must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: paths})); !slices.Equal(got, want) {
			t.Errorf("under %v, Stat gives\n%v\nand List\n%v", scope.Read, got, want)
		}
	}
}

func TestOddKeysAreReportedAndTheirSiblingsWork(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.pretend(1000, "/rooted", "d/a", "d/a/b", "d//x", "d//y", "d/../up", "d/./here", "d/old_$folder$", "d/old/f",
		"d/1+1 = 100%", "d/é", "d/e\u0301", "d/empty/", "d/\xff.pem", "d/"+strings.Repeat("n", 256)+"/f", "d/key.pem", "d/key.pem/f", "hidden//x")
	for _, ahead := range []int{0, api.Everything} {
		run := b.start(grant.Scope{Read: []string{"d"}, Deny: []string{"*.pem"}})
		expectNames(t, b.tree(run, ahead), "d/", "d/1+1 = 100%", "d/a/", "d/a/b", "d/empty/", "d/e\u0301", "d/old/", "d/old/f", "d/é")
		dirs := map[int][]string{0: {"", "d"}, api.Everything: {""}}[ahead]
		var odd []string
		for _, l := range b.listings(run, ahead, dirs...) {
			for _, k := range l.Odd {
				odd = append(odd, k.Key)
			}
		}
		slices.Sort(odd)
		if want := []string{"d/../", "d/./", "d//", "d/a", "d/old_$folder$", "d/…"}; !slices.Equal(slices.Compact(odd), want) {
			t.Errorf("with Ahead %d the odd keys are %q, want %q", ahead, odd, want)
		}
	}
}

func TestListingCosts(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.put("m/d0/f7.txt", "")               // only listings are pretended
	b.listings(b.start(everything), 0, "") // finds that there is no index above the workspace
	big := slices.Concat(spread("vendor", 100, 200), spread("outputs", 2000, 1), spread(".grantfs/history", 10, 300))
	for _, c := range []struct {
		name              string
		keys              []string
		scope             grant.Scope
		ahead             int
		dirs              int // at least
		requests, scanned int // at most
	}{
		{"a narrow grant", slices.Concat(big, spread("src", 10, 10)), grant.Scope{Read: []string{"src"}}, api.Everything, 12, 6, 115},
		{"a grant deep in a large tree", big, grant.Scope{Read: []string{"vendor/d7/**"}}, api.Everything, 3, 8, 305},
		{"a denied subtree", slices.Concat(big, spread("src", 10, 10)), grant.Scope{Read: []string{"**"}, Deny: []string{"/vendor", "/outputs"}}, api.Everything, 12, 4, 120},
		{"one directory of a large workspace", big, everything, 0, 1, 2, 3},
		{"a little ahead in a large workspace", big, everything, 1000, 100, 10, 5000},
		{"a little ahead among large directories", spread("m", 200, 1100), everything, 10_000, 2, 70, 60_000},
		{"many small directories", spread("m", 5000, 1), everything, api.Everything, 5002, 25, 12_000},
		{"many packages", spread("m", 500, 30), everything, api.Everything, 502, 40, 20_000},
		{"nothing readable in many packages", spread("m", 500, 30), grant.Scope{Read: []string{"**/*.go"}}, 0, 1, 120, 20_000},
		{"a file in a huge directory", spread("m", 1, 20_000), grant.Scope{Read: []string{"m/d0/f7.txt"}}, api.Everything, 3, 7, 0},
		{"a prefix in a huge directory", spread("m", 1, 20_000), grant.Scope{Read: []string{"m/d0/f99*"}}, api.Everything, 3, 4, 250},
		{"one huge directory", spread("m", 1, 20_000), everything, api.Everything, 3, 25, 21_100},
	} {
		list := b.pretend(1000, c.keys...)
		dirs := len(b.listings(b.start(c.scope), c.ahead, ""))
		t.Logf("%s: %d directories, %d requests, %d keys", c.name, dirs, b.S3.Proxy.Count(), list.scanned(""))
		if n := b.S3.Proxy.Count(); dirs < c.dirs || n > c.requests || list.scanned("") > c.scanned || list.scanned("history") > 0 {
			t.Errorf("%s: want %d directories or more, for at most %d requests and %d keys", c.name, c.dirs, c.requests, c.scanned)
		}
	}
}

func TestALikelyDirectoryIsListedOnlyWithinTheBudget(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	list := b.pretend(1000, spread("m", 1, 2500)...)
	for ahead, want := range map[int]struct{ entries, scanned int }{1: {0, 1000}, 2000: {0, 2000}, 3000: {2500, 2500}} {
		before := list.scanned("")
		var got []api.Listing
		check(b.View.List(b.ctx, b.start(everything), api.ListRequest{Likely: []string{"m/d0"}, Ahead: ahead}, func(l api.Listing) error {
			got = append(got, l)
			return nil
		}))
		if n := list.scanned("") - before; len(got) != 1 || len(got[0].Entries) != want.entries || got[0].Large != (want.entries == 0) || n != want.scanned {
			t.Errorf("with Ahead %d: %.200v for %d keys, want %+v", ahead, fmt.Sprint(got), n, want)
		}
	}
}

func TestNearSubtreesComeAsTheyWouldByName(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.pretend(40, randomKeys(rand.New(rand.NewPCG(3, 3)), 300)...)
	near := []string{"", "a", "a", "a/b", "a-b", "a0", "b", "b/a", "b/a0", "b/b", "outputs", "absent"}
	for _, scope := range listScopes {
		run := b.start(scope)
		whole := b.listings(run, api.Everything, "")
		check(b.View.List(b.ctx, run, api.ListRequest{Near: near, Ahead: api.Everything}, func(l api.Listing) error {
			if !slices.Equal(l.Entries, whole[l.Dir].Entries) {
				t.Errorf("under %v, %q has %v, want %v", scope.Read, l.Dir, l.Entries, whole[l.Dir].Entries)
			}
			return nil
		}))
	}
}

func TestListFailsRatherThanLeaveSomethingOut(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	b.publish(run, map[string]string{"a/f": "1", "b/f": "2"})
	without := func(match s3proxy.Match) (files int, err error) {
		b.restart()
		defer b.S3.Proxy.Inject(s3proxy.Status(403, "AccessDenied"), match).Remove()
		err = b.View.List(b.ctx, run, api.ListRequest{Dirs: []string{""}, Ahead: api.Everything}, func(l api.Listing) error {
			if l.Dir != "" {
				files += len(l.Entries)
			}
			return nil
		})
		return files, err
	}
	for _, op := range []s3proxy.Op{s3proxy.List, s3proxy.Get} {
		if _, err := without(s3proxy.Is(op)); api.CodeOf(err) != api.CodeInternal {
			t.Errorf("without %s: %v", op, err)
		}
	}
	// A listing can do without a request that it made only in case.
	for n := 1; n <= 5; n++ {
		if files, err := without(s3proxy.Nth(n)); api.CodeOf(err) != api.CodeInternal && (err != nil || files != 2) {
			t.Errorf("without request %d: %d files, %v", n, files, err)
		}
	}
}

func TestAViewShowsHeldChangesThroughBothGrants(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	versions := map[string]string{}
	for _, p := range []string{"src/edited", "src/deleted", "src/same", "src/old/f", "src/swap", "theirs/f", "mine/f"} {
		versions[p] = b.put(p, "old")
	}
	b.put("src/old/", "")
	holder := b.start(grant.Scope{Read: []string{"theirs"}, Write: []string{"src"}, Mode: grant.Review})
	put := func(p string) api.Change {
		return api.Change{Op: api.OpPut, Path: p, Base: versions[p], Content: []api.Piece{{Size: 4}}}
	}
	remove := func(p string) api.Change { return api.Change{Op: api.OpDelete, Path: p, Base: versions[p]} }
	must(b.Commits.Commit(b.ctx, holder, &api.Cut{ID: api.NewID(), Changes: []api.Change{
		put("src/new/deep/f"), put("src/keys/a.pem"), put("src/swap/f"), put("outputs/note"), put("src/edited"),
		remove("src/deleted"), remove("src/old/f"), remove("src/swap"), {Op: api.OpRmdir, Path: "src/old"},
		{Op: api.OpMkdir, Path: "src/empty", Empty: true, Attr: api.Attr{Mode: api.TypeDir | 0o700}},
	}}, strings.NewReader(strings.Repeat("held", 5))))

	viewer := b.start(grant.Scope{Read: []string{"src", "mine", "outputs"}, Deny: []string{"*.pem"}, Mode: grant.ReadOnly})
	viewer.View = holder
	for _, ahead := range []int{0, api.Everything} {
		tree := b.tree(viewer, ahead)
		expectNames(t, tree, "outputs/", "outputs/note", "src/", "src/edited", "src/empty/", "src/new/", "src/new/deep/",
			"src/new/deep/f", "src/same", "src/swap/", "src/swap/f")
		got := b.read(viewer, tree["src/edited"], tree["outputs/note"], tree["src/same"], api.Entry{Path: "mine/f", Version: versions["mine/f"], Size: 3})
		if want := []string{"held", "held", "old", "!not_found"}; !slices.Equal(got, want) {
			t.Errorf("read %q, want %q", got, want)
		}
		stat := must(b.View.Stat(b.ctx, viewer, api.StatRequest{Paths: []string{"src/edited", "src/deleted", "src/old", "src/keys/a.pem", "src/empty", "src/swap"}}))
		if want := []api.Entry{tree["src/edited"], tree["src/empty"], tree["src/swap"]}; !slices.Equal(stat, want) || stat[1].Perm() != 0o700 {
			t.Errorf("Stat gives %v, want %v", stat, want)
		}
	}
}

func TestAKeyThatTheStoreGarblesIsOddAndHidesNoOther(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.seed(map[string]string{"d/a": "", "d/b\x1b": "", "d/b1": "", "d/b2": "", "d/c\uFFFD": "", "d/e": ""})
	// Like versitygw, this store ignores encoding-type, and its token is the page's last key.
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		q := e.Request.URL.Query()
		page := must(b.S3.Direct.List(b.ctx, b.ws.Bucket, storage.Query{
			Prefix: q.Get("prefix"), After: q.Get("continuation-token"), Delimited: q.Has("delimiter"),
			Limit: min(2, must(strconv.Atoi(cmp.Or(q.Get("max-keys"), "2")))),
		}))
		reply := struct {
			IsTruncated           bool
			NextContinuationToken string
			Contents              []struct{ Key, ETag string }
		}{IsTruncated: page.Next != nil}
		for _, o := range page.Objects {
			reply.Contents, reply.NextContinuationToken = append(reply.Contents, struct{ Key, ETag string }{o.Key, o.ETag}), o.Key
		}
		check(xml.NewEncoder(e.Writer).EncodeElement(reply, xml.StartElement{Name: xml.Name{Local: "ListBucketResult"}}))
	}, s3proxy.Is(s3proxy.List))
	got := b.listings(b.start(everything), 0, "d")["d"]
	var paths []string
	for _, e := range got.Entries {
		paths = append(paths, e.Path)
	}
	if !slices.Equal(paths, []string{"d/a", "d/b1", "d/b2", "d/c\uFFFD", "d/e"}) || len(got.Odd) != 1 || got.Odd[0].Key != "d/b\uFFFD" {
		t.Errorf("entries %q, odd %q", paths, got.Odd)
	}
}
