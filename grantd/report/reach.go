package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Reach is what a run did beyond its files.
type Reach struct {
	Hosts []receipt.Event `json:"hosts,omitempty"`
	// Requests are those that a rule allowed by method and path.
	Requests []receipt.Event `json:"requests,omitempty"`
	Secrets  []receipt.Event `json:"secrets,omitempty"`
	Spend    []Spend         `json:"spend,omitempty"`
	Fetches  []receipt.Event `json:"fetches,omitempty"`
	// Pushes also has those whose outcome grantd never learnt.
	Pushes []receipt.Event `json:"pushes,omitempty"`
	Stops  []receipt.Event `json:"stops,omitempty"`
}

// Spend sums up the calls to one model.
type Spend struct {
	Model        string      `json:"model"`
	Calls        int         `json:"calls"`
	InputTokens  int64       `json:"input_tokens"`
	OutputTokens int64       `json:"output_tokens"`
	Cost         grant.Money `json:"cost"`
	// PricedAs is the model at whose price this one was charged, if it has none of its own.
	PricedAs string `json:"priced_as,omitempty"`
}

func reachOf(byKind map[receipt.Kind][]receipt.Event) Reach {
	r := Reach{
		Hosts: byKind[receipt.Connected], Requests: byKind[receipt.Requested], Secrets: byKind[receipt.Secret],
		Fetches: byKind[receipt.Fetched], Pushes: byKind[receipt.Pushed], Stops: byKind[receipt.Stopped],
	}
	answered := map[string]int{}
	for _, e := range r.Pushes {
		answered[pushKey(e)]++
	}
	for _, e := range byKind[receipt.Pushing] {
		answered[pushKey(e)]--
		if answered[pushKey(e)] < 0 {
			e.Reason = "the host's verdict is unknown"
			r.Pushes = append(r.Pushes, e)
		}
	}
	for _, e := range byKind[receipt.Model] {
		i := slices.IndexFunc(r.Spend, func(s Spend) bool { return s.Model == e.Target })
		if i < 0 {
			i, r.Spend = len(r.Spend), append(r.Spend, Spend{Model: e.Target})
		}
		s := &r.Spend[i]
		s.Calls++
		s.PricedAs = e.Call.PricedAs
		s.InputTokens += e.Call.InputTokens
		s.OutputTokens += e.Call.OutputTokens
		s.Cost += grant.Money(e.Call.Cost)
	}
	return r
}

// pushKey is the same for the announcement of a push and for its outcome.
func pushKey(e receipt.Event) string {
	parts := []string{e.Target}
	for _, ref := range e.Push.Refs {
		parts = append(parts, ref.Name, ref.Old, ref.New)
	}
	return strings.Join(parts, " ")
}

// pushed says which references a push moved, and to where.
func pushed(p *receipt.Push) string {
	moves := make([]string, len(p.Refs))
	for i, ref := range p.Refs {
		switch name := strings.TrimPrefix(ref.Name, "refs/heads/"); {
		case ref.Rejected != "":
			moves[i] = name + " rejected: " + ref.Rejected
		case strings.Trim(ref.New, "0") == "":
			moves[i] = name + " deleted"
		default:
			moves[i] = name + " to " + ShortID(ref.New)
		}
	}
	if len(moves) == 0 {
		return "no references"
	}
	return Sample(moves) + ", " + Count(len(p.Commits), "commit")
}

// spent returns the cost and the number of all model calls.
func (r Reach) spent() (cost grant.Money, calls int) {
	for _, s := range r.Spend {
		cost, calls = cost+s.Cost, calls+s.Calls
	}
	return cost, calls
}

// stopWords explains each reason for a stop, and what to do about it.
var stopWords = map[receipt.Stop]string{
	receipt.OutOfMemory: "it was killed for want of memory; allow more with --memory",
	receipt.OutOfDisk:   "allow more with --disk",
	receipt.Expired:     "its grant ran out; allow longer with --ttl, or `grantfs grant extend` in time",
	receipt.Revoked:     "its grant, or one that it was delegated from, was revoked",
	receipt.Paused:      "its session goes on in a later run",
	receipt.TimedOut:    "its session's timeout was up",
	receipt.Shutdown:    "its machine was shut down or drained",
	receipt.Crashed:     "the process that served it died, and the run was recovered from the node's disk",
}

// highlights returns a few lines on what the run reached, and on why it ended if that was not its own choice.
func (s Summary) highlights() (facts []fact) {
	named := func(name string, events []receipt.Event) {
		names := make([]string, len(events))
		for i, e := range events {
			names[i] = subject(e)
		}
		slices.Sort(names)
		if len(names) > 0 {
			facts = append(facts, fact{name, Sample(slices.Compact(names))})
		}
	}
	named("hosts", s.Hosts)
	named("requests", s.Requests)
	named("secrets", s.Secrets)
	if cost, calls := s.spent(); calls > 0 {
		models := make([]string, len(s.Spend))
		for i, spend := range s.Spend {
			models[i] = spend.Model
			if spend.PricedAs != "" {
				models[i] += " (it has no price, so it was charged as " + spend.PricedAs + ")"
			}
		}
		facts = append(facts, fact{"spent", fmt.Sprintf("%s on %s to %s", cost, Count(calls, "call"), Sample(models))})
	}
	named("fetched", s.Fetches)
	for _, e := range s.Pushes[:min(len(s.Pushes), maxGroups)] {
		facts = append(facts, fact{"pushed", describe(e)})
	}
	if rest := len(s.Pushes) - maxGroups; rest > 0 {
		facts = append(facts, fact{"pushed", "and " + Count(rest, "more time")})
	}
	if exit := s.Run.Exit; exit != nil && exit.Stop != "" {
		why := stopWords[exit.Stop]
		if n := len(s.Stops); n > 0 && s.Stops[n-1].Reason != "" {
			why = Safe(s.Stops[n-1].Reason) + "; " + why
		}
		facts = append(facts, fact{"stopped", why})
	}
	return facts
}
