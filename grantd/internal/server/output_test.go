package server_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func printed(offset int64, text string) []api.OutputPiece {
	return []api.OutputPiece{{Offset: offset, Stream: api.Stdout, Data: []byte(text)}}
}

func (w *fixture) output(by *api.Client, run string, from int64) (string, error) {
	var text strings.Builder
	err := by.Output(w.ctx, run, from, false, func(p api.OutputPiece) error { return errOf(text.Write(p.Data)) })
	return text.String(), err
}

func TestOutputIsForWhoeverCouldSeeTheCapture(t *testing.T) {
	w := newFixture(t)
	parent := w.mint(w.Remote("alice"), "planner", reading("src", "team"))
	child := must(w.delegate(w.Remote("planner"), parent, "builder", reading("team")))(t)
	run := must(w.start(w.Remote("node-2"), child, "builder"))(t)
	check(t, run.KeepOutput(w.ctx, printed(0, "the team's plans")))
	for _, name := range []string{"alice", "planner", "builder"} {
		want(t, "what "+name+" reads", must(w.output(w.Remote(name), run.ID(), 0))(t), "the team's plans")
	}
	wantError(t, errOf(w.output(w.Remote("bob"), run.ID(), 0)), api.CodeNotFound, "no run")
	must(w.Client.Revoke(w.ctx, w.claims(parent).ID))(t)
	for _, name := range []string{"auditor", "node-2", "planner", "builder"} {
		wantError(t, errOf(w.output(w.Remote(name), run.ID(), 0)), api.CodeDenied, "may hold files that "+name+" cannot read")
	}
	wantError(t, w.Client.As(run.ID()).KeepOutput(w.ctx, printed(16, "forged")), api.CodeNotFound, "has started no run")

	uncaptured := w.Run(w.mint(w.Client, "", grant.Scope{Capture: new(false)}))
	wantError(t, uncaptured.KeepOutput(w.ctx, printed(0, "x")), api.CodeDenied, "capture off")
}

func TestAFollowerOfOutputIsCutOffWithItsAuthority(t *testing.T) {
	var config *grantd.Config
	w := newFixture(t, func(c *grantd.Config) { config = c })
	run := must(w.start(w.Client, w.mint(w.Remote("alice"), "builder", asking), "builder"))(t)
	check(t, run.KeepOutput(w.ctx, printed(0, "before")))
	pieces, ended, alice := make(chan string, 2), make(chan error, 1), w.Remote("alice")
	go func() {
		ended <- alice.Output(w.ctx, run.ID(), 0, true, func(p api.OutputPiece) error { pieces <- string(p.Data); return nil })
	}()
	want(t, "the first piece", <-pieces, "before")

	policy := string(must(os.ReadFile(config.Policy))(t))
	check(t, os.WriteFile(config.Policy, []byte(strings.Replace(policy, `read: "s3://test",`, `read: "s3://test/docs",`, 1)), 0o600))
	wantError(t, <-ended, api.CodeDenied, "may hold files")
}

func TestOutputIsBoundedAndMovesToTheBucket(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) { c.History = conf.Duration(100 * time.Millisecond) })
	run := w.Run(w.mint(w.Client, "", everything))
	check(t, run.KeepOutput(w.ctx, printed(0, "one ")))
	check(t, run.KeepOutput(w.ctx, printed(0, "one two ")))
	check(t, run.KeepOutput(w.ctx, printed(0, "one ")))
	want(t, "the output after repeats", must(w.output(w.Client, run.ID(), 2))(t), "e two ")
	wantError(t, run.KeepOutput(w.ctx, []api.OutputPiece{{Stream: "stdin"}}), api.CodeInvalid, "stdout or stderr")

	block, end := strings.Repeat("x", api.MaxOutput/8), int64(8)
	for range 10 {
		check(t, run.KeepOutput(w.ctx, printed(end, block)))
		end += int64(len(block))
	}
	check(t, run.KeepOutput(w.ctx, printed(end, "last")))
	kept := must(w.output(w.Client, run.ID(), 0))(t)
	if len(kept) < api.MaxOutput || len(kept) > api.MaxOutput*21/20 || !strings.HasSuffix(kept, "xlast") {
		t.Errorf("%d bytes are kept", len(kept))
	}

	check(t, run.Finish(w.ctx, receipt.Exit{}))
	wantError(t, run.KeepOutput(w.ctx, printed(end+4, "late")), api.CodeConflict, "has finished")
	key := grant.Reserved + "/output/" + run.ID() + ".json"
	eventually(t, "the output to reach the bucket", func() bool { _, stored := w.Get(key); return stored })
	want(t, "whether the output is the same", must(w.output(w.Client, run.ID(), 0))(t) == kept, true)
	eventually(t, "the ledger to let go of it", func() bool {
		must(w.S3.DeleteObject(w.ctx, &s3.DeleteObjectInput{Bucket: &w.Workspace.Bucket, Key: aws.String(key)}))(t)
		return must(w.output(w.Client, run.ID(), end))(t) == ""
	})
}
