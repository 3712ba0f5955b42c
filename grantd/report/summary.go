package report

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxGroups bounds the lines under one heading, so that a summary fits on a screen.
const maxGroups = 4

// maxBriefPaths bounds the memory of a brief summary, which takes about 1 KiB for each.
const maxBriefPaths = 50_000

// Summary is where a run stands: for each path, the events that decide its outcome.
type Summary struct {
	Run  api.Run         `json:"run"`
	Read []receipt.Event `json:"read,omitempty"`
	// Served are the files that grantd handed to the node and no program opened: most were only prefetched.
	Served    []receipt.Event `json:"served,omitempty"`
	Staged    []receipt.Event `json:"staged,omitempty"`
	Published []receipt.Event `json:"published,omitempty"`
	Deleted   []receipt.Event `json:"deleted,omitempty"`
	Captured  []receipt.Event `json:"captured,omitempty"`
	Held      []receipt.Event `json:"held,omitempty"`
	Applied   []receipt.Event `json:"applied,omitempty"`
	Discarded []receipt.Event `json:"discarded,omitempty"`
	Resumed   []receipt.Event `json:"resumed,omitempty"`
	Replayed  []receipt.Event `json:"replayed,omitempty"`
	Skipped   []receipt.Event `json:"skipped,omitempty"`
	Denied    []receipt.Event `json:"denied,omitempty"`
	Reach
	// Pulled, if set, says what branches were made of the run's fork. String shows that in place of its held changes.
	Pulled []string `json:"-"`

	events []*receipt.Event
	// more counts the events that a brief summary leaves out.
	more map[receipt.Kind]int
}

// Summarize fetches the run that ref names, and its events.
func Summarize(ctx context.Context, client *api.Client, ref string) (Summary, error) {
	return SummarizeFrom(ctx, client, ref, new(api.LogPosition))
}

// SummarizeFrom is Summarize for the events that follow a position, which it moves on.
func SummarizeFrom(ctx context.Context, client *api.Client, ref string, at *api.LogPosition) (Summary, error) {
	return new(Log).fetch(ctx, client, ref, at)
}

// Brief is Summarize for a caller that needs only String. Of a run with very many files, it counts the later ones' events.
func Brief(ctx context.Context, client *api.Client, ref string) (Summary, error) {
	return briefLog(maxBriefPaths).fetch(ctx, client, ref, new(api.LogPosition))
}

func briefLog(maxPaths int) *Log { return &Log{maxPaths: maxPaths, more: map[receipt.Kind]int{}} }

func (l *Log) fetch(ctx context.Context, client *api.Client, ref string, at *api.LogPosition) (Summary, error) {
	run, err := client.FindRun(ctx, ref)
	if err != nil {
		return Summary{}, err
	}
	if err := client.EventsAfter(ctx, run.ID, at, l.Add); err != nil {
		return Summary{}, err
	}
	return l.Summary(run), nil
}

// Summary returns the summary of run, whose events the log has taken in.
func (l *Log) Summary(run api.Run) Summary {
	// A run that ended well has nothing staged: what it staged and never published came and went between two cuts.
	byKind := l.outcomesByKind(run.Exit == nil || run.Exit.Unpublished)
	if run.Kind == api.KindAPI { // an API run prefetches nothing, so it read all that it was served
		byKind[receipt.Read], byKind[receipt.Served] = append(byKind[receipt.Read], byKind[receipt.Served]...), nil
	}
	return Summary{
		Run: run, Reach: reachOf(byKind), events: l.events, more: l.more,
		Read: byKind[receipt.Read], Served: byKind[receipt.Served], Staged: byKind[receipt.Staged],
		Resumed: byKind[receipt.Resumed], Replayed: byKind[receipt.Replayed],
		Published: byKind[receipt.Published], Deleted: byKind[receipt.Deleted], Captured: byKind[receipt.Captured],
		Held: byKind[receipt.Held], Applied: byKind[receipt.Applied], Discarded: byKind[receipt.Discarded],
		Skipped: byKind[receipt.Skipped], Denied: byKind[receipt.Refused],
	}
}

type section struct {
	heading string
	events  []receipt.Event
}

// sections are in the order in which they are shown, which is also that in which they decide a path's outcome.
func (s Summary) sections() []section {
	return []section{
		{"staged", s.Staged}, {"held", s.Held}, {"applied", s.Applied}, {"discarded", s.Discarded}, {"resumed", s.Resumed},
		{"published", s.Published}, {"deleted", s.Deleted}, {"captured", s.Captured}, {"replayed", s.Replayed},
		{"skipped", s.Skipped}, {"denied", s.Denied}, {"read", s.Read}, {"served", s.Served},
	}
}

// String returns the few lines that a run ends with, however many events it had. They are safe for a terminal.
func (s Summary) String() string {
	var b strings.Builder
	heading := "branch"
	for _, line := range s.Pulled {
		fmt.Fprintf(&b, "  %-10s %s\n", heading, line)
		heading = ""
	}
	if s.Pulled != nil {
		s.Held = slices.DeleteFunc(slices.Clone(s.Held), func(e receipt.Event) bool {
			return e.Reason == receipt.InFork || !strings.Contains(e.Path, captureDir(s.Run.ID))
		})
	}
	for _, section := range s.sections() {
		if len(section.events) == 0 {
			continue
		}
		var lines []string
		switch section.events[0].Kind {
		case receipt.Read, receipt.Served:
		case receipt.Held:
			lines = append(grouped(section.events, s.Run.ID), heldHint(s.Run, section.events...))
		case receipt.Skipped, receipt.Refused:
			lines = grouped(section.events, s.Run.ID)
		case receipt.Captured:
			lines = captured(section.events, s.Run.ID)
		default:
			lines = []string{total(section.events)}
		}
		for _, line := range lines {
			fmt.Fprintf(&b, "  %-10s %s\n", section.heading, line)
			section.heading = ""
		}
	}
	heading = "and more"
	for _, line := range s.counted() {
		fmt.Fprintf(&b, "  %-10s %s\n", heading, line)
		heading = ""
	}
	if b.Len() == 0 {
		b.WriteString("  no changes\n")
	}
	for _, f := range s.highlights() {
		fmt.Fprintf(&b, "  %-10s %s\n", f.Name, f.Value)
	}
	return fmt.Sprintf("run %s: %s\n%s", ShortID(s.Run.ID), Status(s.Run), b.String())
}

// counted returns the lines about the changes that a brief summary has only counted.
func (s Summary) counted() []string {
	kinds := []receipt.Kind{receipt.Held, receipt.Published, receipt.Deleted, receipt.Captured, receipt.Replayed, receipt.Skipped}
	if s.Run.Exit == nil || s.Run.Exit.Unpublished {
		kinds = append(kinds, receipt.Staged)
	}
	var lines []string
	for _, kind := range kinds {
		if n := s.more[kind]; n > 0 {
			lines = append(lines, fmt.Sprintf("%s %s", Count(n, "change"), kind))
		}
	}
	if lines != nil {
		lines = append(lines, fmt.Sprintf("see `grantfs runs show %s`", ShortID(s.Run.ID)))
	}
	return lines
}

// ReviewHint says how to deal with what a run holds.
func ReviewHint(run string) string {
	return fmt.Sprintf("review with `grantfs runs diff %s`, then apply or discard", ShortID(run))
}

// heldHint says how to deal with changes that a run has made and not published.
func heldHint(run api.Run, held ...receipt.Event) string {
	if slices.ContainsFunc(held, func(e receipt.Event) bool { return e.Reason != receipt.InFork }) {
		return ReviewHint(run.ID)
	}
	return fmt.Sprintf("review with `grantfs fork diff --workspace %s %s`, then merge, or for a checkout `grantfs runs pull %s`",
		Safe(run.Workspace.String()), Safe(run.Fork), ShortID(run.ID))
}

// Status says in a few words how a run stands or ended.
func Status(run api.Run) string {
	exit := run.Exit
	if exit == nil {
		return Safe(string(run.State))
	}
	text := fmt.Sprintf("exit %d", exit.Status())
	if exit.Stop != "" {
		text += ", " + Safe(strings.ReplaceAll(string(exit.Stop), "-", " "))
	}
	if exit.Unpublished {
		text += ", not all published"
	}
	return text
}

func total(events []receipt.Event) string {
	var size int64
	paths := make([]string, len(events))
	for i, e := range events {
		size += e.Size
		paths[i] = subject(e)
	}
	text := Count(len(events), "file")
	if size > 0 {
		text += ", " + Size(size)
	}
	return text + ": " + Sample(paths)
}

// captured names files as they were known in the sandbox, and then says where they went.
func captured(events []receipt.Event, run string) []string {
	var files []receipt.Event
	var dir string
	for _, e := range events {
		if before, _, ok := strings.Cut(e.Path, captureDir(run)); ok {
			dir = before + captureDir(run) + "/"
		}
		if from := origin(run, e.Path); from != "" {
			e.Path = from
		} else if path.Base(e.Path) == receipt.CaptureLayer {
			e.Path = receipt.CaptureLayer
		} else {
			continue
		}
		files = append(files, e)
	}
	if len(files) == 0 {
		return []string{total(events)}
	}
	return []string{total(files), "in " + Safe(dir)}
}

// cause is what the events of one line have in common.
type cause struct {
	verb, why string
	weight    int
}

func causeOf(e receipt.Event) cause {
	if e.Kind != receipt.Refused {
		return cause{why: e.Reason}
	}
	c := cause{verb: verb(e.Action) + " ", why: e.Reason}
	if e.Action != grant.Read {
		c.weight = 1
	}
	if e.Hint != "" {
		c.why = "allow with " + e.Hint
	}
	return c
}

// verb names an action as the flags do.
func verb(a grant.Action) string {
	if a == grant.Change || a == grant.Symlink || a == receipt.Capture {
		return "write"
	}
	return Safe(a.Verb())
}

// grouped gives one line to each of the most important causes: other refusals before refused reads, which are often
// only a tool looking for its settings, and then those with the most paths.
func grouped(events []receipt.Event, run string) []string {
	var causes []cause
	paths := map[cause][]string{}
	// A line has room for only a few paths, and the run's own changes matter more than its capture.
	captured := func(e receipt.Event) bool { return strings.Contains(e.Path, captureDir(run)) }
	own := slices.DeleteFunc(slices.Clone(events), captured)
	for _, e := range append(own, slices.DeleteFunc(slices.Clone(events), func(e receipt.Event) bool { return !captured(e) })...) {
		c := causeOf(e)
		if paths[c] == nil {
			causes = append(causes, c)
		}
		paths[c] = append(paths[c], subject(e))
	}
	slices.SortStableFunc(causes, func(a, b cause) int {
		return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(len(paths[b]), len(paths[a])))
	})
	var lines []string
	rest := len(events)
	for _, c := range causes[:min(len(causes), maxGroups)] {
		line := c.verb + Sample(paths[c])
		if c.why != "" {
			line += " (" + Safe(c.why) + ")"
		}
		lines = append(lines, line)
		rest -= len(paths[c])
	}
	if rest > 0 {
		lines = append(lines, fmt.Sprintf("and %s: see `grantfs runs show %s`", Count(rest, "other"), ShortID(run)))
	}
	return lines
}
