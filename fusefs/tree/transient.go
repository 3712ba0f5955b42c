package tree

import "github.com/grantfs/grantfs/grantd/receipt"

// Transients returns an event for each special file, hard link and owner that the bucket will not keep.
func (t *Tree) Transients() []receipt.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.appendTransients(nil, t.root)
}

func (t *Tree) appendTransients(events []receipt.Event, dir *node) []receipt.Event {
	for _, e := range dir.dir.order {
		if e.node == nil {
			continue
		}
		if reason := t.transience(e); reason != "" {
			events = append(events, receipt.Event{Kind: receipt.Skipped, Path: e.path(), Reason: reason})
		}
		if e.node.dir != nil {
			events = t.appendTransients(events, e.node)
		}
	}
	return events
}

func (t *Tree) transience(e *entry) string {
	switch n := e.node; {
	case !e.stored && t.rules.Scratch(e.path()):
		return ""
	case !e.stored:
		return "a FIFO, socket or device lasts only as long as the run"
	case len(n.names) > 1:
		return "a hard link is stored as a separate file"
	case n.uid != t.opts.UID || n.gid != t.opts.GID:
		return "its owner lasts only as long as the run"
	}
	return ""
}
