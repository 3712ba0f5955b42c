package server_test

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// withCapture returns a sandbox of alice's that has written files, and has a capture, private state and output.
func (w *fixture) withCapture(mode grant.Mode, paths ...string) *api.RunClient {
	t := w.t
	run := must(w.start(w.Client, w.mint(w.Remote("alice"), "builder", grant.Scope{Write: []string{"team"}, Mode: mode}), "builder"))(t)
	if len(paths) > 0 {
		must(w.commit(run, paths...))(t)
	}
	note := api.Change{Op: api.OpPut, Path: "outputs/rootfs/" + run.ID() + "/fs/tmp/note", Content: []api.Piece{{Size: 4}}}
	must(run.Commit(w.ctx, &api.Cut{ID: api.NewID(), Capture: true, Changes: []api.Change{note}},
		func(_ int, out io.Writer) error { return errOf(io.WriteString(out, "note")) }))(t)
	check(t, run.KeepPrivate(w.ctx, api.PrivateState{Size: 1}, strings.NewReader("x")))
	check(t, run.KeepOutput(w.ctx, printed(0, "done")))
	return run
}

func (w *fixture) usage(reader *api.RunClient) map[api.Use]api.Usage {
	uses := map[api.Use]api.Usage{}
	for _, u := range must(reader.Usage(w.ctx))(w.t) {
		uses[u.Use] = u
	}
	return uses
}

func (w *fixture) listed(run string) bool {
	return slices.ContainsFunc(must(w.Client.Runs(w.ctx, api.RunFilter{}))(w.t), func(r api.Run) bool { return r.ID == run })
}

func TestARemovedRunLeavesItsFilesAndItsReceipt(t *testing.T) {
	w := newFixture(t)
	operator := w.Run(w.mint(w.Client, "", everything))
	remove := func(run *api.RunClient, force bool) error {
		return errOf(w.Client.RemoveRun(w.ctx, run.ID(), api.RemoveRunRequest{Force: force}))
	}
	reviewed, unpublished, run := w.withCapture(grant.Review, "team/held"), w.withCapture(grant.Review), w.withCapture(grant.Direct, "team/a")
	wantError(t, remove(run, true), api.CodeConflict, "it is running")
	check(t, reviewed.Finish(w.ctx, receipt.Exit{}))
	check(t, unpublished.Finish(w.ctx, receipt.Exit{Unpublished: true}))
	check(t, run.Finish(w.ctx, receipt.Exit{}))
	before := w.usage(operator)
	want(t, "the captures", before[api.UseCaptures], api.Usage{Use: api.UseCaptures, Objects: 1, Bytes: 4})
	want(t, "the files", before[api.UseFiles].Objects, 2)
	want(t, "the private states", before[api.UsePrivate].Objects, 3)
	narrow := w.Run(w.mint(w.Client, "", grant.Scope{Read: []string{"**"}, Deny: []string{"*.pem"}}))
	wantError(t, errOf(narrow.Usage(w.ctx)), api.CodeDenied, "does not read all")

	wantError(t, errOf(w.Remote("alice").RemoveRun(w.ctx, run.ID(), api.RemoveRunRequest{})), api.CodeDenied, "administrator")
	wantError(t, remove(reviewed, true), api.CodeConflict, "wait for review")
	wantError(t, remove(unpublished, false), api.CodeConflict, "--force")
	must(operator.Discard(w.ctx, api.HeldRequest{Run: reviewed.ID(), Paths: []string{"team/held"}}))(t)
	check(t, remove(reviewed, false))
	check(t, remove(unpublished, true))
	check(t, remove(run, false))

	wantList(t, "the workspace", w.Paths(), "outputs/rootfs/.gitignore", "team/a")
	want(t, "the capture's directory", len(must(operator.Stat(w.ctx, "outputs/rootfs/"+run.ID()))(t)), 0)
	after := w.usage(operator)
	want(t, "the held and private objects", after[api.UseHeld].Objects+after[api.UsePrivate].Objects, 0)
	want(t, "the run's being listed", w.listed(run.ID()), false)
	want(t, "the last run", must(w.Client.FindRun(w.ctx, "last"))(t).ID, narrow.ID())
	wantError(t, errOf(w.output(w.Client, run.ID(), 0)), api.CodeNotFound, "was removed")
	wantError(t, errOf(w.commit(unpublished, "team/late")), api.CodeNotFound, "was removed")

	// A later run that names it must not cause a new receipt, which would have no events.
	retry := api.StartRequest{ID: api.NewID(), Token: w.mint(w.Client, "", everything)}
	retry.Kind, retry.Follows = api.KindSandbox, receipt.Link{Run: run.ID(), As: receipt.Retry}
	must(w.Client.StartRun(w.ctx, retry))(t)
	events := must(w.Remote("alice").Receipt(w.ctx, run.ID()))(t).Events
	want(t, "whether the receipt has the change", slices.ContainsFunc(events, func(e receipt.Entry) bool { return e.Path == "team/a" }), true)
}

func TestRetentionRemovesOldRunsButNotHeldChanges(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) {
		c.History = conf.Duration(200 * time.Millisecond)
		c.Retention = c.History
	})
	operator := w.Run(w.mint(w.Client, "", everything))
	held, old := w.withCapture(grant.Review, "team/held"), w.withCapture(grant.Direct, "team/a")
	check(t, held.Finish(w.ctx, receipt.Exit{}))
	check(t, old.Finish(w.ctx, receipt.Exit{}))
	eventually(t, "the old run to go", func() bool { return !w.listed(old.ID()) })
	wantList(t, "the workspace", w.Paths(), "outputs/rootfs/.gitignore", "team/a")
	want(t, "the held run's output", must(w.output(w.Client, held.ID(), 0))(t), "done")
	must(operator.Apply(w.ctx, api.HeldRequest{Run: held.ID(), Paths: []string{"team/held"}}))(t)
	eventually(t, "all but the running run to go, and the output", func() bool {
		return len(must(w.Client.Runs(w.ctx, api.RunFilter{}))(t)) == 1 && w.usage(operator)[api.UseOutput].Objects == 0
	})
	wantList(t, "the workspace", w.Paths(), "outputs/rootfs/.gitignore", "team/a", "team/held")
}
