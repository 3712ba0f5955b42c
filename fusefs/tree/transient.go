package tree

import (
	"slices"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// Transients returns an event for each special file, temporary file and hard link that the bucket will not keep.
func (t *Tree) Transients() []receipt.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.appendTransients(nil, t.nodes.Root)
}

func (t *Tree) appendTransients(events []receipt.Event, dir *node) []receipt.Event {
	for _, e := range slices.Backward(slices.Collect(dir.Dir.After(0))) { // oldest first
		if reason := t.transience(e); reason != "" {
			events = append(events, receipt.Event{Kind: receipt.Skipped, Path: e.Path(), Reason: reason})
		}
		if e.Node.Dir != nil {
			events = t.appendTransients(events, e.Node)
		}
	}
	return events
}

// transience returns what the bucket will not keep of an entry, or "".
func (t *Tree) transience(e *entry) string {
	switch n, rules := e.Node, t.nodes.Rules; {
	case !e.Stored && (t.nodes.FollowsBucket(e.Parent, e.Name) || rules.Scratch(e.Path())):
	case !e.Stored && len(rules.Saves(e.Path())) > 0 && t.area.Local(e.Path()):
		return "a temporary file beside one that the grant may write lasts only as long as the run"
	case !e.Stored && t.area.Local(e.Path()): // a denied name in a scratch path
	case !e.Stored:
		return "a FIFO, socket or device lasts only as long as the run"
	case len(n.Names) > 1:
		return "a hard link is stored as a separate file"
	}
	return ""
}
