package held

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const format = 1

// Segment is one object of a run's log.
type Segment struct {
	Format   int          `json:"format"`
	Authors  []Author     `json:"holders,omitempty"`
	Changes  []*Entry     `json:"changes,omitempty"`
	Resolved []Resolution `json:"settled,omitempty"`
	// Closed voids all earlier segments, which can then be deleted in any order.
	Closed bool `json:"closed,omitempty"`
}

// Resolution says that a slot's change was applied or discarded. Expect is what a later change of the run replaces.
type Resolution struct {
	ledger.Slot
	Expect string `json:"expect,omitempty"`
}

func (s *Segment) decode(data []byte) error {
	switch err := json.Unmarshal(data, s); {
	case err != nil:
		return err
	case slices.Contains(s.Changes, nil):
		return errors.New("a change is null")
	case s.Format != format:
		return fmt.Errorf("it has format %d, and this grantd knows format %d", s.Format, format)
	}
	return nil
}

// merge returns what segments, oldest first, come to. A cut that was logged twice, as after a crash, counts once.
func merge(segments []*Segment) *State {
	var authors []Author
	latest := map[ledger.Slot]*Entry{}
	// resolved has the bases on which a later change builds, for each slot that was applied or discarded.
	resolved := map[ledger.Slot]Entry{}
	for _, segment := range segments {
		if segment.Closed {
			authors = nil
			clear(latest)
			clear(resolved)
		}
		for _, a := range segment.Authors {
			if !slices.Contains(authors, a) {
				authors = append(authors, a)
			}
		}
		for _, r := range segment.Resolved {
			if e := latest[r.Slot]; e != nil {
				resolved[r.Slot] = Entry{Base: e.Base, Expect: r.Expect}
				delete(latest, r.Slot)
			}
		}
		for _, e := range segment.Changes {
			e.follow(latest[e.Slot()], resolved[e.Slot()])
			latest[e.Slot()] = e
			if e.Op == api.OpDelete && e.Base == "" { // the run made the file, and deleted it again
				delete(latest, e.Slot())
			}
		}
	}
	return &State{Authors: authors, Entries: slices.SortedFunc(maps.Values(latest), compare)}
}

// follow makes e stand also for the earlier change that its slot holds or, if that is nil, build on the one that was resolved.
func (e *Entry) follow(earlier *Entry, resolved Entry) {
	e.Logged = !e.Implicit()
	if earlier == nil {
		if IsRunVersion(e.Base) && !e.OnSibling || e.Base == resolved.Base && e.Base != resolved.Expect {
			e.Base, e.Expect = resolved.Expect, resolved.Expect
		}
		return
	}
	if !e.OnSibling {
		e.Base, e.Expect, e.OnSibling = earlier.Base, earlier.Expect, earlier.OnSibling
	}
	e.Unready = e.Unready || earlier.Unready
	e.Synced = e.Synced || earlier.Synced
	e.Logged = e.Logged || earlier.Logged
	if e.Reason == ReasonFollows && !earlier.Incomplete {
		e.Reason = earlier.Reason
	}
}
