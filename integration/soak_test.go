package integration

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var (
	soakRuns   = flag.Int("soak.runs", 120, "how many runs TestSoak makes")
	soakLedger = flag.Bool("soak.ledger", false, "have TestSoak also copy a run's rows 100,000 times, which is quicker than making runs")
)

// soak is a grantd that has had many runs, all in one workspace.
type soak struct {
	*rig.Rig
	client *api.Client
	runs   int
}

// run makes the calls of a sandbox that writes a file, prints a line and leaves a capture. Containers would take hours.
func (s *soak) run(ctx context.Context, n int) error {
	scope := grant.Scope{Read: []string{"**"}, Write: []string{"work"}}
	minted, err := s.client.Mint(ctx, api.MintRequest{Workspace: grant.Workspace{Bucket: rig.Bucket}, Agent: rig.Agent, Scope: scope})
	if err != nil {
		return err
	}
	req := api.StartRequest{ID: api.NewID(), Token: minted.Token, Agent: rig.Agent}
	req.Kind, req.Container = api.KindSandbox, api.NewID()
	if _, err := s.client.StartRun(ctx, req); err != nil {
		return err
	}
	run := s.client.As(req.ID)
	for capture, path := range map[bool]string{false: fmt.Sprintf("work/%d/%d", n/100, n), true: "outputs/rootfs/" + req.ID + "/manifest.json"} {
		cut := &api.Cut{ID: api.NewID(), Capture: capture, Changes: []api.Change{{Op: api.OpPut, Path: path, Content: []api.Piece{{Size: 2}}}}}
		_, err := run.Commit(ctx, cut, func(_ int, w io.Writer) error {
			_, err := io.WriteString(w, "{}")
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := run.KeepOutput(ctx, []api.OutputPiece{{Stream: api.Stdout, Data: []byte("done\n")}}); err != nil {
		return err
	}
	if err := run.Finish(ctx, receipt.Exit{}); err != nil {
		return err
	}
	claims, err := grant.Parse(minted.Token)
	if err != nil {
		return err
	}
	return s.client.Release(ctx, claims.ID)
}

// growTo makes runs until there have been n, and returns what each has cost with its receipt and its share of the index.
func (s *soak) growTo(n int) (each cost) {
	count, cpu, start := n-s.runs, threadTime(s.Rig, s.Grantd.PID()), time.Now()
	collect := func() int {
		requests := s.Proxy.Count()
		s.Proxy.Forget()
		each.requests += requests
		return requests
	}
	s.Proxy.Forget()
	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(8)
	for ; s.runs < n; s.runs++ {
		i := s.runs
		group.Go(func() error { return s.run(ctx, i) })
		collect()
	}
	s.Check(group.Wait())
	each.time = time.Since(start)
	s.Eventually("grantd to be idle", func() bool {
		time.Sleep(1500 * time.Millisecond) // it looks for receipts to seal every second
		return collect() == 0
	})
	cpu = threadTime(s.Rig, s.Grantd.PID()) - cpu
	return cost{each.requests / count, each.time / time.Duration(count), cpu / time.Duration(count)}
}

// cost is what one command takes.
type cost struct {
	requests  int
	time, cpu time.Duration
}

// measure returns the least of each cost over some tries, which leaves out what others add. The receipts that follow a
// command, and the index's merges, are not counted.
func (s *soak) measure(command []string) cost {
	least := cost{1 << 30, time.Hour, time.Hour}
	for range 3 {
		s.Proxy.Forget()
		cpu, start := threadTime(s.Rig, s.Grantd.PID()), time.Now()
		s.Grantfs(command...).OK()
		least.time, least.cpu = min(least.time, time.Since(start)), min(least.cpu, threadTime(s.Rig, s.Grantd.PID())-cpu)
		least.requests = min(least.requests, s.Proxy.Count()-s.Proxy.Count(s3proxy.Key(".grantfs/receipts/"))-s.Proxy.Count(s3proxy.Key(".grantfs/index/")))
	}
	return least
}

// threadTime returns the CPU time of a process's threads, more finely than cpuOf.
func threadTime(r *rig.Rig, pid int) (total time.Duration) {
	tasks, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	r.Check(err)
	for _, task := range tasks {
		var ran time.Duration
		if text, err := os.ReadFile(task); err == nil { // or else the thread has ended
			_, err = fmt.Sscan(string(text), &ran)
			r.Check(err)
		}
		total += ran
	}
	return total
}

// TestSoak compares a grantd after many runs with the same one after a few. It judges requests and memory, and with -v prints
// times too.
func TestSoak(t *testing.T) {
	r := rig.New(t, rig.Options{Timeout: 5*time.Minute + time.Duration(*soakRuns)*time.Second})
	client, err := api.New(rig.GrantdSocket)
	r.Check(err)
	s := &soak{Rig: r, client: client}
	r.Put("src/a", "a")
	commands := []string{
		"run WORKSPACE IMAGE -- cp -f src/a /tmp", "run WORKSPACE --read src IMAGE -- ls . outputs",
		"run WORKSPACE --read src IMAGE -- mktemp -p outputs", "runs ls", "runs ls --held", "runs ls --path work/0/0",
		"runs ls --agent " + rig.Agent, "runs show last", "grant ls", "grant ls --all --limit 20", "requests ls --all", "fork ls WORKSPACE", "ps",
		"ws ls WORKSPACE src", "ws ls WORKSPACE --shallow",
	}
	expand := strings.NewReplacer("WORKSPACE", "--workspace "+rig.Workspace, "IMAGE", r.Busybox())
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "RUNS\tCOMMAND\tREQUESTS\tTIME\tGRANTD'S CPU")
	first, firstMemory := map[string]cost{}, int64(0)
	sizes := []int{min(*soakRuns/2, 1000), *soakRuns}
	if *soakLedger {
		sizes = append(sizes, *soakRuns+100_000)
	}
	for _, runs := range sizes {
		note := func(what string, c cost) {
			fmt.Fprintf(w, "%d\t%s\t%d\t%v\t%v\n", runs, what, c.requests, c.time.Round(time.Millisecond), c.cpu.Round(100*time.Microsecond))
			if before, known := first[what]; !known {
				first[what] = c
			} else if c.requests > before.requests*3/2+5 { // what a node lists ahead, and when the index merges, depends on timing
				t.Errorf("`%s` takes %d requests after %d runs, and took %d", what, c.requests, runs, before.requests)
			}
		}
		if runs <= *soakRuns {
			note("each run so far", s.growTo(runs))
		} else {
			last := lastRun(r).ID
			r.Grantd.Stop()
			addOldRuns(r, last)
			r.Grantd.Start()
		}
		memory := r.PeakMemory(r.Grantd.PID())
		for _, command := range commands {
			note(command, s.measure(strings.Fields(expand.Replace(command))))
		}
		fmt.Fprintf(w, "%d\tgrantd's peak memory\t%d MiB\t\t\n", runs, memory>>20)
		firstMemory = cmp.Or(firstMemory, memory)
		// Its caches take a while to fill.
		if memory > firstMemory+128<<20 {
			t.Errorf("grantd's memory has grown from %d to %d MiB", firstMemory>>20, memory>>20)
		}
	}
	r.Check(w.Flush())
	t.Log("\n" + table.String())
}
