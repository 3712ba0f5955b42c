package storage

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Conditions says which conditions a store enforces. Stores differ in this, and ignore the others in silence.
type Conditions struct {
	// Write covers Put and Complete.
	Write bool
	// CopySource covers the version that Copy and CopyPart read; CopyTarget covers the key that Copy writes.
	CopySource, CopyTarget bool
	Delete, DeleteMany     bool
}

// CanCopy reports whether the store can be trusted to copy just the version o. Some take part of a key that looks like a
// query for one, even when it is escaped.
func (c Conditions) CanCopy(o Object) bool {
	return (c.CopySource || o.ETag == "") && !strings.Contains(o.Key, "?versionId=")
}

// Probe finds out which conditions the store enforces, by making requests whose conditions are false. It writes and
// removes keys that start with key. If it fails it may leave those behind, and uploads to key itself.
func (s *Store) Probe(ctx context.Context, bucket, key string) (Conditions, error) {
	const wrong = "00000000000000000000000000000000"
	data := []byte("grantfs checks which conditions this store enforces\n")
	source, single, batch := key+".source", key+".delete", key+".delete-many"
	written := []Object{{Key: key}, {Key: source}, {Key: single}, {Key: batch}}

	var setup errgroup.Group
	for _, o := range written {
		setup.Go(func() error {
			_, err := s.Put(ctx, bucket, o.Key, data, Header{}, Condition{})
			return err
		})
	}
	if err := setup.Wait(); err != nil {
		return Conditions{}, err
	}

	found := Conditions{Write: true, CopySource: true, CopyTarget: true, Delete: true, DeleteMany: true}
	var mu sync.Mutex
	var checks errgroup.Group
	check := func(enforced *bool, request func() error) {
		checks.Go(func() error {
			switch err := request(); {
			case errors.Is(err, ErrChanged):
			case err == nil, statusOf(err) == http.StatusNotImplemented, statusOf(err) == http.StatusBadRequest:
				mu.Lock()
				defer mu.Unlock()
				*enforced = false
			default:
				return err
			}
			return nil
		})
	}
	for _, c := range []Condition{{Absent: true}, {ETag: wrong}} {
		check(&found.Write, func() error { return errOf(s.Put(ctx, bucket, key, data, Header{}, c)) })
		check(&found.CopyTarget, func() error { return errOf(s.Copy(ctx, bucket, key, Object{Key: source}, nil, c)) })
		check(&found.Write, s.inUpload(ctx, bucket, key, func(u Upload) error {
			etag, err := s.PutPart(ctx, u, 0, data)
			if err != nil {
				return err
			}
			return errOf(s.Complete(ctx, u, []string{etag}, 0, c))
		}))
	}
	stale := Object{Key: source, ETag: wrong}
	check(&found.CopySource, func() error { return errOf(s.Copy(ctx, bucket, key, stale, nil, Condition{})) })
	check(&found.CopySource, s.inUpload(ctx, bucket, key, func(u Upload) error { return errOf(s.CopyPart(ctx, u, 0, stale, 0, 0)) }))
	check(&found.Delete, func() error { return s.Delete(ctx, bucket, Object{Key: single, ETag: wrong}) })
	check(&found.DeleteMany, func() error {
		changed, err := s.DeleteMany(ctx, bucket, []Object{{Key: batch, ETag: wrong}})
		if len(changed) > 0 {
			return ErrChanged
		}
		return err
	})
	if err := checks.Wait(); err != nil {
		return Conditions{}, err
	}
	return found, errOf(s.DeleteMany(ctx, bucket, written))
}

// inUpload returns a function that calls f with a new upload, and then aborts it.
func (s *Store) inUpload(ctx context.Context, bucket, key string, f func(Upload) error) func() error {
	return func() error {
		u, _, err := s.StartUpload(ctx, bucket, key, Header{})
		if err != nil {
			return err
		}
		outcome := f(u)
		return cmp.Or(s.Abort(ctx, u), outcome)
	}
}

func errOf[T any](_ T, err error) error { return err }
