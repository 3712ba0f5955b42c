// Package audit is the node's half of a run's event log: it checks actions against the grant, appends what happened to
// a file, and ships that file to grantd.
package audit

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/grantfs/grantfs/fusefs/frames"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Log is safe for concurrent use.
type Log struct {
	mu     sync.Mutex
	file   logFile
	logged map[receipt.Kind]int // how many events of each kind the file has
	// repeats has the Key of each event that Once has appended, and counts the occurrences that the file does not show yet.
	repeats   map[receipt.Digest]int64
	uncounted bool // some count is not 0
	refusals  map[string]*receipt.Event

	shipping sync.Mutex
	shipped  cursor
}

// Open creates the log, or continues one that a crash interrupted.
func Open(name string) (*Log, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	l := &Log{
		file: logFile{File: frames.File{File: file}}, logged: map[receipt.Kind]int{},
		repeats: map[receipt.Digest]int64{}, refusals: map[string]*receipt.Event{},
	}
	var at cursor
	for r := bufio.NewReader(file); ; {
		event, err := at.next(r)
		if errors.Is(err, frames.ErrEnd) {
			break
		} else if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", name, err), file.Close())
		}
		l.logged[event.Kind]++
	}
	l.file.Size = at.offset
	if err := errors.Join(file.Truncate(at.offset), l.file.Reserve(0)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return l, nil
}

// Check decides an action, and records it if it is refused.
func (l *Log) Check(rules *grant.Rules, action grant.Action, path string, own bool) bool {
	decision := rules.Check(action, path, own)
	if decision.Allowed {
		return true
	}
	l.Refuse(receipt.Event{Action: action, Path: path, Reason: decision.Rule.String(), Hint: decision.Hint(action, path)})
	return false
}

// Refuse records that the node refused the event's action.
func (l *Log) Refuse(event receipt.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	event.Kind = receipt.Refused
	event = l.bounded(event)
	key := event.Key()
	if l.refusals[key] == nil {
		l.refusals[key] = new(event)
	} else {
		l.refusals[key].Repeats++
	}
	l.refusals[key].Time = time.Now()
	_ = l.once(event) // the action is refused even if this fails
}

// Once appends the event unless it repeats an earlier one, in which case it is counted. An action whose event cannot be
// appended must not happen.
func (l *Log) Once(event receipt.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.once(l.bounded(event))
}

// bounded returns the event or, if it is new and its kind has reached its limit, the event that counts all such.
func (l *Log) bounded(event receipt.Event) receipt.Event {
	if l.logged[event.Kind] < event.Kind.Limit() {
		return event
	}
	if _, seen := l.repeats[receipt.DigestOf(event.Key())]; seen {
		return event
	}
	return event.Folded()
}

func (l *Log) once(event receipt.Event) error {
	key := receipt.DigestOf(event.Key())
	if _, seen := l.repeats[key]; seen {
		l.repeats[key] += 1 + event.Repeats
		l.uncounted = true
		return nil
	}
	err := l.append(event)
	if err == nil {
		l.repeats[key] = 0
	}
	return err
}

// Append adds events to the log, even those that repeat earlier ones, up to the limit of their kind.
func (l *Log) Append(events ...receipt.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, event := range events {
		var err error
		if l.logged[event.Kind] < event.Kind.Limit() {
			err = l.append(event)
		} else {
			err = l.once(event.Folded())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) append(event receipt.Event) error {
	err := l.file.append(event, time.Now())
	if err == nil {
		l.logged[event.Kind]++
	}
	return err
}

// AppendCounts appends the counts of repeated events. Call it before the last Ship.
func (l *Log) AppendCounts() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	end := l.file.Size
	r := bufio.NewReader(io.NewSectionReader(&l.file, 0, end))
	for at := (cursor{}); l.uncounted && at.offset < end; {
		event, err := at.next(r)
		if err != nil {
			return fmt.Errorf("%s: %w", l.file.Name(), err)
		}
		key := receipt.DigestOf(event.Key())
		if l.repeats[key] == 0 {
			continue
		}
		event.Witness, event.Seq, event.Time, event.Repeats = "", 0, time.Time{}, l.repeats[key]-1
		if err := l.append(event); err != nil {
			return err
		}
		l.repeats[key] = 0
	}
	l.uncounted = false
	return nil
}

// Refusals returns the distinct refusals since Open, latest first.
func (l *Log) Refusals() []receipt.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	events := make([]receipt.Event, 0, len(l.refusals))
	for _, event := range l.refusals {
		events = append(events, *event)
	}
	slices.SortFunc(events, func(a, b receipt.Event) int { return b.Time.Compare(a.Time) })
	return events
}

// Close closes the file.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Close()
}
