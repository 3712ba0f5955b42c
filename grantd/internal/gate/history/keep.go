package history

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Version is a version in the workspace that is to be kept.
type Version struct {
	Path   string
	Object storage.Object
	// Needed means that the caller is about to use its bytes, so they stay in memory if they pass through grantd.
	Needed bool
	// Temporary means that the caller means to delete the copy again.
	Temporary bool
	// Writer, if set, is the run that wrote the version, and for whose undo it is not needed. See DropInterim.
	Writer string
}

func (v Version) source() api.Source { return api.Source{Path: v.Path, Version: v.Object.ETag} }

// Kept is how keeping a version has ended. Its Object has whatever was learned of the version on the way, and Temporary
// is cleared if history had a copy already.
type Kept struct {
	Version
	// Bytes is where the version can be read from now on.
	Bytes objects.Content
	// Gone means that the version left the workspace before it could be copied.
	Gone bool
	// Refusal is why the store will not copy it.
	Refusal error

	// data has the bytes on their way to a bundle.
	data []byte
}

// unlessRefused returns err, unless it is the store's refusal of this version, which it notes.
func (k *Kept) unlessRefused(t *objects.Transfer, err error) error {
	if !t.Refuses(k.Object.Key, err) {
		return err
	}
	k.Refusal = err
	return nil
}

func (k *Kept) failed() bool { return k.Gone || k.Refusal != nil }

// Keep copies versions to history with their headers, waits until they are there, and returns their outcomes in order.
// The caller holds their locks.
func (h *History) Keep(ctx context.Context, t *objects.Transfer, versions []Version) ([]*Kept, error) {
	ws := t.Workspace
	// History may have a recent copy, as after a pin. It is asked where that is likely, or where a copy costs much more.
	var maybeKept []api.Source
	for _, v := range versions {
		if v.Object.Size > objects.PartSize || v.Temporary || v.Writer != "" && v.Object.Size >= Large || h.pins.Contains(LockName(ws, v.Path, v.Object.ETag)) {
			maybeKept = append(maybeKept, v.source())
		}
	}
	earlier, err := h.find(ctx, ws, "", maybeKept)
	if err != nil {
		return nil, err
	}
	var all, small, large []*Kept
	for _, v := range versions {
		c, found := earlier[v.source()]
		k := &Kept{Version: v}
		k.Temporary = v.Temporary && !found
		all = append(all, k)
		switch {
		// An older copy is made again, because it would expire too soon.
		case found && time.Since(c.Object.Modified) < h.Lifetime/100 && objects.NoteMatches(c.Object, v.Object):
			k.Bytes = c.Bytes
		case v.Object.Size <= MaxBundled:
			small = append(small, k)
		default:
			large = append(large, k)
		}
	}
	large, err = h.keepDeltas(ctx, t, large)
	if err != nil {
		return nil, err
	}
	if len(small) < minBundled {
		large = append(large, small...)
		small = nil
	}
	if err := startCopies(ctx, t, large); err != nil {
		return nil, err
	}
	t.Check(h.startBundles(ctx, t, small))
	if err := t.Wait(); err != nil {
		return nil, err
	}
	t.Check(startCopies(ctx, t, slices.DeleteFunc(small, func(k *Kept) bool { return k.failed() || k.fitsBundle() })))
	if err := t.Wait(); err != nil {
		return nil, err
	}
	return all, h.record(ctx, ws, all, earlier)
}

// Copied is for plain copies that the caller has made itself, in the place of Keep.
func (h *History) Copied(ctx context.Context, ws grant.Workspace, kept []*Kept) error {
	return h.record(ctx, ws, kept, nil)
}

// record brings the ledger up to date with what has been kept. It makes plain copies count: a bundle or a delta is looked
// for first, and may have the same bytes with the header that they had earlier.
func (h *History) record(ctx context.Context, ws grant.Workspace, kept []*Kept, existed map[api.Source]Copy) error {
	var small, large []string
	for _, k := range kept {
		switch {
		case k.failed() || len(k.Bytes) != 1 || k.Bytes[0].From == nil || k.Bytes[0].From.Key != Key(ws, k.Path, k.Object.ETag):
		case k.Object.Size <= MaxBundled:
			small = append(small, nameOf(k.source()))
		case k.Object.Size >= Large:
			large = append(large, nameOf(k.source()))
		}
	}
	return errors.Join(h.Ledger.Unbundle(ctx, ws, small), h.Ledger.DropDeltas(ctx, ws, large), h.markInterim(ctx, ws, kept, existed))
}

// startCopies starts to give each version a plain copy.
func startCopies(ctx context.Context, t *objects.Transfer, versions []*Kept) error {
	// Only a copy in one request takes the header along by itself.
	needsHeader := func(k *Kept) bool { return k.Object.Size > storage.MaxCopy || !t.Enforced.CanCopy(k.Object) }
	err := objects.Parallel(ctx, versions, func(ctx context.Context, k *Kept) error {
		known := k.Object
		switch {
		case known.Metadata != nil:
		case needsHeader(k):
			known = storage.Object{Key: known.Key}
		case t.Enforced.SurviveCopy(known):
			return nil
		}
		described, err := t.Inspect(ctx, known)
		if described.ETag == k.Object.ETag {
			k.Object = described
		}
		return k.unlessRefused(t, objects.Ignore(err, storage.ErrNotFound))
	})
	if err != nil {
		return err
	}
	for _, k := range versions {
		if k.Refusal != nil {
			continue
		}
		o := &objects.Target{Key: Key(t.Workspace, k.Path, k.Object.ETag), Content: objects.Content{objects.SpanOf(k.Object)}}
		k.Bytes = copyAt(storage.Object{Key: o.Key, Size: k.Object.Size}).Bytes
		if k.Object.Inspected && !objects.IsPlain(k.Object) {
			o.Header = objects.WithNote(k.Object.Header, k.Object.Own)
		} else if needsHeader(k) {
			o.Header = k.Object.Header
		}
		o.Done = func(_ objects.Written, err error) error {
			k.Gone = errors.Is(err, objects.ErrMoved)
			return k.unlessRefused(t, objects.Ignore(err, objects.ErrMoved))
		}
		t.Write(o)
	}
	return nil
}
