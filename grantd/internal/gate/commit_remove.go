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
	changed, err := c.deleteObjects(ctx, objects, enforced.Delete && len(steps) == 1)
	if c.transfer.blamesKey(c.ws, err) {
		if err = c.deleteSingly(ctx, steps, objects); err == nil {
			return nil
		}
	}
	if err != nil {
		c.noteDeleted(ctx, slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return !s.open() }), err)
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

// deleteObjects returns the keys that hold another version. alone asks for the request that takes just one object.
func (c *commit) deleteObjects(ctx context.Context, objects []storage.Object, alone bool) (changed []string, err error) {
	if !alone {
		return c.g.store.DeleteMany(ctx, c.ws.Bucket, objects)
	}
	err = c.g.store.Delete(ctx, c.ws.Bucket, objects[0])
	if errors.Is(err, storage.ErrChanged) {
		return []string{objects[0].Key}, nil
	}
	return nil, err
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
	marked := slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return s.found.ETag == "" || !c.sees(s) })
	slices.SortFunc(marked, func(a, b *step) int { return strings.Compare(b.found.Key, a.found.Key) }) // children first
	markers := make([]storage.Object, len(marked))
	for i, s := range marked {
		markers[i].Key = s.found.Key
	}
	_, err := c.g.store.DeleteMany(ctx, c.ws.Bucket, markers)
	if c.transfer.blamesKey(c.ws, err) {
		err = c.deleteSingly(ctx, marked, markers)
	}
	if err != nil || c.held() == reasonRefused {
		return err
	}
	for _, s := range steps {
		if s.open() {
			c.published(s, written{})
		}
	}
	return nil
}
