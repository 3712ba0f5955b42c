package storage

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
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
	// Sums covers the parts of an upload that is Summed.
	Sums bool
}

// CanCopy reports whether the store can be trusted to copy just the version o. Some take part of a key that looks like a
// query for one, even when it is escaped.
func (c Conditions) CanCopy(o Object) bool {
	return (c.CopySource || o.ETag == "") && !strings.Contains(o.Key, "?versionId=")
}

// trial is a request whose condition is false, on an object that no other trial touches.
type trial struct {
	enforced *bool
	request  func(key string) error
}

// Probe finds out which conditions the store enforces. It writes and removes keys that start with prefix. If it fails it
// may leave objects and uploads there.
func (s *Store) Probe(ctx context.Context, bucket, prefix string) (Conditions, error) {
	found := Conditions{Write: true, CopySource: true, CopyTarget: true, Delete: true, DeleteMany: true, Sums: true}
	source := Object{Key: prefix + "source"}
	trials := s.trials(ctx, bucket, source, &found)
	objects := []Object{source}
	for i := range trials {
		objects = append(objects, Object{Key: prefix + strconv.Itoa(i)})
	}
	var setup errgroup.Group
	for _, o := range objects {
		setup.Go(func() error { return errOf(s.Put(ctx, bucket, o.Key, []byte(probeText), Header{}, Condition{})) })
	}
	if err := setup.Wait(); err != nil {
		return Conditions{}, err
	}

	outcomes := make([]error, len(trials))
	var requests sync.WaitGroup
	for i, t := range trials {
		requests.Go(func() { outcomes[i] = t.request(objects[i+1].Key) })
	}
	requests.Wait()
	for i, err := range outcomes {
		switch {
		case errors.Is(err, ErrChanged), damaged(err):
		case err == nil, statusOf(err) == http.StatusNotImplemented, statusOf(err) == http.StatusBadRequest:
			*trials[i].enforced = false
		default:
			return Conditions{}, err
		}
	}
	return found, errOf(s.DeleteMany(ctx, bucket, objects))
}

const (
	probeText = "grantfs checks which conditions this store enforces\n"
	wrongETag = "00000000000000000000000000000000"
)

func (s *Store) trials(ctx context.Context, bucket string, source Object, found *Conditions) []trial {
	stale := Object{Key: source.Key, ETag: wrongETag}
	plain, summed := Upload{Bucket: bucket}, Upload{Bucket: bucket, Summed: true}
	trials := []trial{
		{&found.CopySource, func(key string) error { return errOf(s.Copy(ctx, bucket, key, stale, nil, Condition{})) }},
		{&found.CopySource, s.inUpload(ctx, plain, func(u Upload) error { return errOf(s.CopyPart(ctx, u, 0, stale, 0, 0)) })},
		{&found.Sums, s.inUpload(ctx, summed, func(u Upload) error { return errOf(s.putPart(ctx, u, 0, []byte(probeText), 0)) })},
		{&found.Delete, func(key string) error { return s.Delete(ctx, bucket, Object{Key: key, ETag: wrongETag}) }},
		{&found.DeleteMany, func(key string) error {
			changed, err := s.DeleteMany(ctx, bucket, []Object{{Key: key, ETag: wrongETag}})
			if len(changed) > 0 {
				return ErrChanged
			}
			return err
		}},
	}
	for _, c := range []Condition{{Absent: true}, {ETag: wrongETag}} {
		trials = append(trials,
			trial{&found.Write, func(key string) error { return errOf(s.Put(ctx, bucket, key, []byte(probeText), Header{}, c)) }},
			trial{&found.CopyTarget, func(key string) error { return errOf(s.Copy(ctx, bucket, key, source, nil, c)) }},
			trial{&found.Write, s.inUpload(ctx, plain, func(u Upload) error {
				part, err := s.PutPart(ctx, u, 0, []byte(probeText))
				if err != nil {
					return err
				}
				return errOf(s.Complete(ctx, u, []Part{part}, 0, c))
			})})
	}
	return trials
}

// inUpload returns a function that calls f with a new upload like u, and then aborts it.
func (s *Store) inUpload(ctx context.Context, u Upload, f func(Upload) error) func(key string) error {
	return func(key string) error {
		u.Key = key
		if _, err := s.StartUpload(ctx, &u, Header{}); err != nil {
			return err
		}
		outcome := f(u)
		return cmp.Or(s.Abort(ctx, u), outcome)
	}
}
