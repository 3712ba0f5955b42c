package gate

import (
	"context"
	"errors"
	"slices"
	"strings"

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

// deleteFiles deletes each step's version in the cheapest way that spares a newer one.
func (c *commit) deleteFiles(ctx context.Context, steps []*step) error {
	store, enforced := c.g.store, c.transfer.enforced
	if enforced.Delete && !enforced.DeleteMany {
		return inParallel(ctx, steps, func(_ context.Context, s *step) error { // one failure is not to cut off the others
			if !c.mayPublish() {
				return nil
			}
			err := store.Delete(ctx, c.ws.Bucket, s.found)
			if errors.Is(err, storage.ErrChanged) {
				return c.conflict(s, reasonChanged)
			} else if err == nil {
				c.published(s, written{})
			}
			return err
		})
	}
	for page := range slices.Chunk(steps, storage.PageSize) {
		objects := make([]storage.Object, len(page))
		for i, s := range page {
			if objects[i].Key = s.key; enforced.DeleteMany {
				objects[i].ETag = s.found.ETag
			}
		}
		if !enforced.DeleteMany {
			if err := c.lookAgain(ctx, page); err != nil {
				return err
			}
		}
		if !c.mayPublish() {
			return nil
		}
		changed, err := store.DeleteMany(ctx, c.ws.Bucket, objects)
		if err != nil {
			return err
		}
		for _, s := range page {
			if slices.Contains(changed, s.key) {
				c.transfer.check(c.conflict(s, reasonChanged))
			} else {
				c.published(s, written{})
			}
		}
	}
	return nil
}

// lookAgain checks conditions that the store will not. It leaves an outside writer one round trip, not a whole cut.
func (c *commit) lookAgain(ctx context.Context, steps []*step) error {
	keys := make([]string, len(steps))
	for i, s := range steps {
		keys[i] = s.key
	}
	now, err := c.g.survey(ctx, c.ws.Bucket, keys)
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
