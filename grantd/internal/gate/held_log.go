package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// A run's held changes are in heldDir/RUN/: their content under data/, and under log/ a segment for each cut, apply and
// discard. Segments are numbered downwards from firstSegment, so that the latest is the first in a listing.
const (
	heldDir      = grant.Reserved + "/held/"
	heldFormat   = 1
	firstSegment = 9_999_999_999
	heldMark     = "held-"
)

// heldVersion returns the version that a write gets if it is held.
func heldVersion(writeID string) string { return heldMark + versionName("", writeID)[:24] }

// isHeld reports whether a version is that of held content, which is never in the workspace itself.
func isHeld(version string) bool { return strings.HasPrefix(version, heldMark) }

func heldKey(ws grant.Workspace, holder, path, version string) string {
	return heldData(ws, holder) + versionName(path, version)
}

func heldData(ws grant.Workspace, holder string) string   { return ws.Key(heldDir + holder + "/data/") }
func heldLogDir(ws grant.Workspace, holder string) string { return ws.Key(heldDir + holder + "/log/") }

// heldSegment is one object of the log.
type heldSegment struct {
	Format  int          `json:"format"`
	Holders []holderID   `json:"holders,omitempty"`
	Changes []*heldEntry `json:"changes,omitempty"`
	Settled []settlement `json:"settled,omitempty"`
	// Closed voids all earlier segments, which can then be deleted in any order.
	Closed bool `json:"closed,omitempty"`
}

// holderID says under whose authority changes were made, so that it is known without the ledger.
type holderID struct {
	Agent string `json:"agent"`
	User  string `json:"user"`
	Grant string `json:"grant"`
}

// gave reports whether c is the holder's grant, or was delegated from it.
func (h holderID) gave(c *grant.Claims) bool {
	return c.ID == h.Grant || slices.Contains(c.Chain, h.Grant)
}

// isAgent reports whether the holder's agent has one of names. A person whose own mount was held is no agent in this sense.
func (h holderID) isAgent(names ...string) bool {
	return h.Agent != h.User && slices.Contains(names, h.Agent)
}

// heldEntry is a held change. Base is the version that the run saw, and Expect the one that applying it replaces.
type heldEntry struct {
	Op          api.Op   `json:"op"`
	Path        string   `json:"path"`
	ID          string   `json:"write_id"`
	Base        string   `json:"base,omitempty"`
	Expect      string   `json:"expect,omitempty"`
	Version     string   `json:"version,omitempty"`
	Size        int64    `json:"size,omitempty"`
	SHA256      string   `json:"sha256,omitempty"`
	Attr        api.Attr `json:"attr,omitzero"`
	Target      string   `json:"target,omitempty"`
	Empty       bool     `json:"empty,omitempty"`
	ContentType string   `json:"content_type,omitempty"`
	Capture     string   `json:"capture,omitempty"`
	Lost        bool     `json:"lost,omitempty"`
	Reason      string   `json:"reason"`
	// Unready means that the node asked for the hold, as it does for a file that may be half written.
	Unready bool `json:"unready,omitempty"`
	// Synced means that the run fsynced some held version of the file, so that its other changes may depend on it.
	Synced bool `json:"synced,omitempty"`

	// logged means that the run's log has named the change, or an earlier one in its slot.
	logged bool
}

func (e *heldEntry) Slot() slot {
	return slot{Path: e.Path, Dir: e.Op == api.OpMkdir || e.Op == api.OpRmdir}
}

// settlement says that a slot's change was applied or discarded. Expect is what a later change of the run replaces.
type settlement struct {
	slot
	Expect string `json:"expect,omitempty"`
}

// heldState is what a log comes to. It does not change once it is loaded.
type heldState struct {
	holders []holderID
	// entries are in order of path, a removal before a creation.
	entries  []*heldEntry
	segments []storage.Object
}

// appendHeld adds a segment to a log and returns its key. The caller has locked the run. Strict cuts that share
// the lock may give their segments one number, and the order of their ids then stands.
func (g *Gate) appendHeld(ctx context.Context, ws grant.Workspace, holder string, segment heldSegment) (string, error) {
	dir := heldLogDir(ws, holder)
	found, err := g.survey(ctx, ws.Bucket, []string{dir})
	if err != nil {
		return "", err
	}
	number := int64(firstSegment)
	if latest, ok := found[dir]; ok {
		digits, _, _ := strings.Cut(path.Base(latest.Key), "-")
		if number, err = strconv.ParseInt(digits, 10, 64); err != nil {
			return "", errHeldLog(latest.Key, err)
		}
		number--
	}
	segment.Format = heldFormat
	data, err := json.Marshal(segment)
	if err != nil {
		return "", err
	}
	// With a name of its own, a segment whose request was given up cannot land on a later one.
	key := fmt.Sprintf("%s%010d-%s.json", dir, number, api.NewID())
	_, err = g.store.Put(ctx, ws.Bucket, key, data, storage.Header{ContentType: "application/json"}, storage.Condition{})
	return key, err
}

// loadHeld reads a log.
func (g *Gate) loadHeld(ctx context.Context, ws grant.Workspace, holder string) (*heldState, error) {
	objects, err := g.listAll(ctx, ws.Bucket, heldLogDir(ws, holder))
	if err != nil || len(objects) == 0 {
		return &heldState{}, err
	}
	name := ws.Bucket + "/" + objects[0].Key + " " + strconv.Itoa(len(objects))
	if state, ok := g.writes.heldLogs.Get(name); ok {
		return state, nil
	}
	segments := map[string]*heldSegment{}
	for _, o := range objects {
		segments[o.Key] = new(heldSegment)
	}
	err = inParallel(ctx, objects, func(ctx context.Context, o storage.Object) error {
		data, err := g.store.ReadAll(ctx, ws.Bucket, o.Key)
		if errors.Is(err, storage.ErrNotFound) {
			return errMoved
		} else if err != nil {
			return err
		}
		segment := segments[o.Key]
		if err := json.Unmarshal(data, segment); err != nil {
			return errHeldLog(o.Key, err)
		}
		if slices.Contains(segment.Changes, nil) {
			return errHeldLog(o.Key, errors.New("a change is null"))
		}
		if segment.Format != heldFormat {
			return errHeldLog(o.Key, fmt.Errorf("it has format %d, and this grantd knows format %d", segment.Format, heldFormat))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	f := newFold()
	for _, o := range slices.Backward(objects) {
		f.add(segments[o.Key])
	}
	state := &heldState{holders: f.holders, entries: slices.SortedFunc(maps.Values(f.latest), compareHeld), segments: objects}
	g.writes.heldLogs.Add(name, state)
	return state, nil
}

func errHeldLog(key string, cause error) error {
	return &api.Error{
		Code:    api.CodeInternal,
		Message: fmt.Sprintf("cannot read the held changes in %q: %v", key, cause),
		Hint:    "use the version of grantd that wrote it, or restore the object",
	}
}

func compareHeld(a, b *heldEntry) int {
	rank := func(e *heldEntry) int {
		return slices.Index([]api.Op{api.OpDelete, api.OpRmdir, api.OpMkdir, api.OpPut}, e.Op)
	}
	return cmp.Or(strings.Compare(a.Path, b.Path), rank(a)-rank(b))
}

// fold plays a log forwards. Playing a cut twice, as after a crash, gives the same as once.
type fold struct {
	holders []holderID
	latest  map[slot]*heldEntry
	// settled has, for each slot that was applied or discarded, the bases on which a later change builds.
	settled map[slot]heldEntry
}

func newFold() *fold {
	return &fold{latest: map[slot]*heldEntry{}, settled: map[slot]heldEntry{}}
}

func (f *fold) add(segment *heldSegment) {
	if segment.Closed {
		*f = *newFold()
	}
	for _, h := range segment.Holders {
		if !slices.Contains(f.holders, h) {
			f.holders = append(f.holders, h)
		}
	}
	for _, s := range segment.Settled {
		if e := f.latest[s.slot]; e != nil {
			f.settled[s.slot] = heldEntry{Base: e.Base, Expect: s.Expect}
			delete(f.latest, s.slot)
		}
	}
	for _, e := range segment.Changes {
		at := e.Slot()
		settled, wasSettled := f.settled[at]
		e.logged = !e.Implicit()
		if first := f.latest[at]; first != nil {
			e.Base, e.Expect, e.Unready = first.Base, first.Expect, e.Unready || first.Unready
			e.Synced, e.logged = e.Synced || first.Synced, e.logged || first.logged
			if e.Reason == reasonFollows && !first.Lost {
				e.Reason = first.Reason
			}
		} else if isHeld(e.Base) || wasSettled && e.Base == settled.Base && e.Base != settled.Expect {
			e.Base, e.Expect = settled.Expect, settled.Expect
		}
		if f.latest[at] = e; e.Op == api.OpDelete && e.Base == "" { // the file came and went
			delete(f.latest, at)
		}
	}
}

// tidyHeld deletes the content that no held change needs, and the log too if none is left. The caller has locked the
// run, which has finished: a live one may still read what it held.
func (g *Gate) tidyHeld(ctx context.Context, ws grant.Workspace, holder string) error {
	state, err := g.loadHeld(ctx, ws, holder)
	if err != nil {
		return err
	}
	needed := map[string]bool{}
	for _, e := range state.entries {
		needed[heldKey(ws, holder, e.Path, e.Version)] = true
	}
	spare, err := g.listAll(ctx, ws.Bucket, heldData(ws, holder))
	if err != nil {
		return err
	}
	spare = slices.DeleteFunc(spare, func(o storage.Object) bool { return needed[o.Key] })
	var closing []storage.Object
	if len(state.entries) == 0 && len(state.segments) > 0 {
		key, err := g.appendHeld(ctx, ws, holder, heldSegment{Closed: true})
		if err != nil {
			return err
		}
		spare, closing = append(spare, state.segments...), []storage.Object{{Key: key}}
	}
	for _, objects := range [][]storage.Object{spare, closing} {
		if _, err := g.store.DeleteMany(ctx, ws.Bucket, objects); err != nil {
			return err
		}
	}
	return nil
}

// listAll returns the keys that start with prefix, with no versions.
func (g *Gate) listAll(ctx context.Context, bucket, prefix string) (objects []storage.Object, err error) {
	err = g.store.Pages(ctx, bucket, storage.Query{Prefix: prefix}, func(page storage.Page) error {
		for _, o := range page.Objects {
			objects = append(objects, storage.Object{Key: o.Key})
		}
		return nil
	})
	return objects, err
}
