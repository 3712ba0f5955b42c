package held

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// firstSegment is where the numbers of segments begin. They count down, so that the latest is the first in a listing.
	firstSegment = 9_999_999_999
	cachedStates = 16
)

// State is what a run's log comes to. It is shared, and must not be changed.
type State struct {
	Authors []Author
	// Entries are in order of path, a removal before a creation.
	Entries  []*Entry
	segments []storage.Object
}

// Log reads and writes the logs of all runs. It is safe for concurrent use.
type Log struct {
	objects *objects.Client
	// states is by a log's latest key and its length. A run that views another loads that one's log for every listing.
	states *lru.Cache[string, *State]
}

// NewLog returns a Log.
func NewLog(o *objects.Client) *Log { return &Log{o, objects.NewCache[string, *State](cachedStates)} }

// Append adds a segment to holder's log. The caller has locked that run. Writers that share the lock may give their
// segments one number, and the order of their ids then stands.
func (l *Log) Append(ctx context.Context, ws grant.Workspace, holder string, segment Segment) (key string, _ error) {
	dir := logDir(ws, holder)
	found, err := l.objects.Find(ctx, ws.Bucket, []string{dir})
	if err != nil {
		return "", err
	}
	number := int64(firstSegment)
	if latest, ok := found[dir]; ok {
		digits, _, _ := strings.Cut(path.Base(latest.Key), "-")
		taken, err := strconv.ParseInt(digits, 10, 64)
		if err != nil {
			return "", unreadable(latest.Key, err)
		}
		number = taken - 1
	}
	segment.Format = format
	data, err := json.Marshal(segment)
	if err != nil {
		return "", err
	}
	// The id keeps a request that was given up, and lands late, from replacing a later segment with the same number.
	key = fmt.Sprintf("%s%010d-%s.json", dir, number, api.NewID())
	_, err = l.objects.Put(ctx, ws.Bucket, key, data, storage.Header{ContentType: "application/json"}, storage.Condition{})
	return key, err
}

// Load returns what the run holder holds.
func (l *Log) Load(ctx context.Context, ws grant.Workspace, holder string) (*State, error) {
	stored, err := l.list(ctx, ws.Bucket, logDir(ws, holder))
	if err != nil || len(stored) == 0 {
		return &State{}, err
	}
	name := ws.Bucket + "/" + stored[0].Key + " " + strconv.Itoa(len(stored))
	if state, ok := l.states.Get(name); ok {
		return state, nil
	}
	var oldestFirst []*Segment
	byKey := map[string]*Segment{}
	for _, o := range slices.Backward(stored) {
		byKey[o.Key] = new(Segment)
		oldestFirst = append(oldestFirst, byKey[o.Key])
	}
	err = objects.Parallel(ctx, stored, func(ctx context.Context, o storage.Object) error {
		data, err := l.objects.ReadAll(ctx, ws.Bucket, o.Key)
		if errors.Is(err, storage.ErrNotFound) {
			return objects.ErrMoved
		} else if err != nil {
			return err
		}
		if err := byKey[o.Key].decode(data); err != nil {
			return unreadable(o.Key, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	state := merge(oldestFirst)
	state.segments = stored
	l.states.Add(name, state)
	return state, nil
}

func unreadable(key string, cause error) error {
	return &api.Error{
		Code:    api.CodeInternal,
		Message: fmt.Sprintf("cannot read the held changes in %q: %v", key, cause),
		Hint:    "use the version of grantd that wrote it, or restore the object",
	}
}

// Prune deletes the content that no held change needs, and the log too if no change is left. The caller has locked the
// run, which must have finished: a live one may still read what it held.
func (l *Log) Prune(ctx context.Context, ws grant.Workspace, holder string) error {
	state, err := l.Load(ctx, ws, holder)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, e := range state.Entries {
		needed[Key(ws, holder, e.Path, e.Version)] = true
	}
	unused, err := l.list(ctx, ws.Bucket, dataDir(ws, holder))
	if err != nil {
		return err
	}
	unused = slices.DeleteFunc(unused, func(o storage.Object) bool { return needed[o.Key] })
	var last []storage.Object
	if len(state.Entries) == 0 && len(state.segments) > 0 {
		key, err := l.Append(ctx, ws, holder, Segment{Closed: true})
		if err != nil {
			return err
		}
		unused = append(unused, state.segments...)
		last = []storage.Object{{Key: key}}
	}
	if _, err := l.objects.DeleteMany(ctx, ws.Bucket, unused); err != nil {
		return err
	}
	_, err = l.objects.DeleteMany(ctx, ws.Bucket, last)
	return err
}

// list returns the keys that start with prefix, with no versions.
func (l *Log) list(ctx context.Context, bucket, prefix string) (found []storage.Object, err error) {
	err = l.objects.Pages(ctx, bucket, storage.Query{Prefix: prefix}, func(page storage.Page) error {
		for _, o := range page.Objects {
			found = append(found, storage.Object{Key: o.Key})
		}
		return nil
	})
	return found, err
}
