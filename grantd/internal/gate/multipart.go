package gate

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// assembly is one object that is being written in parts.
type assembly struct {
	*transfer
	target *target
	upload *trackedUpload
	start  func() error
	stored []storage.Part
	parts  sync.WaitGroup
	// sound ends when a part fails.
	sound context.Context
	spoil context.CancelCauseFunc

	// digest is nil if the store copies some part. Each part adds its bytes once hashed, the previous one's, is closed.
	digest hash.Hash
	hashed chan struct{}
}

func (t *transfer) multipart(o *target, mayCopy bool) error {
	split := o.content.split
	if t.g.store.WantsEqualParts() {
		split = o.content.splitEqually
	}
	parts := split(mayCopy)
	a := &assembly{transfer: t, target: o, stored: make([]storage.Part, len(parts)), hashed: make(chan struct{})}
	close(a.hashed)
	a.sound, a.spoil = context.WithCancelCause(t.alive)
	if !slices.ContainsFunc(parts, func(p part) bool { return p.copied }) {
		a.digest = sha256.New()
	}
	a.upload = t.g.trackUpload(t.bucket, o.key)
	a.upload.Summed = t.enforced.Sums && a.digest != nil
	a.start = sync.OnceValue(func() error { return a.upload.start(t.requests, o.header) })

	for i, p := range parts {
		if err := a.send(i, p); err != nil {
			a.spoil(err)
		}
		if a.sound.Err() != nil && o.content.inlineSize() > 0 {
			a.end()
			return errMoved // if nothing else has failed the transfer: the sender's bytes are now out of step
		}
	}
	t.jobs.Go(a.end)
	return nil
}

// send takes the part's inline bytes from the sender and starts to store it.
func (a *assembly) send(i int, p part) error {
	if a.sound.Err() != nil {
		return nil
	}
	store := a.g.store
	if p.copied {
		s := p.content[0]
		release, err := a.reserve(copyCost(s.size))
		if err != nil {
			return err
		}
		a.parts.Go(func() {
			defer release()
			a.store(i, func(u storage.Upload) (storage.Part, error) {
				return store.CopyPart(a.requests, u, i, *s.from, s.offset, s.size)
			})
		})
		return nil
	}
	b, err := a.receive(p.content)
	if err != nil {
		return err
	}
	previous, hashed := a.hashed, make(chan struct{})
	a.hashed = hashed
	a.parts.Go(func() {
		defer b.release()
		if err := p.fetch(a.requests, store, a.bucket, b.data, b.scratch); err != nil {
			a.spoil(err)
		}
		go func() {
			defer close(hashed)
			if <-previous; a.digest != nil {
				a.digest.Write(b.data)
			}
		}()
		a.store(i, func(u storage.Upload) (storage.Part, error) { return store.PutPart(a.requests, u, i, b.data) })
		<-hashed
	})
	return nil
}

func (a *assembly) store(i int, request func(storage.Upload) (storage.Part, error)) {
	if a.sound.Err() != nil {
		return
	}
	err := a.start()
	if err == nil {
		a.stored[i], err = request(a.upload.Upload)
	}
	if err != nil {
		a.spoil(err)
	}
}

// end waits for the parts, and then completes the upload or aborts it.
func (a *assembly) end() {
	defer a.spoil(nil)
	a.parts.Wait()
	fault.Point("commit-parts-stored")
	o := a.target
	var w written
	err := context.Cause(a.sound)
	if err == nil && a.digest != nil {
		w.sha256 = hex.EncodeToString(a.digest.Sum(nil))
		err = o.verify(w.sha256)
	}
	if err == nil && o.proceed != nil {
		err = o.proceed()
	}
	if err == nil {
		w.version, err = a.g.store.Complete(a.requests, a.upload.Upload, a.stored, o.content.size(), o.condition(a.enforced.Write))
	}
	a.upload.end(a.requests, err == nil)
	a.finish(o, w, err)
}
