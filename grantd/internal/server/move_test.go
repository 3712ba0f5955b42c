package server_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func briefHistory(c *grantd.Config) { c.History = conf.Duration(200 * time.Millisecond) }

// awaitMove returns once grantd reads the run's log from the bucket.
func (w *fixture) awaitMove(run string) {
	eventually(w.t, "the log to move", func() bool {
		w.Proxy.Forget()
		w.events(run)
		w.events(run) // the move itself reads the receipt once
		return w.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Key("receipts/"+run)) > 1
	})
}

func TestAnOldRunLooksTheSameOnceItsRowsHaveLeftTheLedger(t *testing.T) {
	w := newFixture(t, briefHistory)
	run := w.withCapture("", "team/a", "team/deep/b")
	check(t, run.Report(w.ctx, []receipt.Event{
		{Seq: 1, Time: time.Now(), Kind: receipt.Read, Path: "team/input", Version: "v"}, {Seq: 2, Time: time.Now(), Kind: receipt.Exec, Target: "sidecar"},
	}))
	// A run that follows it keeps its log in the ledger.
	retry := api.StartRequest{ID: api.NewID(), Token: w.mint(w.Client, "", everything)}
	retry.Kind, retry.Follows = api.KindSandbox, receipt.Link{Run: run.ID(), As: receipt.Retry}
	must(w.Client.StartRun(w.ctx, retry))(t)
	check(t, run.Finish(w.ctx, receipt.Exit{}))

	operator := w.Run(w.mint(w.Client, "", everything))
	file := must(operator.Stat(w.ctx, "team/deep/b"))(t)[0]
	look := func() string {
		var private bytes.Buffer
		check(t, w.Client.CopyPrivate(w.ctx, &private, run.ID(), ""))
		views := []any{
			w.events(run.ID()), must(report.Summarize(w.ctx, w.Client, run.ID()))(t), private.String(),
			must(report.SummarizeFrom(w.ctx, w.Client, run.ID(), &api.LogPosition{Node: 1, Grantd: 1}))(t),
			must(report.Explain(w.ctx, w.Client, run.ID(), "team/a", false))(t),
			must(operator.Published(w.ctx, api.Selection{Run: run.ID()}))(t),
		}
		for version, authors := range map[string]int{file.Version: 1, "another": 0} {
			want(t, "the authors", len(must(operator.Authors(w.ctx, []api.Source{{Path: file.Path, Version: version}}))(t)), authors)
		}
		for filter, runs := range map[api.RunFilter]int{
			{Path: "team"}: 1, {Path: "team/deep"}: 1, {Path: "team/a"}: 1, {Container: "sidecar"}: 1,
			{Path: "team/de"}: 0, {Path: "team/input"}: 0, {Path: "sidecar"}: 0,
		} {
			want(t, fmt.Sprintf("the runs with %+v", filter), len(must(w.Client.Runs(w.ctx, filter))(t)), runs)
		}
		return string(must(json.Marshal(views))(t))
	}
	before, log := look(), logOf(w.verified(run.ID()))
	check(t, w.Client.As(retry.ID).Finish(w.ctx, receipt.Exit{}))
	w.awaitMove(run.ID())
	eventually(t, "the effects to move", func() bool { return w.usage(operator)[api.UseEffects].Objects > 0 })
	want(t, "what is shown of the run", look(), before)

	// Its log can still grow, and its next receipt has all of it.
	check(t, run.Report(w.ctx, []receipt.Event{{Seq: 3, Time: time.Now(), Kind: receipt.Read, Path: "team/late", Version: "v"}}))
	wantList(t, "the next receipt's log", logOf(w.verified(run.ID())), append(log, "read team/late")...)
	undone := must(operator.Undo(w.ctx, api.UndoRequest{Selection: api.Selection{Run: run.ID()}}))(t)
	want(t, "the files that an undo removes", len(undone), 2)
}

func TestAChangedReceiptIsNeverTakenForTheLog(t *testing.T) {
	w := newFixture(t, briefHistory)
	run := w.withCapture("", "team/a")
	check(t, run.Finish(w.ctx, receipt.Exit{}))
	w.awaitMove(run.ID())
	key := ".grantfs/receipts/" + run.ID() + "/1.json"
	text, _ := w.Get(key)
	read := func() error { return w.Client.Events(w.ctx, run.ID(), func(receipt.Event) error { return nil }) }

	w.Put(key, strings.ReplaceAll(text, "team/a", "team/z"))
	wantError(t, read(), api.CodeConflict, "missing or changed")
	w.Put(key, text)
	check(t, read())
	must(w.S3.DeleteObject(w.ctx, &s3.DeleteObjectInput{Bucket: &w.Workspace.Bucket, Key: new(w.Workspace.Key(key))}))(t)
	wantError(t, read(), api.CodeConflict, "missing or changed")
	must(w.Client.RemoveRun(w.ctx, run.ID(), api.RemoveRunRequest{}))(t)
}
