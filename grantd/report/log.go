package report

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Log reduces a run's events to the latest outcome of each path, and a timeline. Its zero value is ready.
type Log struct {
	paths map[string]*pathEvents
	// events has every event except repeats, which are counted on their first occurrence. first finds that by its key.
	events []*receipt.Event
	first  map[string]*receipt.Event
	// maxPaths, unless it is 0, bounds paths. Events about further files are only counted, in more.
	maxPaths int
	more     map[receipt.Kind]int
}

// pathEvents has the latest event of each kind for one path.
type pathEvents struct {
	read, served, staged, skipped *receipt.Event
	// stored is the last change that reached the bucket, and held the last one that was held, or applied or discarded
	// since.
	stored, held *receipt.Event
	// storedBefore is what stored goes back to after a rollback.
	storedBefore *receipt.Event
	// lookup is a refused read, and change any other refusal.
	lookup, change *receipt.Event
}

// Add takes in one event. Each witness's events must come in their own order. It has the signature that
// api.Client.Events wants, and never fails.
func (l *Log) Add(e receipt.Event) error {
	l.add(e)
	return nil
}

func (l *Log) add(e receipt.Event) {
	if l.paths == nil {
		l.paths, l.first = map[string]*pathEvents{}, map[string]*receipt.Event{}
	}
	if l.maxPaths > 0 && len(l.paths) >= l.maxPaths && e.Path != "" && l.paths[e.Path] == nil && e.Kind != receipt.Refused {
		l.more[e.Kind] += 1 + int(e.Repeats)
		return
	}
	// Staging the same path again is no repeat, since it may have been published in between.
	if e.Kind.Bounded() && e.Kind != receipt.Staged {
		key := string(e.Witness) + e.Key()
		if first := l.first[key]; first != nil {
			first.Repeats += 1 + e.Repeats
			return
		}
		l.first[key] = &e
	}
	l.events = append(l.events, &e)
	if e.Target != "" {
		return
	}
	name := e.Path
	if e.Dir { // a directory may replace a file, whose outcome is kept apart
		name += "/"
	}
	t := l.paths[name]
	if t == nil {
		t = new(pathEvents)
		l.paths[name] = t
	}
	switch e.Kind {
	case receipt.Read:
		t.read = &e
	case receipt.Served:
		t.served = &e
	case receipt.Staged:
		t.staged = &e
	case receipt.Skipped:
		t.skipped = &e
	case receipt.Published, receipt.Deleted, receipt.Captured, receipt.Replayed:
		t.stored, t.storedBefore = &e, t.stored
	case receipt.Held, receipt.Applied, receipt.Discarded, receipt.Resumed:
		if e.Reason != receipt.RolledBack {
			t.held = &e
		} else if t.stored != nil && t.stored.Version == e.Version {
			t.stored, t.storedBefore = t.storedBefore, nil
		}
	case receipt.Refused:
		if e.Action == grant.Read {
			t.lookup = &e
		} else {
			t.change = &e
		}
	}
}

// outcomes returns the events that still describe the path, given whether the run may have staged changes.
func (t *pathEvents) outcomes(mayBeStaged bool) []*receipt.Event {
	events := []*receipt.Event{cmp.Or(t.read, t.served), t.stored, t.held, t.skipped, t.change}
	later := func(e *receipt.Event) bool { return e != nil && !e.Time.Before(t.staged.Time) }
	if t.staged != nil && mayBeStaged && !slices.ContainsFunc([]*receipt.Event{t.stored, t.held, t.skipped}, later) {
		events = append(events, t.staged)
	}
	return slices.DeleteFunc(events, func(e *receipt.Event) bool { return e == nil })
}

func (t *pathEvents) written() bool { return cmp.Or(t.staged, t.stored, t.held, t.change) != nil }

// outcomesByKind returns the deciding events by kind: those about files by path, and then the others by time.
func (l *Log) outcomesByKind(mayBeStaged bool) map[receipt.Kind][]receipt.Event {
	// The kernel looks a name up before it creates it, so a refused lookup of a name that the run went on to write, or to
	// write below, is left out.
	written := map[string]bool{}
	for p, t := range l.paths {
		for ; t.written() && !written[p]; p = path.Dir(p) {
			written[p] = true
		}
	}
	byKind := map[receipt.Kind][]receipt.Event{}
	for _, p := range slices.Sorted(maps.Keys(l.paths)) {
		t := l.paths[p]
		events := t.outcomes(mayBeStaged)
		if t.lookup != nil && !written[p] {
			events = append(events, t.lookup)
		}
		for _, e := range events {
			byKind[e.Kind] = append(byKind[e.Kind], *e)
		}
	}
	for _, e := range l.events {
		if e.Target != "" {
			byKind[e.Kind] = append(byKind[e.Kind], *e)
		}
	}
	return byKind
}
