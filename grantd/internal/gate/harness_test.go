package gate_test

import (
	"cmp"
	"context"
	"flag"
	"io"
	"log"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	log.SetOutput(io.Discard) // the tests cause thousands of failures that the gate logs
	// The tests mostly wait for a store, so by default more run at once than a small machine has cores.
	check(flag.Set("test.parallel", strconv.Itoa(max(6, runtime.NumCPU()))))
	m.Run()
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// await returns once the gate has reached a state that it does not announce. The test's timeout bounds it.
func await(reached func() bool) {
	for !reached() {
		time.Sleep(time.Millisecond)
	}
}

// everything may read and write the whole workspace.
var everything = grant.Scope{Read: []string{"**"}, Write: []string{"/"}}

// bench is a gate with a real store and a real ledger.
type bench struct {
	*gate.Gate
	S3     *storagetest.Server
	ledger *ledger.Ledger
	opts   gate.Options
	ws     grant.Workspace
	t      testing.TB
	ctx    context.Context
}

// newBench uses the store that the environment chooses.
func newBench(t testing.TB) *bench { return openBench(t, s3server.Chosen()) }

// newConditionalBench is for a test of what only the store's conditions can stop: a writer outside grantfs.
func newConditionalBench(t testing.TB) *bench {
	if !s3server.Chosen().Conditional() {
		t.Skipf("%s ignores conditions", s3server.Chosen()) //nolint:forbidigo // it runs on the other stores
	}
	return newBench(t)
}

// newBenchOn is for a test that depends on one store's features. It runs only in the pass for which none is chosen.
func newBenchOn(t testing.TB, kind s3server.Kind) *bench {
	if os.Getenv(s3server.Variable) != "" {
		t.Skipf("this is a test of %s, whatever %s says", kind, s3server.Variable) //nolint:forbidigo // it runs in that pass
	}
	return openBench(t, kind)
}

func openBench(t testing.TB, kind s3server.Kind) *bench {
	server, bucket := storagetest.Use(t, kind)
	b := &bench{S3: server, ws: grant.Workspace{Bucket: bucket, Prefix: "team/ws"}, t: t, ctx: t.Context()}
	b.opts.SoleWriter = !kind.Conditional()
	b.opts.PackAfter = time.Hour // so only restart writes packs, and no count of requests depends on the machine's speed
	b.ledger = must(ledger.Open(b.ctx, cmp.Or(ledgertest.Chosen(t), filepath.Join(t.TempDir(), "ledger.db"))))
	b.Gate = gate.New(b.S3.Store, b.ledger, b.opts)
	t.Cleanup(func() {
		b.Close()
		check(b.ledger.Close())
	})
	b.S3.Keys(t, b.ws.Bucket, "") // creates the bucket
	return b
}

// restart replaces the gate by one with cold caches, and forgets the requests so far.
func (b *bench) restart() {
	b.Close()
	b.Gate = gate.New(b.S3.Store, b.ledger, b.opts)
	b.S3.Proxy.Forget()
}

// start begins a run under a new grant, for an agent of its own.
func (b *bench) start(scope grant.Scope) *access.Run { return b.startAs("", scope) }

func (b *bench) startAs(kind api.RunKind, scope grant.Scope) *access.Run {
	id, now := api.NewID(), time.Now()
	claims, _, err := scope.Root(b.ws, "user", "agent-"+id, now)
	check(err)
	return b.startRun(ledger.NewRun{ID: id, Claims: claims, Info: api.RunInfo{Kind: kind}})
}

func (b *bench) startUnder(id string, claims *grant.Claims) *access.Run {
	return b.startRun(ledger.NewRun{ID: id, Claims: claims})
}

func (b *bench) startRun(r ledger.NewRun) *access.Run {
	id, claims, now := r.ID, r.Claims, time.Now()
	r.Caller = "user"
	check(b.ledger.AddGrant(b.ctx, claims, "token", now))
	check(b.ledger.StartRun(b.ctx, r, now))
	return &access.Run{ID: id, Claims: claims, Rules: must(claims.Rules()), Started: now, Fork: claims.ForkIDs}
}

// put writes a file as another tool would, and returns its version.
func (b *bench) put(path, content string) string {
	return must(b.S3.Direct.Put(b.ctx, b.ws.Bucket, b.ws.Key(path), []byte(content), storage.Header{}, storage.Condition{}))
}

// seed puts many files.
func (b *bench) seed(files map[string]string) {
	var group errgroup.Group
	group.SetLimit(16)
	for path, content := range files {
		group.Go(func() error {
			b.put(path, content)
			return nil
		})
	}
	check(group.Wait())
}

// publish commits new files as one cut of run, and returns their entries, sorted by path.
func (b *bench) publish(run *access.Run, files map[string]string) []api.Entry {
	cut := &api.Cut{ID: api.NewID()}
	var body strings.Builder
	var entries []api.Entry
	for _, path := range slices.Sorted(maps.Keys(files)) {
		e := api.Entry{Path: path, Size: int64(len(files[path])), Attr: api.Attr{Mode: api.TypeFile | 0o750, Mtime: 1234}}
		cut.Changes = append(cut.Changes, api.Change{Op: api.OpPut, Path: path, Attr: e.Attr, Content: []api.Piece{{Size: e.Size}}})
		body.WriteString(files[path])
		entries = append(entries, e)
	}
	for i, r := range must(b.Commits.Commit(b.ctx, run, cut, strings.NewReader(body.String()))).Results {
		entries[i].Version = r.Version
	}
	return entries
}

// listings returns what List sends, by directory.
func (b *bench) listings(run *access.Run, ahead int, dirs ...string) map[string]api.Listing {
	got := map[string]api.Listing{}
	check(b.View.List(b.ctx, run, api.ListRequest{Dirs: dirs, Ahead: ahead}, func(l api.Listing) error {
		if _, twice := got[l.Dir]; twice {
			b.t.Errorf("%q was listed twice", l.Dir)
		}
		got[l.Dir] = l
		return nil
	}))
	return got
}

// tree walks the workspace as a node does, asking for each directory that has not arrived yet. It returns every entry.
func (b *bench) tree(run *access.Run, ahead int) map[string]api.Entry {
	entries, known := map[string]api.Entry{}, map[string]api.Listing{}
	for queue := []string{""}; len(queue) > 0; queue = queue[1:] {
		if _, ok := known[queue[0]]; !ok {
			if len(known) > 0 && ahead == api.Everything {
				b.t.Errorf("a listing of everything left out %q", queue[0])
			}
			maps.Copy(known, b.listings(run, ahead, queue[0]))
		}
		for _, e := range known[queue[0]].Entries {
			entries[e.Path] = e
			if e.Type() == api.TypeDir {
				queue = append(queue, e.Path)
			}
		}
	}
	for dir := range known {
		if dir != "" && entries[dir].Type() != api.TypeDir {
			b.t.Errorf("%q was listed, but its parent does not show it", dir)
		}
	}
	return entries
}

// names returns the sorted paths of entries, with a slash after each directory.
func names(entries map[string]api.Entry) []string {
	var paths []string
	for path, e := range entries {
		if e.Type() == api.TypeDir {
			path += "/"
		}
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return paths
}

// read returns the content of each file, or else "!" and the code of its failure.
func (b *bench) read(run *access.Run, files ...api.Entry) []string {
	ranges := make([]api.Range, len(files))
	for i, e := range files {
		ranges[i] = api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size}
	}
	return b.readRanges(run, ranges...)
}

func (b *bench) readRanges(run *access.Run, ranges ...api.Range) []string {
	got, answered := make([]string, len(ranges)), 0
	check(b.View.Read(b.ctx, run, api.ReadRequest{Ranges: ranges}, func(i int, data []byte, failure *api.Error) error {
		got[i], answered = string(data), answered+1
		if failure != nil {
			got[i] += "!" + string(failure.Code)
		}
		return nil
	}))
	if answered != len(ranges) {
		b.t.Errorf("%d answers to %d ranges", answered, len(ranges))
	}
	return got
}

// events returns the run's events of one kind.
func (b *bench) events(run *access.Run, kind receipt.Kind) []receipt.Event {
	var events []receipt.Event
	check(b.ledger.Events(b.ctx, run.ID, func(e receipt.Event) error {
		if e.Kind == kind {
			events = append(events, e)
		}
		return nil
	}))
	return events
}
