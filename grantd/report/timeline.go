package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// timelineLine is one line of a timeline. Its texts are safe for a terminal.
type timelineLine struct {
	// After is the time since the run's start.
	After               string
	Witness, Kind, Text string
}

// timeline returns the run from start to end in about limit lines, each for a group of consecutive events of one kind.
func (s Summary) timeline(limit int) []timelineLine {
	run := s.Run
	at := func(t time.Time, witness receipt.Witness, kind, text string) timelineLine {
		return timelineLine{fmt.Sprintf("+%.3fs", max(t.Sub(run.Started), 0).Seconds()), Safe(string(witness)), Safe(kind), text}
	}
	groups := s.eventGroups()
	lines := make([]timelineLine, 0, min(len(groups), limit))
	for i := 0; i < len(groups); i++ {
		if skip := len(groups) - limit; i == limit/2 && skip > 0 {
			lines = append(lines, timelineLine{Text: Count(skip, "line") + " left out; `grantfs runs show --events` has every event"})
			i += skip
		}
		e := groups[i][0]
		lines = append(lines, at(e.Time, e.Witness, string(e.Kind), describeAll(groups[i], run.ID)))
	}
	lines = slices.Insert(lines, 0, at(run.Started, receipt.Grantd, "started", Safe("as "+run.Agent+", under grant "+ShortID(run.Grant))))
	if run.Exit != nil {
		// Held changes are applied or discarded, and a crashed run is recovered, after the end.
		end := at(run.Ended, receipt.Grantd, "ended", Status(run))
		later := len(groups) - slices.IndexFunc(groups, func(s []receipt.Event) bool { return s[0].Time.After(run.Ended) })
		if later > len(groups) {
			later = 0
		}
		lines = slices.Insert(lines, len(lines)-min(later, len(lines)-1), end)
	}
	return lines
}

// eventGroups groups the events that follow each other and can share a line. It leaves out what only prepares for an
// action: staging, prefetching, the announcement of a push and a tool call with nothing to add.
func (s Summary) eventGroups() (groups [][]receipt.Event) {
	// Only the refused lookups that the summary kept are shown.
	denied := map[string]bool{}
	for _, e := range s.Denied {
		denied[e.Path] = true
	}
	for _, event := range s.events {
		e := *event
		if e.Kind == receipt.Served && s.Run.Kind == api.KindAPI {
			e.Kind = receipt.Read
		}
		switch last := len(groups) - 1; {
		case e.Kind == receipt.Staged || e.Kind == receipt.Served || e.Kind == receipt.Pushing:
		case e.Kind == receipt.Called && e.Reason == "":
		case e.Kind == receipt.Amended && e.Witness == receipt.Node:
		case e.Kind == receipt.Refused && e.Action == grant.Read && !denied[e.Path]:
		case last >= 0 && continues(groups[last][0], e):
			groups[last] = append(groups[last], e)
		default:
			groups = append(groups, []receipt.Event{e})
		}
	}
	return groups
}

func continues(first, e receipt.Event) bool {
	if e.Kind != first.Kind || e.Target != first.Target || e.Target != "" && e.Kind != receipt.Model {
		return false
	}
	return e.Kind != receipt.Refused || verb(e.Action) == verb(first.Action) && e.Reason == first.Reason
}

// describeAll describes a group of events.
func describeAll(events []receipt.Event, run string) string {
	switch e := events[0]; {
	case e.Kind == receipt.Captured:
		return captured(events, run)[0]
	case len(events) == 1:
		return describe(e)
	case e.Kind == receipt.Model:
		cost, calls := reachOf(map[receipt.Kind][]receipt.Event{e.Kind: events}).spent()
		return fmt.Sprintf("%s  (%s, %s)", Safe(e.Target), Count(calls, "call"), cost)
	case e.Kind == receipt.Refused:
		return fmt.Sprintf("%s %s  (%s)", verb(e.Action), total(events), Safe(e.Reason))
	}
	return total(events)
}
