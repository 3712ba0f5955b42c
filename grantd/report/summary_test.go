package report

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const runID = "7f3a9c21000000000000"

var (
	sandbox  = api.RunInfo{Kind: api.KindSandbox, Node: "n1"}
	live     = api.Run{ID: runID, RunInfo: sandbox, State: api.StateRunning}
	finished = api.Run{ID: runID, RunInfo: sandbox, State: api.StateFinished, Exit: &receipt.Exit{}}
)

// timed gives events times in their order.
func timed(events ...receipt.Event) []receipt.Event {
	for i := range events {
		events[i].Time = time.Unix(int64(i), 0)
	}
	return events
}

func summarize(run api.Run, events ...receipt.Event) Summary {
	var log Log
	for _, e := range timed(events...) {
		log.add(e)
	}
	return log.Summary(run)
}

func did(kind receipt.Kind, path string) receipt.Event { return receipt.Event{Kind: kind, Path: path} }

func refused(action grant.Action, path, hint string) receipt.Event {
	return receipt.Event{Kind: receipt.Refused, Action: action, Path: path, Reason: "no rule allows it", Hint: hint}
}

func TestSummary(t *testing.T) {
	got := summarize(finished,
		did(receipt.Read, "src/main.go"),
		refused(grant.Read, ".git", "--read .git"),
		refused(grant.Read, "docs/new.md", "--read docs"),
		refused(grant.Write, "docs/new.md", "--write docs"),
		refused(grant.Read, "outputs/sub", "--read outputs"),
		refused(grant.Read, "outputs/sub/a", "--read outputs"),
		did(receipt.Staged, "outputs/tmp"),
		receipt.Event{Kind: receipt.Published, Path: "outputs/sub/a", Size: 10},
		receipt.Event{Kind: receipt.Published, Path: "outputs/sub/a", Size: 2048},
		did(receipt.Published, "build/old"),
		did(receipt.Deleted, "build/old"),
		receipt.Event{Kind: receipt.Captured, Path: "outputs/rootfs/" + runID + "/fs/tmp/note", Size: 5},
		did(receipt.Captured, "outputs/rootfs/"+runID+"/manifest.json"),
		did(receipt.Captured, "outputs/rootfs/.gitignore"),
		receipt.Event{Kind: receipt.Held, Path: "build/\x1b[2J", Reason: "a conflict"},
		did(receipt.Held, "build/b"),
		did(receipt.Applied, "build/b"),
	).String()
	want := `run 7f3a9c21: exit 0
  held       build/\x1b[2J (a conflict)
             review with ` + "`grantfs runs diff 7f3a9c21`" + `, then apply or discard
  applied    1 file: build/b
  published  1 file, 2.0 KiB: outputs/sub/a
  deleted    1 file: build/old
  captured   1 file, 5 B: /tmp/note
             in outputs/rootfs/` + runID + `/
  denied     write docs/new.md (allow with --write docs)
             read .git (allow with --read .git)
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestSummaryStaysShort(t *testing.T) {
	var events []receipt.Event
	for i := range 5000 {
		name := fmt.Sprint("dir", i, "/file")
		events = append(events, did(receipt.Published, "a/"+name), refused(grant.Read, "b/"+name, "--read b/"+name),
			receipt.Event{Kind: receipt.Held, Path: "c/" + name, Reason: name})
	}
	events = append(events, refused(grant.Change, "z", "--write z"))
	got := summarize(finished, events...).String()
	if len(got) > 1000 || !strings.Contains(got, "5,000 files") || !strings.Contains(got, "write z (allow with --write z)") {
		t.Errorf("the summary is long, or lacks the count or the one refused write:\n%s", got)
	}
}

func TestExplain(t *testing.T) {
	claims := &grant.Claims{Mode: grant.Direct, Allow: []string{"src"}, Write: []string{"build"}, Capture: true}
	crashed := api.Run{ID: runID, RunInfo: sandbox, State: api.StateFinished, Exit: &receipt.Exit{Unpublished: true}}
	capture := "outputs/rootfs/" + runID
	for _, c := range []struct {
		name         string
		run          api.Run
		events       []receipt.Event
		path         string
		outcome, why string
	}{
		{"written again", live, timed(did(receipt.Published, "a"), did(receipt.Staged, "a")), "a", "staged", "grantfs sync"},
		{"synced", live, timed(did(receipt.Staged, "a"), did(receipt.Published, "a")), "a", "published", "reached"},
		{"left on the node", crashed, timed(did(receipt.Staged, "a")), "a", "staged", "grantfs recover"},
		{"came and went", finished, timed(did(receipt.Staged, "a")), "a", "transient", "removed or renamed"},
		{"published, then held", finished, timed(did(receipt.Published, "a"), did(receipt.Held, "a")), "a", "held", "runs diff"},
		{"read, then refused", finished, timed(did(receipt.Read, "a"), refused(grant.Change, "a", "--write a")), "a", "refused", "--write a"},
		{"a directory", finished, timed(did(receipt.Published, "a/b")), "a", "directory", "below"},
		{"a longer name", finished, timed(did(receipt.Published, "src/ab")), "src/a", "untouched", "may read it; it may not write it"},
		{"captured", finished, timed(did(receipt.Captured, capture+"/fs/tmp/fs/n")), "/tmp/fs/n", "captured", capture},
		{"captured in a pod", finished, timed(did(receipt.Captured, capture+"/app/fs/tmp/n")), "/tmp/n", "captured", capture},
		{"in the layer", finished, timed(did(receipt.Captured, capture+"/manifest.json")), "/usr/lib/x", "unlisted", "manifest.json"},
		{"in the workspace after all", finished, timed(did(receipt.Published, "src/a")), "/src/a", "published", "reached"},
	} {
		path, outside := strings.CutPrefix(c.path, "/")
		x, err := explain(c.run, claims, c.events, path, outside)
		if err != nil || x.Outcome != c.outcome || !strings.Contains(x.Why, c.why) {
			t.Errorf("%s: got %q, %q, %v; want %q, with %q", c.name, x.Outcome, x.Why, err, c.outcome, c.why)
		}
	}
}

// An approver must see every part of what is asked for, including parts that are added to Scope later.
func TestScopeShowsEveryField(t *testing.T) {
	for i := range reflect.TypeFor[grant.Scope]().NumField() {
		var scope grant.Scope
		switch field := reflect.ValueOf(&scope).Elem().Field(i); field.Kind() {
		case reflect.Slice:
			field.Set(reflect.MakeSlice(field.Type(), 1, 1))
		case reflect.Pointer:
			field.Set(reflect.New(field.Type().Elem()))
		case reflect.String:
			field.SetString("x")
		case reflect.Bool:
			field.SetBool(true)
		default:
			field.Set(reflect.ValueOf(1).Convert(field.Type()))
		}
		if Scope(scope) == "" {
			t.Errorf("the field %s is not shown", reflect.TypeFor[grant.Scope]().Field(i).Name)
		}
	}
}

func TestSummaryNamesOwnChangesBeforeTheCapture(t *testing.T) {
	got := summarize(finished, did(receipt.Held, "outputs/rootfs/"+runID+"/fs/tmp/note"), did(receipt.Held, "src/a")).String()
	if !strings.Contains(got, "held       src/a") {
		t.Errorf("got %s", got)
	}
}

func TestABriefSummaryCountsWhatItDoesNotKeep(t *testing.T) {
	log := briefLog(2)
	for _, e := range timed(
		did(receipt.Staged, "a"), did(receipt.Staged, "b"), did(receipt.Staged, "c"), did(receipt.Staged, "d"),
		did(receipt.Published, "a"), did(receipt.Published, "b"), did(receipt.Published, "c"), did(receipt.Published, "d"),
		did(receipt.Held, "e"), receipt.Event{Kind: receipt.Refused, Action: grant.Write, Path: "f"},
	) {
		log.add(e)
	}
	const want = `run 7f3a9c21: exit 0
  published  2 files: a, b
  denied     write f
  and more   1 change held
             2 changes published
             see ` + "`grantfs runs show 7f3a9c21`\n"
	if got := log.Summary(finished).String(); got != want || len(log.events) != 5 {
		t.Errorf("with %d events kept:\n%s", len(log.events), got)
	}
}
