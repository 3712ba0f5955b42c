package report

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxListed is how many paths one heading of the detail names.
	maxListed = 25
	// maxTimelineLines is how many lines the detail's timeline has.
	maxTimelineLines = 60
)

// fact is a name and its value, which is safe for a terminal.
type fact struct{ Name, Value string }

// facts returns who ran what, and how that went.
func (s Summary) facts() (facts []fact) {
	field := func(name, value string) {
		if value != "" {
			facts = append(facts, fact{name, Safe(value)})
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
	field("digest", run.ImageDigest)
	field("command", Command(run.Command))
	field("view of", run.View)
	field("child of", run.Parent)
	field(Safe(string(run.Follows.As))+" of", run.Follows.Run)
	field("started", run.Started.Local().Format(time.DateTime))
	field("took", took(run))
	field("fork", run.Fork)
	field("holding", run.Holding)
	return facts
}

func took(run api.Run) string {
	if run.Ended.IsZero() {
		return ""
	}
	return run.Ended.Sub(run.Started).Round(time.Millisecond).String()
}

// Detail returns a page about the run: who ran what, a timeline, and a line for each path, up to a limit under each
// heading.
func (s Summary) Detail() string {
	var b strings.Builder
	for _, f := range append(s.facts(), s.highlights()...) {
		fmt.Fprintf(&b, "%-10s %s\n", f.Name, f.Value)
	}
	b.WriteString("\ntimeline\n")
	for _, m := range s.timeline(maxTimelineLines) {
		fmt.Fprintf(&b, "  %9s  %-9s  %s\n", m.After, m.Kind, m.Text)
	}
	b.WriteString(s.listing())
	if len(s.Held) > 0 {
		fmt.Fprintf(&b, "\n%s\n", heldHint(s.Run, s.Held...))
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

// Event returns one line of a run's log.
func Event(e receipt.Event) string {
	return fmt.Sprintf("%s  %-6s  %-9s  %s",
		e.Time.Local().Format("15:04:05.000"), Safe(string(e.Witness)), Safe(string(e.Kind)), describe(e))
}

// describe returns an event's subject and its details.
func describe(e receipt.Event) string {
	text := subject(e)
	if e.Kind == receipt.Refused {
		text = verb(e.Action) + " " + text
	}
	if notes := details(e); notes != "" {
		text += "  (" + notes + ")"
	}
	return Safe(text)
}

// subject is what an event is about, as people know it.
func subject(e receipt.Event) string {
	switch {
	case e.Process != nil && len(e.Process.Command) > 0:
		if e.Kind == receipt.Exited {
			return Command(e.Process.Command[:1])
		}
		return Clip(Command(e.Process.Command), sampleWidth)
	case e.Kind == receipt.Delegated:
		return "grant " + ShortID(e.Target)
	case e.Dir:
		return e.Path + "/"
	}
	return cmp.Or(e.Subject(), "others")
}

func details(e receipt.Event) string {
	var notes []string
	switch {
	case e.Size > 0:
		notes = append(notes, Size(e.Size))
	case e.Call != nil:
		notes = append(notes, fmt.Sprintf("%d tokens in, %d out, %s", e.Call.InputTokens, e.Call.OutputTokens, grant.Money(e.Call.Cost)))
		if e.Call.OutputLimit > 0 {
			notes = append(notes, fmt.Sprint("the budget limited its output to ", e.Call.OutputLimit))
		}
		if e.Call.Unknown != "" {
			notes = append(notes, "unknown fields: "+e.Call.Unknown)
		}
	case e.Push != nil:
		notes = append(notes, pushed(e.Push))
	case e.Process != nil && e.Kind == receipt.Exited:
		notes = append(notes, fmt.Sprint("status ", e.Process.Status))
	case e.Process != nil && e.Process.Image != "":
		notes = append(notes, "in "+e.Process.Image)
	}
	if why := Because(e.Reason, e.Hint); why != "" {
		notes = append(notes, why)
	}
	if e.Repeats > 0 {
		notes = append(notes, Count(int(1+e.Repeats), "time"))
	}
	return strings.Join(notes, "; ")
}
