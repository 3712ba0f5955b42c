package gate

import (
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// remove carries out the early removals, or the others: first the files, then the directories' markers.
func (c *commit) remove(early bool) {
	due := func(op api.Op) []*step {
		return c.stepsWhere(func(s *step) bool { return s.Op == op && s.early == early && s.bound() })
	}
	var present []*step
	for _, s := range due(api.OpDelete) {
		switch {
		case s.found.ETag != "":
			present = append(present, s)
		case c.held() == "" || c.resent && s.Base != "":
			c.published(s, written{})
		}
	}
	t := c.transfer
	if len(present) > 0 && c.mayPublish() {
		t.check(c.deleteFiles(t.requests, present))
	}
	if dirs := due(api.OpRmdir); len(dirs) > 0 && c.mayPublish() {
		t.check(c.deleteMarkers(t.requests, dirs))
	}
}

// deletionsPerRequest is below the store's limit, because it works through one request's keys in turn.
const deletionsPerRequest = 250

// deleteFiles deletes each step's version in the cheapest way that spares a newer one.
func (c *commit) deleteFiles(ctx context.Context, steps []*step) error {
	size, enforced := deletionsPerRequest, c.transfer.enforced
	if enforced.Delete && !enforced.DeleteMany {
		size = 1
	}
	var requests errgroup.Group
	requests.SetLimit(min(storage.InFlight, storage.PageSize/size))
	for batch := range slices.Chunk(steps, size) {
		if !c.mayPublish() {
			break
		}
		requests.Go(func() error {
			err := c.deleteBatch(ctx, batch)
			c.transfer.check(err) // stops further requests, and cuts off none
			return err
		})
	}
	return requests.Wait()
}

func (c *commit) deleteBatch(ctx context.Context, steps []*step) error {
	enforced := c.transfer.enforced
	objects := make([]storage.Object, len(steps))
	for i, s := range steps {
		if objects[i].Key = s.key; enforced.Delete || enforced.DeleteMany {
			objects[i].ETag = s.found.ETag
		}
	}
	if !enforced.Delete && !enforced.DeleteMany {
		if err := c.lookAgain(ctx, steps); err != nil {
			return err
		}
	}
	if !c.mayPublish() {
		return nil
	}
	var changed []string
	var err error
	if enforced.Delete && len(steps) == 1 {
		if err = c.g.store.Delete(ctx, c.ws.Bucket, objects[0]); errors.Is(err, storage.ErrChanged) {
			changed, err = []string{steps[0].key}, nil
		}
	} else {
		changed, err = c.g.store.DeleteMany(ctx, c.ws.Bucket, objects)
	}
	if err != nil {
		c.noteDeleted(ctx, steps, err)
		return err
	}
	for _, s := range steps {
		if slices.Contains(changed, s.key) {
			c.transfer.check(c.conflict(s, reasonChanged))
		} else {
			c.published(s, written{})
		}
	}
	return nil
}

// noteDeleted finds what a request deleted although it failed, as one does if the store refuses a single key. Only a strict
// cut has to: no later attempt will put its deletions on the record.
func (c *commit) noteDeleted(ctx context.Context, steps []*step, failure error) {
	if !c.strict {
		return
	}
	now, err := c.surveyAgain(ctx, steps)
	for _, s := range steps {
		if _, exists := now[s.key]; err != nil {
			s.unsure = failure
		} else if !exists {
			c.published(s, written{})
		}
	}
}

func (c *commit) surveyAgain(ctx context.Context, steps []*step) (map[string]storage.Object, error) {
	keys := make([]string, len(steps))
	for i, s := range steps {
		keys[i] = s.key
	}
	return c.g.survey(ctx, c.ws.Bucket, keys)
}

// lookAgain checks conditions that the store will not. It leaves an outside writer one round trip, not a whole cut.
func (c *commit) lookAgain(ctx context.Context, steps []*step) error {
	now, err := c.surveyAgain(ctx, steps)
	for _, s := range steps {
		if o, exists := now[s.key]; exists && o.ETag != s.found.ETag {
			return c.conflict(s, reasonChanged)
		}
	}
	return err
}

// deleteMarkers removes directories. An earlier run's marker that this run cannot see stays.
func (c *commit) deleteMarkers(ctx context.Context, steps []*step) error {
	var markers []storage.Object
	for _, s := range steps {
		if s.found.ETag != "" && c.sees(s) {
			markers = append(markers, storage.Object{Key: s.found.Key})
		}
	}
	slices.SortFunc(markers, func(a, b storage.Object) int { return strings.Compare(b.Key, a.Key) }) // children first
	if _, err := c.g.store.DeleteMany(ctx, c.ws.Bucket, markers); err != nil {
		return err
	}
	for _, s := range steps {
		c.published(s, written{})
	}
	return nil
}
