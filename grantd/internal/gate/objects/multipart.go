package objects

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/ordered"
)

// multipartWrite is one object that is being written in parts.
type multipartWrite struct {
	*Transfer
	target *Target
	upload *trackedUpload
	// start begins the upload the first time that it is called.
	start  func() error
	stored []storage.Part
	parts  sync.WaitGroup
	// intact ends when abort is called for a part that has failed.
	intact context.Context
	abort  context.CancelCauseFunc

	// digest is nil if the store copies some part. hashing gives it the parts in order.
	digest  hash.Hash
	hashing ordered.Queue
}

func (t *Transfer) multipart(o *Target, mayCopy bool) error {
	split := o.Content.split
	if t.client.WantsEqualParts() {
		split = o.Content.splitEqually
	}
	parts := split(mayCopy)
	m := &multipartWrite{Transfer: t, target: o, stored: make([]storage.Part, len(parts))}
	m.intact, m.abort = context.WithCancelCause(t.Active)
	if !slices.ContainsFunc(parts, func(p part) bool { return p.copied }) {
		m.digest = sha256.New()
	}
	m.upload = t.client.trackUpload(t.Workspace.Bucket, o.Key)
	m.upload.Summed = t.Enforced.Sums && m.digest != nil
	m.start = sync.OnceValue(func() error { return m.upload.start(t.Requests, o.Header) })

	for i, p := range parts {
		if err := m.send(i, p); err != nil {
			m.abort(err)
		}
		if m.intact.Err() != nil && o.Content.inlineSize() > 0 {
			m.complete()
			return ErrMoved // the rest of this object's bytes are still in the body, so no later object can be read from it
		}
	}
	t.jobs.Go(m.complete)
	return nil
}

// send takes the part's inline bytes from the body and starts to store it.
func (m *multipartWrite) send(i int, p part) error {
	if m.intact.Err() != nil {
		return nil
	}
	if p.copied {
		return m.sendCopy(i, p.Content[0])
	}
	b, err := m.receive(p.Content)
	if err != nil {
		return err
	}
	turn := m.hashing.Next()
	m.parts.Go(func() {
		defer b.release()
		if err := m.fetch(m.Requests, p.Content, b); err != nil {
			m.abort(err)
		}
		var hashed sync.WaitGroup
		defer hashed.Wait()
		if m.digest != nil {
			hashed.Go(func() {
				_ = turn(m.intact, func() error { // fails only if the upload has
					_, err := m.digest.Write(b.data)
					return err
				})
			})
		}
		m.store(i, func(u storage.Upload) (storage.Part, error) { return m.client.PutPart(m.Requests, u, i, b.data) })
	})
	return nil
}

func (m *multipartWrite) sendCopy(i int, s Span) error {
	release, err := m.Reserve(copyCost(s.Size))
	if err != nil {
		return err
	}
	m.parts.Go(func() {
		defer release()
		m.store(i, func(u storage.Upload) (storage.Part, error) {
			return m.client.CopyPart(m.Requests, u, i, *s.From, s.Offset, s.Size)
		})
	})
	return nil
}

func (m *multipartWrite) store(i int, request func(storage.Upload) (storage.Part, error)) {
	if m.intact.Err() != nil {
		return
	}
	err := m.start()
	if err == nil {
		m.stored[i], err = request(m.upload.Upload)
	}
	if err != nil {
		m.abort(err)
	}
}

// complete waits for the parts, and then completes the upload or aborts it.
func (m *multipartWrite) complete() {
	defer m.abort(nil)
	m.parts.Wait()
	fault.Point("commit-parts-stored")
	o := m.target
	var w Written
	err := context.Cause(m.intact)
	if err == nil && m.digest != nil {
		w.SHA256 = hex.EncodeToString(m.digest.Sum(nil))
		err = o.verify(w.SHA256)
	}
	if err == nil && o.Proceed != nil {
		err = o.Proceed()
	}
	if err == nil {
		w.Version, err = m.client.Complete(m.Requests, m.upload.Upload, m.stored, o.Content.Size(), o.condition(m.Enforced.Write))
	}
	if m.upload.record != nil {
		m.upload.end(m.Requests, err == nil && m.upload.record.ID != "")
	}
	m.finish(o, w, err)
}
