package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// BenchmarkReplicas gives the figures for replicas in docs/performance.md.
func BenchmarkReplicas(b *testing.B) {
	r := newReplicated(b, "", func(_ *rig.Rig, direct string) string { return direct })
	single, err := api.New(rig.GrantdSocket)
	r.Check(err)
	b.Run("revocation", func(b *testing.B) { benchRevocation(b, r.For(b)) })
	b.Run("runs/sqlite", func(b *testing.B) { benchRuns(b, r.For(b), single) })
	b.Run("runs/one-replica", func(b *testing.B) {
		r.b.Stop() // otherwise this replica would sign half of the receipts
		defer r.b.Start()
		benchRuns(b, r.For(b), r.a.Client)
	})
	b.Run("runs/two-replicas", func(b *testing.B) { benchRuns(b, r.For(b), r.a.Client, r.b.Client) })
}

// benchRevocation times from the start of the call that revokes at one replica to the notice on a watch at the other.
func benchRevocation(b *testing.B, r *replicated) {
	var delays []time.Duration
	done := errors.New("revoked")
	for b.Loop() {
		token, id := r.mint(r.a.Client, writeAll)
		run, err := startRun(r.b.Client, token)
		r.Check(err)
		var began time.Time
		err = run.Watch(b.Context(), 0, func(n api.Notice) (err error) {
			if n.Kind == api.NoticeRevoked {
				return done
			} else if began.IsZero() {
				time.Sleep(rand.N(100 * time.Millisecond)) // otherwise each revocation would come just after a poll
				began = time.Now()
				_, err = r.a.Revoke(b.Context(), id)
			}
			return err
		})
		if !errors.Is(err, done) {
			b.Fatal(err)
		}
		delays = append(delays, time.Since(began))
	}
	slices.Sort(delays)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(delays[len(delays)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(delays[len(delays)-1].Seconds()*1000, "worst-ms")
}

// benchRuns has 16 nodes make runs, each in a workspace of its own, until all have their receipts.
func benchRuns(b *testing.B, r *replicated, replicas ...*api.Client) {
	prefix := api.NewID()
	grantd, database := cpuOf(r.PIDs("grantd")), cpuOf(r.PIDs("postgres"))
	b.ResetTimer()
	var next atomic.Int64
	var nodes errgroup.Group
	for node := range 16 {
		nodes.Go(func() (err error) {
			for i := next.Add(1); i <= int64(b.N) && err == nil; i = next.Add(1) {
				err = wholeRun(b.Context(), replicas[node%len(replicas)], grant.Workspace{Bucket: rig.Bucket, Prefix: fmt.Sprint(prefix, "/", i)})
			}
			return err
		})
	}
	r.Check(nodes.Wait())
	r.Eventually("the receipts", func() bool {
		return r.Proxy.Count(s3proxy.Is(s3proxy.Put), s3proxy.Key(prefix), s3proxy.Key("/receipts/")) >= b.N
	})
	b.StopTimer()
	n := float64(b.N)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(n/b.Elapsed().Seconds(), "runs/s")
	b.ReportMetric((cpuOf(r.PIDs("grantd"))-grantd).Seconds()*1000/n, "grantd-cpu-ms/run")
	b.ReportMetric((cpuOf(r.PIDs("postgres"))-database).Seconds()*1000/n, "postgres-cpu-ms/run")
}

// wholeRun makes the calls of a sandbox that is given a new grant and writes one file.
func wholeRun(ctx context.Context, at *api.Client, ws grant.Workspace) error {
	minted, err := at.Mint(ctx, api.MintRequest{Workspace: ws, Agent: rig.Agent, Scope: writeAll})
	if err != nil {
		return err
	}
	run, err := startRun(at, minted.Token)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _ = run.Watch(ctx, 0, func(api.Notice) error { return nil }) }() // it returns when the context is cancelled
	if published, err := newTextCut("result", "outputs/result").send(run); err != nil || published != 1 {
		return fmt.Errorf("published %d files: %w", published, err)
	}
	return errors.Join(
		run.Report(ctx, []receipt.Event{{Seq: 1, Time: time.Now(), Kind: receipt.Exec, Target: run.ID()}}),
		run.Finish(ctx, receipt.Exit{}))
}

// cpuOf returns the CPU time of processes and of their children that have ended.
func cpuOf(pids []int) (total time.Duration) {
	for _, pid := range pids {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if err != nil {
			continue // it has ended, and counts for its parent
		}
		_, after, _ := strings.Cut(string(stat), ") ")
		for _, field := range strings.Fields(after)[11:15] {
			ticks, _ := strconv.Atoi(field) // the kernel's own numbers always parse
			total += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return total
}
