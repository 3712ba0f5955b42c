package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestRunIsRecordedOnce(t *testing.T) {
	w := newFixture(t)
	req := api.StartRequest{ID: api.NewID(), Token: w.Mint(everything), RunInfo: api.RunInfo{Kind: api.KindSandbox, Container: "c1"}}
	started := must(w.Client.StartRun(w.ctx, req))(t)
	run := w.Client.As(req.ID)
	staged := receipt.Event{Witness: receipt.Grantd, Seq: 1, Time: time.Now(), Kind: receipt.Staged, Path: "a"}
	must(w.commit(run, "a"))(t)
	want(t, "a repeated start", must(w.Client.StartRun(w.ctx, req))(t), started)
	for status := range 2 {
		check(t, run.Report(w.ctx, []receipt.Event{staged}))
		check(t, run.Finish(w.ctx, receipt.Exit{Workload: 3 + status}))
	}
	w.Run(req.Token)

	var log []string
	for _, e := range w.events(req.ID) {
		log = append(log, fmt.Sprint(e.Witness, " ", e.Seq, " ", e.Kind))
	}
	wantList(t, "the log", log, "node 1 staged", "grantd 1 published")
	runs := must(w.Client.Runs(w.ctx, api.RunFilter{Container: "c1"}))(t)
	if len(runs) != 1 || runs[0].State != api.StateFinished || runs[0].Exit.Workload != 3 || runs[0].Agent != grantdtest.Agent {
		t.Errorf("the container's runs are %+v", runs)
	}
}

func TestLastSkipsReadOnlyCommands(t *testing.T) {
	w := newFixture(t)
	token := w.Mint(everything)
	last := func() string { return must(w.Client.FindRun(w.ctx, "last"))(t).ID }
	sandbox := w.Run(token)
	viewer := api.StartRequest{ID: api.NewID(), Token: token, RunInfo: api.RunInfo{Kind: api.KindMount, View: sandbox.ID()[:10]}}
	command := api.StartRequest{ID: api.NewID(), Token: token, RunInfo: api.RunInfo{Kind: api.KindAPI}}
	must(w.Client.StartRun(w.ctx, viewer))(t)
	must(w.Client.StartRun(w.ctx, command))(t)
	want(t, "last", last(), sandbox.ID())
	must(w.commit(w.Client.As(command.ID), "a"))(t)
	want(t, "last, once the command has written", last(), command.ID)

	w.Workspace.Prefix = "elsewhere"
	viewer.ID, viewer.Token = api.NewID(), w.Mint(everything)
	wantError(t, errOf(w.Client.StartRun(w.ctx, viewer)), api.CodeInvalid, "the grant is for s3://test/elsewhere")
}

func TestWatchShowsOnlyWhatTheGrantDoes(t *testing.T) {
	w := newFixture(t)
	outer, outerWriter := w.Run(w.Mint(reading("team/src"))), w.Run(w.Mint(everything))
	w.Workspace.Prefix = "team"
	inner := w.Run(w.Mint(grant.Scope{Read: []string{"**"}, Write: []string{"/"}, Deny: []string{"*.pem"}}))
	nextOuter, _ := w.watch(outer, 0)
	nextInner, stop := w.watch(inner, 0)

	must(w.commit(outerWriter, "team/src/a", "team/src/k.pem", "team/docs/b", "team2/c", "d"))(t)
	wantList(t, "the outer run's news", nextOuter().Paths, "team/src/a", "team/src/k.pem")
	notice := nextInner()
	wantList(t, "the inner run's news", notice.Paths, "src/a", "docs/b")
	stop()

	must(w.commit(inner, "src/own"))(t)
	wantList(t, "the outer run's news", nextOuter().Paths, "team/src/own")
	// More notices than are read at once, none of them for the inner run.
	for i := range 20 {
		must(w.commit(outerWriter, fmt.Sprint("other/", i)))(t)
	}
	must(w.commit(outerWriter, "team/missed"))(t)
	w.Restart()
	nextInner, _ = w.watch(inner, notice.Seq)
	wantList(t, "the news after resuming", nextInner().Paths, "missed")
}

func TestSilentRunIsLostUntilItsNodeReturns(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) { c.LostAfter = grant.Duration(300 * time.Millisecond) })
	token := w.Mint(everything)
	watching, silent := w.Run(token), w.Run(token)
	state := func(run *api.RunClient) api.RunState { return must(w.Client.FindRun(w.ctx, run.ID()))(t).State }
	beats := make(chan struct{}, 1000)
	go func() { _ = watching.Watch(w.ctx, 0, func(api.Notice) error { beats <- struct{}{}; return nil }) }() // ends with the test
	<-beats
	eventually(t, "the run to be lost", func() bool { return state(silent) == api.StateLost })
	<-beats
	want(t, "the watching run's state", state(watching), api.StateRunning)

	w.watch(silent, 0)
	eventually(t, "the run to be found", func() bool { return state(silent) == api.StateRunning })
}

func TestHistoryExpiresByItself(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) { c.History = grant.Duration(time.Second) })
	w.Put("a", "old")
	versions := func() (n int) {
		list := must(w.S3.ListObjectsV2(w.ctx, &s3.ListObjectsV2Input{Bucket: &w.Workspace.Bucket, Prefix: aws.String(".grantfs/")}))(t)
		for _, o := range list.Contents {
			if strings.Contains(*o.Key, "history") {
				n++
			}
		}
		return n
	}
	must(w.Client.Workspace(w.Mint(everything)).Delete(w.ctx, "a", api.AnyVersion))(t)
	kept := false
	for _, r := range w.Proxy.Requests() {
		kept = kept || strings.Contains(r.Key, "history")
	}
	want(t, "a version having been kept", kept, true)
	eventually(t, "history to expire", func() bool { return versions() == 0 })
}

func BenchmarkStartAndFinish(b *testing.B) {
	d := grantdtest.Start(b)
	token := d.Mint(everything)
	for b.Loop() {
		check(b, d.Run(token).Finish(b.Context(), receipt.Exit{}))
	}
}

func BenchmarkCallAsRun(b *testing.B) {
	d := grantdtest.Start(b)
	run := d.Run(d.Mint(everything))
	for b.Loop() {
		must(run.Token(b.Context()))(b)
	}
}

func BenchmarkRevocationToWatch(b *testing.B) {
	d := grantdtest.Start(b)
	for b.Loop() {
		b.StopTimer()
		token := d.Mint(everything)
		run, id := d.Run(token), must(grant.Parse(token))(b).ID
		err := run.Watch(b.Context(), 0, func(n api.Notice) error {
			if n.Kind == api.NoticeRevoked {
				return &api.Error{Code: api.CodeRevoked}
			}
			b.StartTimer()
			return errOf(d.Client.Revoke(b.Context(), id))
		})
		if api.CodeOf(err) != api.CodeRevoked {
			b.Fatal(err)
		}
	}
}
