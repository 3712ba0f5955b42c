package gate

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Metadata by which the gate knows its own writes.
const (
	metaWriteID = "grantfs-write"
	// metaWritten is grantd's time in nanoseconds. The store's own has only seconds.
	metaWritten = "grantfs-written"
	// metaFollows is the write id and version of the object that this one replaced. A cut that is sent again still
	// knows its work when another run has built on it.
	metaFollows = "grantfs-follows"
)

// inspect checks all the cut's conditions, finds what an earlier attempt has done, and finds the stored bytes.
func (c *commit) inspect(ctx context.Context) error {
	found, err := c.lookUp(ctx)
	if err != nil {
		return err
	}
	for _, s := range c.steps {
		if version := s.earlierVersion(); version != "" && s.open() {
			s.result, c.resent = api.Result{Outcome: api.Published, Version: version}, true
		}
	}
	c.accounted.Store(!c.resent)
	for _, s := range c.steps {
		if err := c.judge(s); err != nil {
			return err
		}
	}
	if err := c.judgeShape(ctx, found); err != nil {
		return err
	}
	return c.locate(ctx, found)
}

// lookUp sets each step's found and wrote, and returns what is at the other keys that matter.
func (c *commit) lookUp(ctx context.Context) (map[string]storage.Object, error) {
	var keys, vacant []string
	for _, s := range c.steps {
		switch {
		case s.isDir():
			keys = append(keys, s.key+"/")
		case s.creates():
			vacant = append(vacant, s.key)
		case !s.inherits():
			keys = append(keys, s.key)
		}
		if s.creates() {
			for dir := range s.needsAsDirs() {
				keys = append(keys, c.ws.Key(dir))
			}
		}
		for _, src := range s.sources() {
			if owner := c.files[src.Path]; owner == nil && !isHeld(src.Version) {
				keys = append(keys, c.ws.Key(src.Path))
			}
		}
	}
	var found map[string]storage.Object
	group, inner := errgroup.WithContext(ctx)
	group.Go(func() error { return inParallel(inner, c.stepsWhere((*step).inherits), c.head) })
	group.Go(func() (err error) {
		found, err = c.g.survey(inner, c.ws.Bucket, keys, vacant...)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, s := range c.steps {
		switch first, below := found[s.key+"/"]; {
		case s.isDir():
			if s.existed = below; first.Key == s.key+"/" {
				s.found = first
			}
		case !s.inherits():
			s.found = found[s.key]
		}
	}
	listed := func(s *step) bool { return !s.isDir() && s.creates() && s.found.ETag != "" && s.found.Metadata == nil }
	if err := inParallel(ctx, c.stepsWhere(listed), c.head); err != nil {
		return nil, err
	}
	return found, c.markWritten(ctx, c.stepsWhere(func(s *step) bool { return s.found.ETag != "" }))
}

// inherits reports whether the step needs the header of the object that it replaces. An undo brings its own back.
func (s *step) inherits() bool { return s.Op == api.OpPut && s.Base != "" && s.restores.Key == "" }

// creates reports whether the step gives the bucket a key that the run has not seen there.
func (s *step) creates() bool {
	return s.Op == api.OpPut && s.Base == "" || s.Op == api.OpMkdir && s.Empty
}

// head sets a step's found, with its properties. If the store refuses those or the header, the step does without for now:
// inheritProperties meets the refusal again, and deals with it.
func (c *commit) head(ctx context.Context, s *step) (err error) {
	if c.transfer == nil { // nothing is to be written
		s.found, err = c.g.store.Head(ctx, c.ws.Bucket, s.key)
		return ignore(err, storage.ErrNotFound)
	}
	s.found, err = c.transfer.inspect(ctx, c.ws, storage.Object{Key: s.key})
	switch {
	case s.found.ETag != "":
		return nil
	case c.refuses(s, err):
		s.found, err = findListed(ctx, c.g.store, c.ws.Bucket, s.key)
	}
	return ignore(err, storage.ErrNotFound)
}

func (c *commit) markWritten(ctx context.Context, steps []*step) error {
	if len(steps) == 0 {
		return nil
	}
	versions := make([]api.Source, len(steps))
	for i, s := range steps {
		if versions[i].Path = s.Path; !s.isDir() {
			versions[i].Version = s.found.ETag
		}
	}
	wrote, err := c.g.ledger.Wrote(ctx, c.run.ID, versions)
	for i, w := range wrote {
		steps[i].wrote = w
	}
	return err
}

// sees reports whether the run may know of what the bucket holds at the step's path.
func (c *commit) sees(s *step) bool {
	if s.isDir() {
		return s.wrote || c.run.Rules.Dir(s.Path) == grant.Visible
	}
	return c.run.Rules.Check(grant.Read, s.Path, s.wrote).Allowed
}

// judge checks one step's condition.
func (c *commit) judge(s *step) error {
	if !s.open() || s.isDir() {
		return nil
	}
	exists := s.found.ETag != ""
	reason := reasonChanged
	switch {
	case s.found.ETag == s.Base:
		return nil
	case s.Base != "" && s.found.Metadata[metaRestores] == s.Base:
		s.expect = s.found.ETag
		return nil
	case s.Op == api.OpDelete && (!exists || s.Base == "" && !c.sees(s)):
		s.found = storage.Object{} // there is nothing for this run to delete
		return nil
	case s.Base == "" && c.mayReplaceUnnamed(s):
		s.expect = s.found.ETag
		return nil
	case s.Base == "":
		reason = reasonTaken
	case !exists:
		reason = reasonRemoved
	}
	if !s.bound() {
		return nil
	}
	return c.conflict(s, reason)
}

// earlierVersion returns the version that an earlier attempt at this step wrote, if there was one.
func (s *step) earlierVersion() string {
	if s.Op != api.OpPut {
		return ""
	}
	if s.found.Metadata[metaWriteID] == s.id {
		return s.found.ETag
	}
	if version, ok := strings.CutPrefix(s.found.Metadata[metaFollows], s.id+" "); ok {
		return version
	}
	return ""
}

// mayReplaceUnnamed reports whether a put with no base may replace what is there: an unseen object that predates the
// run, or the run's own earlier capture.
func (c *commit) mayReplaceUnnamed(s *step) bool {
	if s.capture != "" && s.wrote {
		return true
	}
	// A repository that a run makes must not mix with one that is hidden from it.
	if c.run.Rules.Check(grant.Read, s.Path, false).Rule.Kind == grant.HiddenHistory {
		return false
	}
	written := s.found.Modified
	if nanos, err := strconv.ParseInt(s.found.Metadata[metaWritten], 10, 64); err == nil && nanos > written.UnixNano() {
		written = time.Unix(0, nanos)
	}
	return !c.applying && !s.stray && !c.sees(s) && written.Before(c.run.Started)
}

// judgeShape finds the creations that would put a file where a directory is, or the reverse.
func (c *commit) judgeShape(ctx context.Context, found map[string]storage.Object) error {
	leaving := map[string]bool{}
	for _, s := range c.steps {
		if s.isRemoval() && s.bound() && s.found.ETag != "" && c.sees(s) {
			leaving[storage.InXML(s.found.Key)] = true
		}
	}
	blocks := map[string]bool{}
	for _, s := range c.stepsWhere(func(s *step) bool { return s.bound() && s.creates() }) {
		blocked := false
		if below, ok := found[s.key+"/"]; ok && s.Op == api.OpPut && s.found.ETag == "" {
			var err error
			if blocked, err = c.outlasts(ctx, below, s.key+"/", leaving); err != nil {
				return err
			}
		}
		for dir := range s.needsAsDirs() {
			key := c.ws.Key(dir)
			if _, isFile := found[key]; !isFile || leaving[storage.InXML(key)] {
				continue
			}
			if _, known := blocks[key]; !known { // where the bucket has both already, one more file does no harm
				both, err := c.g.survey(ctx, c.ws.Bucket, []string{key + "/"})
				if err != nil {
					return err
				}
				blocks[key] = len(both) == 0
			}
			blocked = blocked || blocks[key]
		}
		if blocked {
			if err := c.conflict(s, reasonTaken); err != nil {
				return err
			}
		}
	}
	return nil
}

// outlasts reports whether anything below prefix, where first is the first object, would remain after the cut.
func (c *commit) outlasts(ctx context.Context, first storage.Object, prefix string, leaving map[string]bool) (bool, error) {
	if !leaving[storage.InXML(first.Key)] {
		return true, nil
	}
	err := c.g.store.Pages(ctx, c.ws.Bucket, storage.Query{Prefix: prefix}, func(page storage.Page) error {
		for _, o := range page.Objects {
			if !leaving[storage.InXML(o.Key)] {
				return errEnough
			}
		}
		return nil
	})
	return errors.Is(err, errEnough), ignore(err, errEnough)
}
