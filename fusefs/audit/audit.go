// Package audit is the node's half of a run's event log: it checks actions against the grant, appends what happened to
// a file, and ships that file to grantd.
package audit

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	shipBatch = 2000
	// reserveSize is room kept ahead of the log, so that reads, which must be logged, go on when the disk fills.
	reserveSize = 1 << 20
)

// Log is safe for concurrent use.
type Log struct {
	mu       sync.Mutex
	file     *os.File
	size     int64
	reserved int64
	seq      int64
	listed   map[receipt.Kind]int
	// repeats has a key for each event that Once has appended. Its value, unless nil, counts occurrences that the file
	// does not show yet.
	repeats  map[string]*receipt.Event
	refusals map[string]*receipt.Event

	shipping sync.Mutex
	shipped  int64
}

// Open creates the log, or continues one that a crash interrupted.
func Open(name string) (*Log, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	l := &Log{file: file, listed: map[receipt.Kind]int{}, repeats: map[string]*receipt.Event{}, refusals: map[string]*receipt.Event{}}
	for r := bufio.NewReader(file); ; {
		event, n, err := readEvent(r)
		if err != nil { // the end, or a torn last line
			err = file.Truncate(l.size)
			l.reserve()
			return l, err
		}
		l.size, l.seq = l.size+n, event.Seq
		l.listed[event.Kind]++
	}
}

func readEvent(r *bufio.Reader) (event receipt.Event, size int64, err error) {
	line, err := r.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &event)
	}
	return event, int64(len(line)), err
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
	_ = l.once(event) // refused either way
}

// Once appends the event unless it repeats an earlier one, in which case it is counted. An action whose event cannot be
// appended must not happen.
func (l *Log) Once(event receipt.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.once(l.bounded(event))
}

// bounded returns the event, unless it is news of a kind of which the log has its fill.
func (l *Log) bounded(event receipt.Event) receipt.Event {
	if l.listed[event.Kind] < event.Kind.Limit() {
		return event
	}
	if _, seen := l.repeats[event.Key()]; seen {
		return event
	}
	return event.Folded()
}

func (l *Log) once(event receipt.Event) error {
	key := event.Key()
	switch count, seen := l.repeats[key]; {
	case count != nil:
		count.Repeats++
	case seen:
		l.repeats[key] = new(event)
	default:
		if err := l.append(event); err != nil {
			return err
		}
		l.listed[event.Kind]++
		l.repeats[key] = nil
	}
	return nil
}

// Append adds events to the log, even those that repeat earlier ones, up to the limit of their kind.
func (l *Log) Append(events ...receipt.Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := make([]receipt.Event, 0, len(events))
	for _, event := range events {
		if l.listed[event.Kind] < event.Kind.Limit() {
			l.listed[event.Kind]++
			listed = append(listed, event)
		} else if err := l.once(event.Folded()); err != nil {
			return err
		}
	}
	return l.append(listed...)
}

func (l *Log) append(events ...receipt.Event) error {
	if len(events) == 0 {
		return nil
	}
	var lines []byte
	now := time.Now().UTC()
	for i, event := range events {
		event.Witness, event.Seq, event.Time = receipt.Node, l.seq+int64(i)+1, now
		line, err := json.Marshal(event)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	l.reserve()
	if _, err := l.file.WriteAt(lines, l.size); err != nil {
		l.reserved = 0
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.size, l.seq = l.size+int64(len(lines)), l.seq+int64(len(events))
	return nil
}

func (l *Log) reserve() {
	if l.size+reserveSize/2 > l.reserved && unix.Fallocate(int(l.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, l.size, reserveSize) == nil {
		l.reserved = l.size + reserveSize
	}
}

// Tally appends the counts of repeated events. Call it before the last Ship.
func (l *Log) Tally() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var events []receipt.Event
	for key, count := range l.repeats {
		if count != nil {
			events, l.repeats[key] = append(events, *count), nil
		}
	}
	slices.SortFunc(events, func(a, b receipt.Event) int { return strings.Compare(a.Subject(), b.Subject()) })
	return l.append(events...)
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

// Ship sends grantd the events that it may not have yet. With none, it makes no request.
func (l *Log) Ship(ctx context.Context, client *api.RunClient) error {
	l.shipping.Lock()
	defer l.shipping.Unlock()
	err := l.ship(ctx, client)
	if api.CodeOf(err) == api.CodeConflict { // grantd has lost some that it had
		l.shipped = 0
		return l.ship(ctx, client)
	}
	return err
}

func (l *Log) ship(ctx context.Context, client *api.RunClient) error {
	l.mu.Lock()
	end := l.size
	l.mu.Unlock()

	r := bufio.NewReader(io.NewSectionReader(l.file, l.shipped, end-l.shipped))
	for l.shipped < end {
		var batch []receipt.Event
		next := l.shipped
		for next < end && len(batch) < shipBatch {
			event, n, err := readEvent(r)
			if err != nil {
				return err
			}
			batch, next = append(batch, event), next+n
		}
		if err := client.Report(ctx, batch); err != nil {
			return err
		}
		l.shipped = next
	}
	return nil
}

// Close closes the file.
func (l *Log) Close() error { return l.file.Close() }
