package commit

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"mime"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// writer carries out planned steps.
type writer struct {
	*attempt
	steps []*step
}

// write publishes the steps in stages, each of which is complete before the next begins. From the moment that the cut is
// held, the same stages store the remaining content as held instead, unless that would leave the cut half published.
func (w writer) write(ctx context.Context) (err error) {
	if w.Run.InFork() && !w.isHeld() {
		return w.writeToFork(ctx)
	}
	// The directories' records stay as they are until the cut ends, so describing them need not hold up its writes.
	dirs := sync.OnceValues(func() (map[*step]previous, error) { return w.describeDirs(ctx, w.steps) })
	go func() { _, _ = dirs() }() // awaitDirs gets the error
	awaitDirs := func() error {
		described, err := dirs()
		for s, before := range described {
			s.before = before
		}
		return err
	}
	defer func() { err = cmp.Or(err, awaitDirs()) }()
	if slices.ContainsFunc(w.steps, func(s *step) bool { return s.Op == api.OpRmdir }) { // its prior is needed now
		if err := awaitDirs(); err != nil {
			return err
		}
	}
	if err := w.begin(ctx, w.steps); err != nil {
		return err
	}
	if err := w.replaceBareMarkers(ctx); err != nil {
		return err
	}
	creations, replacements := w.order()
	for _, stage := range []struct {
		start func()
		point string
	}{
		{func() { w.remove(true) }, "commit-made-way"},
		{func() { w.create(creations) }, "commit-created"},
		{func() { w.storeAll(replacements) }, "commit-replaced"},
		{func() { w.remove(false) }, "commit-deleted"},
		{w.holdRemaining, "commit-stowed"},
	} {
		stage.start()
		if err := w.transfer.Wait(); err != nil {
			return err
		}
		if w.mustRollBack() {
			return ErrResend
		}
		fault.Point(stage.point)
	}
	for _, s := range w.steps {
		if s.Op == api.OpMkdir && s.toPublish() && !w.isHeld() {
			w.published(s, objects.Written{})
		}
	}
	return w.logHeld(ctx, where(w.steps, (*step).undecided))
}

// order divides the puts and markers into two stages. Bytes must be taken as they arrive, so a new file that comes after a
// replacement in the body goes with the replacements.
func (w writer) order() (creations, replacements []*step) {
	late := false
	for _, s := range w.steps {
		inline := s.inlineSize() > 0
		late = late || inline && s.Base != ""
		switch {
		case s.Op != api.OpPut && !s.creates():
		case s.Base != "" || late && inline:
			replacements = append(replacements, s)
		default:
			creations = append(creations, s)
		}
	}
	return creations, replacements
}

func (w writer) create(steps []*step) {
	w.ignoreCaptures()
	w.storeAll(steps)
}

func (w writer) storeAll(steps []*step) {
	for _, s := range steps {
		switch publish := s.toPublish() && w.mayPublish(); {
		case w.transfer.Active.Err() != nil:
			return
		case s.undecided() && s.altersObject() && w.begun != nil && w.isHeld(): // the cut has to be rolled back first
			return
		case !s.undecided():
			w.transfer.Check(w.skip(s))
		case s.Op == api.OpPut && publish:
			w.publish(s)
		case s.Op == api.OpPut:
			w.holdContent(s)
		case publish:
			w.putMarker(s)
		}
	}
}

// skip passes over the bytes of a step that an earlier attempt finished. If that attempt did not record the step, they give
// its digest; or if some of the bytes were stored ones, a small object is read back for it.
func (w writer) skip(s *step) error {
	if s.Op != api.OpPut || s.recorded || s.Hold != "" || s.result.Outcome == api.Dropped {
		return w.body.Skip(s.inlineSize())
	}
	content := objects.Content{objects.SpanOf(s.found)}
	if len(s.sources()) == 0 {
		d, err := s.assemble(nil)
		if err != nil {
			return err
		}
		content = d.content
	} else if err := w.body.Skip(s.inlineSize()); err != nil || s.found.Size > objects.PartSize || s.found.ETag != s.result.Version {
		return err
	}
	sum, err := w.transfer.Digest(content)
	s.result.SHA256 = sum
	w.index.addIfCurrent(s)
	return err
}

// target returns the part of a step's write that publishing and holding share.
func (s *step) target(key string) *objects.Target {
	o := &objects.Target{Key: key, Name: s.Path, Content: s.content, Header: storage.Header{Metadata: index.Metadata(s.Attr)}}
	if s.sha256 != s.origin.SHA256 {
		o.SHA256 = s.sha256
	}
	o.Hash = s.origin.SHA256 == "" && s.content.Size() <= objects.PartSize
	return o
}

func (w writer) publish(s *step) {
	o := s.target(s.key)
	o.WriteID, o.Expect, o.Header = s.WriteID, s.expect, w.header(s)
	o.Proceed = func() error {
		if !w.mayPublish() && w.isHeld() && !w.heldForChange() {
			return objects.ErrLostRace // to a revocation
		}
		return context.Cause(w.transfer.Active)
	}
	o.Done = func(written objects.Written, err error) error {
		switch {
		case errors.Is(err, objects.ErrLostRace):
			return w.lostRace(s, written)
		case err == nil:
			if s.hasOwnEncryption() {
				written.Data = nil // keeps the bytes out of packs, which have the default encryption
			}
			w.published(s, written)
			fault.Point("commit-object-written")
		case api.CodeOf(err) != api.CodeInvalid: // the object may have landed all the same
			if w.transfer.Refuses(s.key, err) {
				err = w.refuseAndResend(s.change, toWrite, err)
			}
			s.uncertain, s.sentSHA256 = err, written.SHA256
			w.index.complete.Store(false)
		}
		return err
	}
	w.transfer.Write(o)
}

// published notes that a step has reached the workspace.
func (w writer) published(s *step, written objects.Written) {
	s.publishedAt = time.Now()
	s.result = api.Result{Outcome: api.Published, Version: written.Version, SHA256: cmp.Or(written.SHA256, s.origin.SHA256)}
	w.index.add(s, written.Data)
}

// header returns the header of a step's object. An unseen object passes nothing on to the one that replaces it.
func (w writer) header(s *step) storage.Header {
	var h storage.Header
	switch from := s.content.Whole(); {
	case s.Restores.Key != "":
		h = s.Restores.Header
	case from != nil && from.Key == s.key: // only the attributes change
		h = s.found.Header
	case s.Base != "":
		h.ContentType = s.found.ContentType
	}
	h.Own = s.own
	inherited := h.Metadata
	h.Metadata = map[string]string{}
	for name, value := range inherited {
		if name != "ctime" && !strings.HasPrefix(name, "grantfs-") {
			h.Metadata[name] = value
		}
	}
	h.ContentType = cmp.Or(s.ContentType, h.ContentType, mime.TypeByExtension(path.Ext(s.Path)), "application/octet-stream")
	maps.Copy(h.Metadata, index.Metadata(s.Attr))
	h.Metadata[objects.MetaWriteID] = s.WriteID
	h.Metadata[metaWritten] = strconv.FormatInt(time.Now().UnixNano(), 10)
	if w.Mode == modeRollback || s.Restores.Key != "" {
		for _, src := range s.sources() {
			h.Metadata[metaRestores] = src.Version
		}
	}
	// If a rollback named what it follows, that would tell the cut's next attempt that its work is done.
	if w.Mode != modeRollback && s.exists() {
		h.Metadata[metaFollows] = cmp.Or(s.found.Metadata[objects.MetaWriteID], "-") + " " + s.found.ETag
	}
	return h
}

// putMarker writes the object that stands for an empty directory.
func (w writer) putMarker(s *step) {
	o := s.target(s.key + "/")
	o.Header.ContentType = objects.DirectoryType
	o.Done = func(written objects.Written, err error) error {
		if err == nil {
			w.published(s, objects.Written{Version: written.Version})
		}
		return w.unlessRefused(s.change, toWrite, err)
	}
	w.transfer.Write(o)
}

const ignoreAll = "*\n"

// gitignore returns the path of the .gitignore that covers a captured file.
func (c *change) gitignore() string { return c.CaptureDir + "/.gitignore" }

// ignoreCaptures keeps captures out of a repository that has the output area in it. An existing .gitignore stays as it is.
func (w writer) ignoreCaptures() {
	i := slices.IndexFunc(w.changes, func(ch *change) bool { return ch.isCapture() && ch.Hold == "" })
	if i < 0 || !w.mayPublish() {
		return
	}
	t, key := w.transfer, w.ws.Key(w.changes[i].gitignore())
	t.Go(func() error {
		err := storage.ErrNotFound
		if !t.Enforced.Write { // the cut's lock on the key stands in for the condition
			_, err = w.Objects.Head(t.Requests, w.ws.Bucket, key)
		}
		if errors.Is(err, storage.ErrNotFound) {
			only := storage.Condition{Absent: t.Enforced.Write}
			_, err = w.Objects.Put(t.Requests, w.ws.Bucket, key, []byte(ignoreAll), storage.Header{ContentType: "text/plain"}, only)
		}
		if t.Refuses(key, err) { // no work is held for want of this file
			return nil
		}
		return objects.Ignore(err, storage.ErrChanged)
	})
}
