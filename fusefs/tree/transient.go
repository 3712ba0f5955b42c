package tree

import (
	"slices"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// Transients returns an event for each special file, hard link and owner that the bucket will not keep.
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
	switch n := e.Node; {
	case !e.Stored && t.nodes.Rules.Scratch(e.Path()):
		return ""
	case !e.Stored:
		return "a FIFO, socket or device lasts only as long as the run"
	case len(n.Names) > 1:
		return "a hard link is stored as a separate file"
	case n.UID != t.opts.UID || n.GID != t.opts.GID:
		return "its owner lasts only as long as the run"
	}
	return ""
}
