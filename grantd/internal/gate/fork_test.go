package gate_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// fork makes a fork of parent's, and returns a run in it.
func (b *bench) fork(parent *access.Run) *access.Run {
	scope := everything
	scope.Fork = api.NewID()
	claims, _, err := scope.Root(b.ws, "user", "agent-"+scope.Fork, time.Now())
	check(err)
	claims.ForkIDs = parent.Fork
	claims.ForkIDs = must(b.ledger.AddFork(b.ctx, claims, time.Now()))
	return b.startUnder(api.NewID(), claims)
}

// join returns another run in the same fork.
func (b *bench) join(run *access.Run) *access.Run {
	claims := *run.Claims
	claims.ID = api.NewID()
	return b.startUnder(api.NewID(), &claims)
}

func (b *bench) forkOf(run *access.Run) *ledger.Fork {
	return must(b.ledger.Fork(b.ctx, run.Fork.ID()))
}

// files returns the content of each file that a run sees. It fails if a directory is shown that has none.
func (b *bench) files(run *access.Run, ahead int) map[string]string {
	b.t.Helper()
	tree := b.tree(run, ahead)
	entries := slices.DeleteFunc(slices.Collect(maps.Values(tree)), func(e api.Entry) bool { return e.Type() == api.TypeDir })
	files := map[string]string{}
	for i, content := range b.read(run, entries...) {
		files[entries[i].Path] = content
	}
	for path, e := range tree {
		if e.Type() == api.TypeDir && !slices.ContainsFunc(entries, func(f api.Entry) bool { return strings.HasPrefix(f.Path, path+"/") }) {
			b.t.Errorf("%q is shown, and has no file", path)
		}
	}
	return files
}

func (b *bench) expectSeen(run *access.Run, want map[string]string) {
	b.t.Helper()
	if got := b.files(run, api.Everything); !maps.Equal(got, want) {
		b.t.Fatalf("the run sees %v, want %v", brief(got), brief(want))
	}
}

func (b *bench) versionOf(run *access.Run, path string) string {
	for _, e := range must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{path}})) {
		return e.Version
	}
	return ""
}

// TestForksAgainstAModel changes a workspace, its forks and their forks at random, lets all history expire now and then,
// and compares what each shows with a copy that was made in memory.
func TestForksAgainstAModel(t *testing.T) {
	t.Parallel()
	type place struct {
		run   *access.Run
		files map[string]string
	}
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			b, random := newBench(t), rand.New(rand.NewPCG(seed, 0))
			places := []place{{b.start(everything), map[string]string{}}}
			somePath := func() string {
				return []string{"", "a/", "a/b/", "c/d/"}[random.IntN(4)] + fmt.Sprint("f", random.IntN(3))
			}
			for step := range 60 {
				p := places[random.IntN(len(places))*random.IntN(2)]
				path, other := somePath(), somePath()
				base, content := b.versionOf(p.run, path), fmt.Sprint("step ", step)
				switch kind := random.IntN(10); {
				case kind == 0 && len(places) < 5:
					places = append(places, place{b.fork(p.run), maps.Clone(p.files)})
				case kind == 1:
					check(b.History.Expire(b.ctx, time.Now().AddDate(1, 0, 0)))
					b.restart()
				case kind < 4 && base != "":
					b.commit(p.run, api.Published, deleteOf(path, base))
					delete(p.files, path)
				case kind < 6 && base != "" && other != path:
					moved := putOf(other, b.versionOf(p.run, other), stored(path, base, 0, len(p.files[path])), inline(1)).sending("+")
					b.commit(p.run, api.Published, moved, deleteOf(path, base))
					p.files[other] = p.files[path] + "+"
					delete(p.files, path)
				case kind < 8:
					must(b.write(p.run, writeOf(path, base, content)))
					p.files[path] = content
				default:
					b.commit(p.run, api.Published, writeOf(path, base, content))
					p.files[path] = content
				}
				checked := places[step%len(places)]
				if got := b.files(checked.run, -random.IntN(2)); !maps.Equal(got, checked.files) {
					t.Fatalf("after step %d, place %d shows %v, want %v", step, step%len(places), got, checked.files)
				}
			}
			check(b.History.Expire(b.ctx, time.Now().AddDate(1, 0, 0)))
			for _, p := range places {
				b.expectSeen(p.run, p.files)
			}
			b.expectPlain(places[0].files)
		})
	}
}

func TestOnlyWhatForksShowOutlastsHistory(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	main, many := b.start(everything), map[string]string{}
	for i := range 70 { // enough for a bundle
		many[fmt.Sprint("d/", i)] = fmt.Sprint(i)
	}
	var deletions []edit
	for _, e := range b.publish(main, many) {
		deletions = append(deletions, deleteOf(e.Path, e.Version))
	}
	fork := b.fork(main)
	b.commit(main, api.Published, deletions...)
	for _, run := range []*access.Run{main, fork} {
		for _, content := range []string{"1", "2", "3"} {
			b.commit(run, api.Published, writeOf("f", b.versionOf(run, "f"), content))
		}
	}
	expire := func(history, forks int) {
		t.Helper()
		check(b.History.Expire(b.ctx, time.Now().AddDate(1, 0, 0)))
		if h, f := b.reserved("history"), b.reserved("forks"); len(h) != history || len(f) != forks {
			t.Errorf("history has %v, want %d; the forks have %v, want %d", h, history, f, forks)
		}
	}
	expire(1, 1)
	many["f"] = "3"
	b.expectSeen(fork, many)
	b.finish(fork)
	check(b.Review.RemoveFork(b.ctx, main, b.forkOf(fork), true))
	expire(0, 0)
}

func TestForkOutlastsCutsInWorkspacesAroundAndWithin(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	want := map[string]string{"top": "1", "in/deep": "2"}
	b.seed(want)
	own := b.ws
	fork := b.fork(b.start(everything))
	for prefix, path := range map[string]string{"team": "ws/top", own.Prefix + "/in": "deep"} {
		b.ws = grant.Workspace{Bucket: own.Bucket, Prefix: prefix}
		run := b.start(everything)
		b.commit(run, api.Published, writeOf(path, b.versionOf(run, path), "later"))
	}
	b.ws = own
	check(b.History.Expire(b.ctx, time.Now().AddDate(1, 0, 0)))
	check(b.ledger.Prune(b.ctx, time.Now().AddDate(1, 0, 0)))
	b.expectSeen(fork, want)
	deep := b.versionOf(fork, "in/deep")
	b.commit(fork, api.Published, putOf("in/deep", deep, stored("in/deep", deep, 0, 1), inline(1)).sending("+"))
	b.expectSeen(fork, map[string]string{"top": "1", "in/deep": "2+"})
}

// A write reaches the bucket before the ledger has its effect.
func TestForkNeverSeesAWriteThatIsUnderWay(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	base := b.put("f", "old")
	main := b.start(everything)
	fork := b.fork(main)
	var seen []map[string]string
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		e.Forward()
		if strings.HasSuffix(e.Request.URL.Path, "/f") {
			seen = append(seen, b.files(fork, 0))
		}
	}, s3proxy.Is(s3proxy.Put))
	must(b.write(main, writeOf("f", base, "new")))
	b.commit(main, api.Published, writeOf("dir/f", "", "new"))
	b.S3.Proxy.Heal()
	if want := map[string]string{"f": "old"}; len(seen) != 2 || !maps.Equal(seen[0], want) || !maps.Equal(seen[1], want) {
		t.Errorf("meanwhile the fork showed %v", seen)
	}
}

func TestCutsInAFork(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.seed(map[string]string{"f": "base", "d/g": "base"})
	main := b.start(everything)
	one := b.fork(main)
	two, base := b.join(one), b.versionOf(one, "f")

	heartbeat := must(b.ledger.LastNotice(b.ctx))
	cut := parcelOf(writeOf("new", "", "one"), writeOf("f", base, "one"))
	first := must(b.send(one, cut))
	if again := must(b.send(one, cut)); !slices.Equal(first, again) {
		t.Errorf("the cut gave %v, and then %v", first, again)
	}
	if events := b.events(one, receipt.Held); len(events) != 2 || events[0].Reason != receipt.InFork {
		t.Errorf("the run's events are %+v", events)
	}
	for run, want := range map[*access.Run]int{one: 1, two: 0} {
		if got := must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{"new"}, AsOf: &heartbeat})); len(got) != want {
			t.Errorf("as of an earlier heartbeat a run sees %v, want %d files", got, want)
		}
	}
	if got := b.read(main, api.Entry{Path: "new", Version: first[0].Version, Size: 3}); got[0] != "!"+string(api.CodeNotFound) {
		t.Errorf("a run outside the fork reads %q", got)
	}

	for _, clash := range []edit{writeOf("f", base, "two"), writeOf("new", "", "two"), writeOf("d", "", "two"), writeOf("new/below", "", "two")} {
		b.commit(b.join(one), api.Held, clash, writeOf("beside", "", "two"))
	}
	b.commit(two, api.Published, writeOf("f", base, "one"))
	b.commit(two, api.Published, deleteOf("d/g", b.versionOf(two, "d/g")), rmdirOf("d"), writeOf("d", "", "file"))
	b.expectSeen(one, map[string]string{"f": "one", "new": "one", "d": "file"})

	check(b.ledger.RemoveFork(b.ctx, b.forkOf(one), time.Now())) // as if the run had started just then
	b.commit(one, api.Held, writeOf("late", "", "kept"))
	b.expectHeld(one, map[string]string{"late": "kept"})
	b.expectPlain(map[string]string{"f": "base", "d/g": "base"})
}

func TestCutInAForkIsWholeOrAbsentAfterEachFailure(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	large := noise(1, 9*mib)
	before := map[string]string{"large": large, "gone": "x"}
	b.seed(before)
	main := b.start(everything)
	for n, failed := 1, true; failed; n++ {
		run := b.fork(main)
		version := b.versionOf(run, "large")
		cut := parcelOf(writeOf("new", "", "n"), putOf("moved", "", stored("large", version, 0, len(large)), inline(1)).sending("+"),
			deleteOf("large", version), deleteOf("gone", b.versionOf(run, "gone")))
		b.S3.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "InvalidAccessKeyId"), s3proxy.Not(s3proxy.First(n-1)))
		_, err := b.send(run, cut)
		b.S3.Proxy.Heal()
		if failed = err != nil; failed {
			if got := names(b.tree(b.join(run), 0)); !slices.Equal(got, []string{"gone", "large"}) {
				t.Fatalf("after request %d failed, the fork has %v", n, got)
			}
		}
		b.expectOutcomes(must(b.send(run, cut)), slices.Repeat([]api.Outcome{api.Published}, 4)...)
		if got := b.tree(run, 0); len(got) != 2 || got["moved"].Size != 9*mib+1 {
			t.Fatalf("after request %d failed and the cut was sent again, the fork has %v", n, got)
		}
		if !failed {
			halves := []api.Range{{Size: 8 * mib}, {Source: api.Source{Offset: 8 * mib}, Size: mib + 1}}
			for i := range halves {
				halves[i].Path, halves[i].Version = "moved", b.versionOf(run, "moved")
			}
			if n < 4 || strings.Join(b.readRanges(run, halves...), "") != large+"+" {
				t.Errorf("the cut took %d requests, or the large file is wrong", n-1)
			}
		}
	}
	b.expectPlain(before)
}

func TestEqualBytesOfAnUnseenFileStillConflict(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	blind := grant.Scope{}
	one, two := b.start(blind), b.start(blind)
	b.commit(one, api.Published, writeOf("outputs/answer", "", "42"))
	b.commit(two, api.Held, writeOf("outputs/answer", "", "42"))
}
