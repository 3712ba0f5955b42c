package integration

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
)

// noise is what one row of BenchmarkNeighbours runs beside the quiet run.
type noise struct {
	*neighbourhood
	b   *testing.B
	ctx context.Context
	// calls counts the calls of a flood that have succeeded.
	calls   atomic.Int64
	callers sync.WaitGroup
}

const (
	slowRate     = 1 << 20
	floodCallers = 256
)

var noises = []struct {
	name  string
	start func(*noise)
}{
	{"nothing", func(*noise) {}},
	{"slow-export", func(n *noise) { n.commands(n.SlowLink(slowRate/8), 1, n.export) }},
	{"4-slow-downloads", func(n *noise) { n.commands(n.SlowLink(slowRate/8), 4, n.download) }},
	{"16-slow-uploads", func(n *noise) { n.commands(n.SlowLink(slowRate), 16, n.upload) }},
	{"stopped-clients", func(n *noise) {
		link, stopped, _ := n.StoppingLink(1 << 20)
		n.commands(link, 8, n.export)
		n.commands(link, 32, n.upload)
		n.Eventually("every transfer to stop", func() bool { return stopped() >= 8*8+32 })
	}},
	{"flood-of-small-reads", func(n *noise) { n.flood(1, floodCallers, n.read(1<<10, 1)) }},
	{"flood-of-batch-reads", func(n *noise) { n.flood(1, 32, n.read(1<<10, 1000)) }},
	{"flood-of-large-reads", func(n *noise) { n.flood(1, 32, n.read(api.MaxRangeSize, 1)) }},
	{"flood-of-small-cuts", func(n *noise) { n.flood(64, 64, n.cut(1<<10)) }},
	{"flood-of-large-cuts", func(n *noise) { n.flood(8, 8, n.cut(32<<20)) }},
	{"flood-of-ledger-calls", func(n *noise) {
		n.flood(1, floodCallers, func(run *api.RunClient) error {
			_, err := run.Delegate(n.ctx, api.Delegation{Agent: rig.Agent, Scope: grant.Scope{Read: []string{"data"}}})
			if api.CodeOf(err) != api.CodeUnavailable { // a grant has only so many children
				return nil
			}
			return err
		})
	}},
	{"flood-of-searches", func(n *noise) {
		n.flood(1, 32, func(run *api.RunClient) error {
			return run.Workspace().Search(n.ctx, api.SearchRequest{Pattern: `\w+\s\d+x`, Glob: "text"}, func(api.Match) error { return nil })
		})
	}},
	{"flood-over-256-grants", func(n *noise) { n.flood(floodCallers, floodCallers, n.read(1<<10, 1)) }},
}

// BenchmarkNeighbours times a mount's cold read of three bytes, and its sync of as many, alone and then beside each kind of
// neighbour, with S3 20 ms away. store-ms is how much longer the store itself then takes over a request.
func BenchmarkNeighbours(b *testing.B) {
	for _, kind := range noises {
		b.Run(kind.name, func(b *testing.B) {
			n := &noise{neighbourhood: newNeighbourhood(rig.New(b, rig.Options{Timeout: time.Hour}), 64<<20), b: b}
			n.Put("noisy/text", strings.Repeat("some words, and 1234 digits\n", 1<<15))
			n.Proxy.SetDelay(20 * time.Millisecond)
			writer := n.startRuns("quiet", 1)[0]
			alone, beside := medians{}, medians{}
			for range 11 {
				n.probe(writer, alone)
			}

			ctx, stop := context.WithCancel(b.Context())
			defer n.end()
			defer stop()
			n.ctx = ctx
			kind.start(n)
			time.Sleep(time.Second)
			n.calls.Store(0)
			for b.Loop() {
				n.probe(writer, beside)
			}
			ms := func(m medians, name string) float64 {
				return slices.Sorted(slices.Values(m[name]))[len(m[name])/2].Seconds() * 1000
			}
			b.ReportMetric(0, "ns/op")
			for _, name := range []string{"read", "sync"} {
				b.ReportMetric(ms(beside, name), name+"-ms")
				b.ReportMetric(ms(beside, name)/ms(alone, name), name+"-ratio")
			}
			b.ReportMetric(ms(beside, "store")-ms(alone, "store"), "store-ms")
			b.ReportMetric(float64(n.calls.Load())/b.Elapsed().Seconds(), "flood-calls/s")
			b.ReportMetric(float64(n.PeakMemory(n.Grantd.PID())>>20), "grantd-MiB")
		})
	}
}

// probe times the quiet run once. The file that it reads is new, so no cache has it.
func (n *noise) probe(writer *api.RunClient, m medians) {
	name := api.NewID()
	_, err := newTextCut(name[:3], name).send(writer)
	n.Check(err)
	n.Eventually("the file to show", func() bool {
		_, err := os.Stat(n.quiet.Path(name))
		return err == nil
	})
	m.time("read", func() { n.ReadFile(n.quiet.Path(name)) })
	n.WriteFile(n.quiet.Path(name+".reply"), "two")
	m.time("sync", func() { n.quiet.Sync().OK() })
	m.time("store", func() {
		resp, err := http.Get(n.Proxy.URL + "/" + rig.Bucket + "/quiet/small") //nolint:noctx // the rig has a timeout
		n.Check(err)
		_, err = io.Copy(io.Discard, resp.Body)
		n.Check(err)
		n.Check(resp.Body.Close())
	})
	n.Proxy.Forget()
}

// commands starts count commands on the far side of a link, which last until the row ends.
func (n *noise) commands(link *rig.Link, count int, args func() []string) {
	for range count {
		a := args()
		p := n.over(link, noisyWorkspace, a[0], a[1:]...)
		n.callers.Go(func() {
			<-n.ctx.Done()
			if p.Ended() {
				n.b.Errorf("a neighbour has ended early: %.300s", p.Output())
			}
			p.Signal(syscall.SIGKILL)
		})
	}
}

// end waits until the neighbours have left, and grantd has cleared up after them.
func (n *noise) end() {
	n.callers.Wait()
	n.Eventually("grantd to abort the uploads", func() bool {
		return !slices.ContainsFunc(n.Leftovers(), func(what string) bool { return strings.Contains(what, "upload") })
	})
}

func (n *noise) export() []string   { return []string{"export", n.TempDir(), "data"} }
func (n *noise) download() []string { return []string{"cat", "data/large"} }
func (n *noise) upload() []string   { return []string{"put", "up/" + api.NewID(), n.large} }

// startRuns starts a run under a new root grant and, for a count above one, the others under grants delegated from it.
func (n *noise) startRuns(prefix string, count int) []*api.RunClient {
	client, err := api.New(rig.GrantdSocket)
	n.Check(err)
	scope := grant.Scope{Read: []string{"**"}, Write: []string{"/"}}
	minted, err := client.Mint(n.b.Context(), api.MintRequest{Workspace: grant.Workspace{Bucket: rig.Bucket, Prefix: prefix}, Agent: rig.Agent, Scope: scope})
	runs := make([]*api.RunClient, count)
	for i := range runs {
		if i > 0 {
			minted, err = runs[0].Delegate(n.b.Context(), api.Delegation{Agent: rig.Agent, Scope: scope})
		}
		n.Check(err)
		runs[i], err = startRun(client, minted.Token)
		n.Check(err)
	}
	return runs
}

// flood has callers, spread over grants, repeat a call without a pause until the row ends.
func (n *noise) flood(grants, callers int, call func(*api.RunClient) error) {
	runs := n.startRuns("noisy", grants)
	for i := range callers {
		client, err := api.New(rig.GrantdSocket)
		n.Check(err)
		n.callers.Go(func() {
			for run := client.As(runs[i%grants].ID()); n.ctx.Err() == nil; n.calls.Add(1) {
				if err := call(run); err != nil && n.ctx.Err() == nil {
					n.b.Errorf("a neighbour's call failed: %v", err)
					return
				}
			}
		})
	}
}

// read returns a call that reads count ranges of the large file.
func (n *noise) read(size int64, count int) func(*api.RunClient) error {
	entries, err := n.startRuns("noisy", 1)[0].Stat(n.ctx, "data/large")
	n.Check(err)
	ranges := slices.Repeat([]api.Range{{Source: api.Source{Path: "data/large", Version: entries[0].Version}, Size: size}}, count)
	buf := make([]byte, size) // all callers share it, since none looks at the bytes
	return func(run *api.RunClient) error {
		return run.ReadInto(n.ctx, ranges, buf, func(_ int, _ []byte, failure error) error { return failure })
	}
}

// cut returns a call that publishes a new file.
func (n *noise) cut(size int) func(*api.RunClient) error {
	text := n.ReadFile(n.large)[:size]
	return func(run *api.RunClient) error {
		_, err := newTextCut(text, fmt.Sprint("up/", api.NewID())).send(run)
		return err
	}
}
