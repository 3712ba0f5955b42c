package commit

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// deletionsPerRequest is below the store's limit, because a store works through one request's keys in turn.
const deletionsPerRequest = 250

// remove carries out the early removals, or the others: first the files, then the directories' markers.
func (w writer) remove(early bool) {
	due := func(op api.Op) []*step {
		return where(w.steps, func(s *step) bool { return s.Op == op && s.early == early && s.toPublish() })
	}
	var present []*step
	for _, s := range due(api.OpDelete) {
		switch {
		case s.exists():
			present = append(present, s)
		case !w.isHeld() || w.resent && s.Base != "":
			w.published(s, objects.Written{})
		}
	}
	t := w.transfer
	if len(present) > 0 && w.mayPublish() {
		t.Check(w.deleteFiles(t.Requests, present))
	}
	if dirs := due(api.OpRmdir); len(dirs) > 0 && w.mayPublish() {
		t.Check(w.deleteMarkers(t.Requests, dirs))
	}
}

// deleteFiles deletes each step's version in the cheapest way that spares a newer one.
func (w writer) deleteFiles(ctx context.Context, steps []*step) error {
	size, enforced := deletionsPerRequest, w.transfer.Enforced
	if enforced.Delete && !enforced.DeleteMany {
		size = 1
	}
	var requests errgroup.Group
	requests.SetLimit(min(storage.InFlight, storage.PageSize/size))
	for batch := range slices.Chunk(steps, size) {
		if !w.mayPublish() {
			break
		}
		requests.Go(func() error {
			err := w.deleteBatch(ctx, batch)
			w.transfer.Check(err) // stops further requests, and cuts off none
			return err
		})
	}
	return requests.Wait()
}

func (w writer) deleteBatch(ctx context.Context, steps []*step) error {
	enforced := w.transfer.Enforced
	conditional := enforced.Delete || enforced.DeleteMany
	versions := make([]storage.Object, len(steps))
	for i, s := range steps {
		versions[i].Key = s.key
		if conditional {
			versions[i].ETag = s.found.ETag
		}
	}
	if !conditional {
		if err := w.checkAgain(ctx, steps); err != nil {
			return err
		}
	}
	if !w.mayPublish() {
		return nil
	}
	changed, err := w.deleteObjects(ctx, versions, enforced.Delete && len(steps) == 1)
	if w.transfer.IsKeyFailure(err) {
		err = w.deleteEach(ctx, steps, versions)
		if err == nil {
			return nil
		}
	}
	if err != nil {
		w.findDeleted(ctx, where(steps, (*step).undecided), err)
		return err
	}
	for _, s := range steps {
		if slices.Contains(changed, s.key) {
			w.transfer.Check(w.conflict(s.change, reasonChanged))
		} else {
			w.published(s, objects.Written{})
		}
	}
	return nil
}

// deleteObjects returns the keys that hold another version. single asks for the request that takes just one object.
func (w writer) deleteObjects(ctx context.Context, versions []storage.Object, single bool) (changed []string, err error) {
	if !single {
		return w.Objects.DeleteMany(ctx, w.ws.Bucket, versions)
	}
	err = w.Objects.Delete(ctx, w.ws.Bucket, versions[0])
	if errors.Is(err, storage.ErrChanged) {
		return []string{versions[0].Key}, nil
	}
	return nil, err
}

// deleteEach finds out which of steps the store refuses to delete, after one request for all their versions has failed.
func (w writer) deleteEach(ctx context.Context, steps []*step, versions []storage.Object) error {
	enforced := w.transfer.Enforced
	versionOf := map[*step]storage.Object{}
	for i, s := range steps {
		versionOf[s] = versions[i]
	}
	// The requests use ctx, so that one failure cuts off no other, whose outcome would then be unknown.
	return objects.Parallel(ctx, steps, func(_ context.Context, s *step) error {
		changed, err := w.deleteObjects(ctx, []storage.Object{versionOf[s]}, enforced.Delete || !enforced.DeleteMany)
		switch {
		case err != nil:
			return w.unlessRefused(s.change, toDelete, err)
		case len(changed) > 0:
			return w.conflict(s.change, reasonChanged)
		}
		w.published(s, objects.Written{})
		return nil
	})
}

// findDeleted finds what a request deleted although it failed, as one does if the store refuses a single key. A cut that is
// sent again need not: its next attempt records those deletions.
func (w writer) findDeleted(ctx context.Context, steps []*step, failure error) {
	if !w.Mode.failsOnConflict() {
		return
	}
	now, err := w.findAgain(ctx, steps)
	for _, s := range steps {
		if _, exists := now[s.key]; err != nil {
			s.uncertain = failure
		} else if !exists {
			w.published(s, objects.Written{})
		}
	}
}

func (w writer) findAgain(ctx context.Context, steps []*step) (map[string]storage.Object, error) {
	keys := make([]string, len(steps))
	for i, s := range steps {
		keys[i] = s.key
	}
	return w.Objects.Find(ctx, w.ws.Bucket, keys)
}

// checkAgain checks conditions that the store ignores. An outside writer can then be missed only during one round trip, and
// not during the whole cut.
func (w writer) checkAgain(ctx context.Context, steps []*step) error {
	now, err := w.findAgain(ctx, steps)
	for _, s := range steps {
		if o, exists := now[s.key]; exists && o.ETag != s.found.ETag {
			return w.conflict(s.change, reasonChanged)
		}
	}
	return err
}

// deleteMarkers removes directories. An earlier run's marker that this run cannot see stays.
func (w writer) deleteMarkers(ctx context.Context, steps []*step) error {
	marked := where(steps, func(s *step) bool { return s.exists() && w.sees(s.finding) })
	slices.SortFunc(marked, func(a, b *step) int { return strings.Compare(b.found.Key, a.found.Key) }) // children first
	markers := make([]storage.Object, len(marked))
	for i, s := range marked {
		markers[i].Key = s.found.Key
	}
	_, err := w.Objects.DeleteMany(ctx, w.ws.Bucket, markers)
	if w.transfer.IsKeyFailure(err) {
		err = w.deleteEach(ctx, marked, markers)
	}
	if err != nil || w.holdReason() == reasonRefused {
		return err
	}
	for _, s := range where(steps, (*step).undecided) {
		w.published(s, objects.Written{})
	}
	return nil
}

// replaceBareMarkers gives directories their usual markers in place of those without a final slash, beside which some
// stores can keep nothing. A directory that the cut removes gets none.
func (w writer) replaceBareMarkers(ctx context.Context) error {
	for key, o := range w.bareMarkers {
		if !w.mayPublish() {
			return nil
		}
		if !w.transfer.Enforced.Delete {
			o.ETag = ""
		}
		err := w.Objects.Delete(ctx, w.ws.Bucket, o)
		if err == nil && !slices.ContainsFunc(w.steps, func(s *step) bool { return s.Op == api.OpRmdir && s.key == key }) {
			_, err = w.Objects.Put(ctx, w.ws.Bucket, key+"/", nil, storage.Header{ContentType: objects.DirectoryType}, storage.Condition{})
		}
		// If the store refuses, the writes below the directory meet that refusal or do not need this.
		if err != nil && !storage.Refused(err) && !errors.Is(err, storage.ErrChanged) {
			return err
		}
	}
	return nil
}
