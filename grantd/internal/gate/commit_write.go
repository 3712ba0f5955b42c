package gate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"mime"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// write takes the cut through its phases. Each is complete before the next begins. From the moment that the cut is
// held, the same phases store the remaining content in the held area instead, unless that would leave it half published.
func (c *commit) write(ctx context.Context) (err error) {
	if err := c.prepare(ctx); err != nil {
		return err
	}
	var dirs errgroup.Group
	dirs.Go(func() error { return c.describeDirs(ctx) })
	defer func() { err = cmp.Or(err, dirs.Wait()) }()
	if slices.ContainsFunc(c.steps, func(s *step) bool { return s.Op == api.OpRmdir }) { // its prior is needed now
		if err := dirs.Wait(); err != nil {
			return err
		}
	}
	if err := c.begin(ctx); err != nil {
		return err
	}
	creations, replacements := c.order()
	for _, phase := range []struct {
		work  func()
		point string
	}{
		{func() { c.remove(true) }, "commit-made-way"},
		{func() { c.ignoreCaptures(); c.storeAll(creations) }, "commit-created"},
		{func() { c.storeAll(replacements) }, "commit-replaced"},
		{func() { c.remove(false) }, "commit-deleted"},
		{c.stowOutrun, "commit-stowed"},
	} {
		phase.work()
		if err := c.transfer.wait(); err != nil {
			return err
		}
		if c.torn() {
			return errResend
		}
		fault.Point(phase.point)
	}
	for _, s := range c.steps {
		if s.Op == api.OpMkdir && s.bound() && c.held() == "" {
			c.published(s, written{})
		}
	}
	return c.logHeld(ctx)
}

// prepare does all that must precede the first write to the workspace, as much of it at once as it can.
func (c *commit) prepare(ctx context.Context) error {
	c.snapshot = sync.OnceValues(func() (*index.Snapshot, error) { return c.g.index.Open(ctx, c.ws) })
	first, inner := errgroup.WithContext(ctx)
	if c.held() == "" {
		first.Go(func() error { return c.beginIndex(ctx) }) // an intent that is broken off could not be dropped
		if slices.ContainsFunc(c.steps, func(s *step) bool { return s.Op != api.OpPut }) {
			go func() { _, _ = c.snapshot() }() // whoever needs the index gets the error
		}
	}
	first.Go(func() error {
		inspected, err := c.keepAhead(inner)
		if err != nil {
			return err
		}
		defer inspected()
		return c.inspect(inner)
	})
	if err := first.Wait(); err != nil {
		return err
	}
	fault.Point("commit-checked")

	second, inner := errgroup.WithContext(ctx)
	second.Go(func() error { return c.describeOrigins(inner) })
	second.Go(func() error { return cmp.Or(c.describeReplaced(inner), c.describeLost(inner)) })
	second.Go(func() error { return c.keepHistory(inner) })
	if err := second.Wait(); err != nil {
		return err
	}
	fault.Point("commit-history-kept")
	if err := c.inheritProperties(ctx); err != nil {
		return err
	}
	c.readFromHistory()
	if err := c.dropRefused(ctx); err != nil {
		return err
	}
	if err := c.readBundles(ctx); err != nil {
		return err
	}
	return c.indexEarlier(ctx)
}

// order divides the puts and markers into two phases. Bytes must be taken as they arrive, so a new file that the sender
// lists after a replacement goes with the replacements.
func (c *commit) order() (creations, replacements []*step) {
	late := false
	for _, s := range c.steps {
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

func (c *commit) storeAll(steps []*step) {
	for _, s := range steps {
		switch publish := s.bound() && c.mayPublish(); {
		case c.transfer.alive.Err() != nil || s.open() && s.alters() && c.open != nil && c.held() != "":
			return
		case !s.open():
			c.transfer.check(c.skip(s))
		case s.Op == api.OpPut && publish:
			c.publish(s)
		case s.Op == api.OpPut:
			c.stow(s)
		case publish:
			c.mark(s)
		}
	}
}

// skip passes over the bytes of a step that an earlier attempt finished. They give the digest that it did not record,
// unless some were stored: then a small object is read back.
func (c *commit) skip(s *step) (err error) {
	if s.Op != api.OpPut || s.recorded || s.Hold != "" {
		return c.sender.pass(io.Discard, s.inlineSize())
	}
	if len(s.sources()) == 0 {
		err = s.assemble(nil)
	} else if err = c.sender.pass(io.Discard, s.inlineSize()); s.found.Size <= partSize && s.found.ETag == s.result.Version {
		s.content = content{{size: s.found.Size, from: &s.found}}
	} else {
		return err
	}
	if err == nil {
		s.result.SHA256, err = c.transfer.digest(s.content)
		c.indexIfCurrent(s)
	}
	return err
}

// target returns the part of a step's write that publishing and holding share.
func (s *step) target(key string) *target {
	o := &target{key: key, path: s.Path, content: s.content, header: storage.Header{Metadata: index.Metadata(s.Attr)}}
	if s.SHA256 != s.origin.SHA256 {
		o.sha256 = s.SHA256
	}
	o.hash = s.origin.SHA256 == "" && s.content.size() <= partSize
	return o
}

func (c *commit) publish(s *step) {
	o := s.target(s.key)
	o.id, o.expect, o.header = s.id, s.expect, c.header(s)
	o.proceed = func() error {
		if !c.mayPublish() && c.held() != "" && !byChange(c.held()) {
			return errOutrun // by a revocation
		}
		return context.Cause(c.transfer.alive)
	}
	o.done = func(w written, err error) error {
		switch {
		case errors.Is(err, errOutrun):
			return c.outrun(s, w)
		case err == nil:
			if s.hasOwnEncryption() {
				w.data = nil // which keeps it out of packs
			}
			c.published(s, w)
			fault.Point("commit-object-written")
		case api.CodeOf(err) != api.CodeInvalid: // the object may have landed all the same
			if c.refuses(s, err) {
				err = c.refuseAndResend(s, toWrite, err)
			}
			s.unsure, s.sent = err, w.sha256
			c.accounted.Store(false)
		}
		return err
	}
	c.transfer.write(o)
}

// header returns the header of a step's object. An unseen object passes nothing on to the one that replaces it.
func (c *commit) header(s *step) storage.Header {
	var h storage.Header
	switch from := s.content.whole(); {
	case s.restores.Key != "":
		h = s.restores.Header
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
	h.Metadata[metaWriteID] = s.id
	h.Metadata[metaWritten] = strconv.FormatInt(time.Now().UnixNano(), 10)
	if c.reverting { // naming what it follows would tell the next attempt that its work is done
		for _, src := range s.sources() {
			h.Metadata[metaRestores] = src.Version
		}
	} else if s.found.ETag != "" {
		h.Metadata[metaFollows] = cmp.Or(s.found.Metadata[metaWriteID], "-") + " " + s.found.ETag
	}
	return h
}

// mark writes an empty directory's marker.
func (c *commit) mark(s *step) {
	o := s.target(s.key + "/")
	o.header.ContentType = "application/x-directory"
	o.done = func(w written, err error) error {
		if err == nil {
			c.published(s, written{version: w.version})
		}
		return c.unlessRefused(s, toWrite, err)
	}
	c.transfer.write(o)
}

// ignoreCaptures keeps captures out of a repository that has the output area in it. An existing file stays as it is.
func (c *commit) ignoreCaptures() {
	i := slices.IndexFunc(c.steps, func(s *step) bool { return s.capture != "" && s.Hold == "" })
	if i < 0 || !c.mayPublish() {
		return
	}
	t, key := c.transfer, c.ignoreFile(c.steps[i])
	t.jobs.Go(func() {
		err := storage.ErrNotFound
		if !t.enforced.Write { // the cut's lock on the key stands in for the condition
			_, err = c.g.store.Head(t.requests, t.bucket, key)
		}
		if errors.Is(err, storage.ErrNotFound) {
			only := storage.Condition{Absent: t.enforced.Write}
			_, err = c.g.store.Put(t.requests, t.bucket, key, []byte("*\n"), storage.Header{ContentType: "text/plain"}, only)
		}
		if !t.refuses(c.ws, key, err) { // no work is held for want of this file
			t.check(ignore(err, storage.ErrChanged))
		}
	})
}

// ignoreFile returns the key of the .gitignore that covers a captured file.
func (c *commit) ignoreFile(s *step) string { return c.ws.Key(s.capture + "/.gitignore") }
