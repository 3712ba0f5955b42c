package report

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestSummaryBeyondFiles(t *testing.T) {
	run := finished
	run.Exit = &receipt.Exit{Workload: 137, Stop: receipt.OutOfMemory}
	push := func(kind receipt.Kind, to string) receipt.Event {
		refs := []receipt.Ref{{Name: "refs/heads/main", New: to}}
		return receipt.Event{Kind: kind, Target: "acme/app", Push: &receipt.Push{Refs: refs, Commits: []string{to}}}
	}
	call := receipt.Event{Kind: receipt.Model, Target: "small", Call: &receipt.Call{Cost: int64(grant.Dollar / 4)}}
	got := summarize(run,
		receipt.Event{Kind: receipt.Connected, Target: "a.test:443"},
		receipt.Event{Kind: receipt.Refused, Action: grant.Connect, Target: "b.test:80", Hint: "--egress b.test"},
		receipt.Event{Kind: receipt.Secret, Target: "db", Reason: "read"},
		receipt.Event{Kind: receipt.Secret, Target: "db", Reason: "variable"},
		call, call, push(receipt.Pushing, "aaaa"), push(receipt.Pushed, "aaaa"), push(receipt.Pushing, "bbbb"),
	).String()
	want := `run 7f3a9c21: exit 137, out of memory
  denied     connect to b.test:80 (allow with --egress b.test)
  hosts      a.test:443
  secrets    db
  spent      $0.50 on 2 calls to small
  pushed     acme/app  (main to aaaa, 1 commit)
  pushed     acme/app  (main to bbbb, 1 commit; the host's verdict is unknown)
  stopped    it was killed for want of memory; allow more with --memory
`
	if got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTimeline(t *testing.T) {
	run := finished
	run.Started, run.Ended = time.Unix(0, 0), time.Unix(5, 0)
	count := did(receipt.Read, "c")
	count.Repeats = 1
	s := summarize(run, did(receipt.Served, "ahead"), did(receipt.Read, "a"), did(receipt.Read, "b"),
		did(receipt.Held, "x\x1b"), did(receipt.Read, "c"), count, did(receipt.Applied, "x\x1b"))
	var got []string
	for _, m := range s.timeline(maxTimelineLines)[1:] {
		got = append(got, m.After+" "+m.Kind+" "+m.Text)
	}
	want := `+1.000s read 2 files: a, b|+3.000s held x\x1b|+4.000s read c  (3 times)|+5.000s ended exit 0|+6.000s applied x\x1b`
	if strings.Join(got, "|") != want || len(s.Read) != 3 || len(s.Served) != 1 {
		t.Errorf("got %q, with %d files read and %d only served", got, len(s.Read), len(s.Served))
	}
}

func TestDetailAndPageStayShort(t *testing.T) {
	var events []receipt.Event
	for i := range 5000 {
		events = append(events, did(receipt.Read, fmt.Sprint("in", i)), did(receipt.Published, fmt.Sprint("out", i)))
	}
	s := summarize(live, events...)
	if text := s.Detail(); strings.Count(text, "\n") > 150 || !strings.Contains(text, "9,940 lines left out") || !strings.Contains(text, "out4999") {
		t.Errorf("the detail is long, or lacks its end:\n%s", text)
	}
	var html strings.Builder
	if err := (&Page{Summary: s}).Write(&html, time.Now()); err != nil || html.Len() > 300_000 || !strings.Contains(html.String(), "and 4500 more") {
		t.Errorf("the page has %d bytes: %v", html.Len(), err)
	}
}
