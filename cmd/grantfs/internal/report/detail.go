package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxListed is how many paths one heading of the detail names.
const maxListed = 25

// Detail returns a page about the run: who ran what, and a line for each path, up to a limit under each heading.
func (s Summary) Detail() string {
	var b strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "%-10s %s\n", name, Safe(value))
		}
	}
	run := s.Run
	field("run", run.ID)
	field("status", Status(run))
	field("workspace", run.Workspace.String())
	field("agent", run.Agent)
	field("user", run.User)
	field("grant", run.Grant)
	field("kind", string(run.Kind))
	field("node", run.Node)
	field("pod", run.Pod)
	field("container", run.Container)
	field("image", run.Image)
	field("command", Command(run.Command))
	field("view of", run.View)
	field("started", run.Started.Local().Format(time.DateTime))
	if !run.Ended.IsZero() {
		field("took", run.Ended.Sub(run.Started).Round(time.Millisecond).String())
	}
	field("holding", run.Holding)
	b.WriteString(s.listing())
	if len(s.Held) > 0 {
		fmt.Fprintf(&b, "\n%s\n", ReviewHint(run.ID))
	}
	return b.String()
}

func (s Summary) listing() string {
	var b strings.Builder
	for _, section := range s.sections() {
		if len(section.events) == 0 {
			continue
		}
		fmt.Fprintf(&b, "\n%s (%s)\n", section.heading, Count(len(section.events), "path"))
		for _, e := range section.events[:min(len(section.events), maxListed)] {
			fmt.Fprintf(&b, "  %s\n", describe(e))
		}
		if rest := len(section.events) - maxListed; rest > 0 {
			fmt.Fprintf(&b, "  and %d more; --json lists them all\n", rest)
		}
	}
	return b.String()
}

// Event returns one line of a run's timeline.
func Event(e receipt.Event) string {
	return fmt.Sprintf("%s  %-6s  %-9s  %s",
		e.Time.Local().Format("15:04:05.000"), Safe(string(e.Witness)), Safe(string(e.Kind)), describe(e))
}

// describe returns an event's path and its particulars.
func describe(e receipt.Event) string {
	text := subject(e)
	if e.Kind == receipt.Refused {
		text = verb(e.Action) + " " + text
	}
	if notes := particulars(e); notes != "" {
		text += "  (" + notes + ")"
	}
	return Safe(text)
}

// subject is an event's path. One with no path stands for refusals that were too many to keep.
func subject(e receipt.Event) string { return cmp.Or(e.Path, "other paths") }

func particulars(e receipt.Event) string {
	var notes []string
	if e.Size > 0 {
		notes = append(notes, Size(e.Size))
	}
	if why := because(e.Reason, e.Hint); why != "" {
		notes = append(notes, why)
	}
	if e.Repeats > 0 {
		notes = append(notes, Count(int(e.Repeats), "more time"))
	}
	return strings.Join(notes, "; ")
}
