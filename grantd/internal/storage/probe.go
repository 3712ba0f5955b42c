package storage

import (
	"context"
	"errors"
	"net/http"
	"slices"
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
	// upload, if set, is begun at the object's key before the request.
	upload  *Upload
	request func(key string, u *Upload) error
}

// Probe finds out which conditions the store enforces. It writes and removes keys that start with prefix. If it fails it
// may leave objects and uploads there, and if it reports strays, uploads.
func (s *Store) Probe(ctx context.Context, bucket, prefix string) (found Conditions, strays bool, err error) {
	found = Conditions{Write: true, CopySource: true, CopyTarget: true, Delete: true, DeleteMany: true, Sums: true}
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
	outcomes, strayed := make([]error, len(trials)), make([]bool, len(trials))
	for i, t := range trials {
		if t.upload != nil {
			t.upload.Key = objects[i+1].Key
			setup.Go(func() error {
				strayed[i], outcomes[i] = s.StartUpload(ctx, t.upload, Header{})
				return nil
			})
		}
	}
	if err := setup.Wait(); err != nil {
		return Conditions{}, true, err
	}

	var requests sync.WaitGroup
	for i, t := range trials {
		if outcomes[i] == nil {
			requests.Go(func() { outcomes[i] = t.request(objects[i+1].Key, t.upload) })
		}
	}
	requests.Wait()
	for i, err := range outcomes {
		switch {
		case errors.Is(err, ErrChanged), damaged(err):
		case err == nil, statusOf(err) == http.StatusNotImplemented, statusOf(err) == http.StatusBadRequest:
			*trials[i].enforced = false
		default:
			return Conditions{}, true, err
		}
	}

	var tidy errgroup.Group
	tidy.Go(func() error { return errOf(s.DeleteMany(ctx, bucket, objects)) })
	for _, t := range trials {
		if t.upload != nil && t.upload.ID != "" {
			tidy.Go(func() error { return s.Abort(ctx, *t.upload) })
		}
	}
	err = tidy.Wait()
	return found, err != nil || slices.Contains(strayed, true), err
}

const (
	probeText = "grantfs checks which conditions this store enforces\n"
	wrongETag = "00000000000000000000000000000000"
)

func (s *Store) trials(ctx context.Context, bucket string, source Object, found *Conditions) []trial {
	stale := Object{Key: source.Key, ETag: wrongETag}
	trials := []trial{
		{&found.CopySource, nil, func(key string, _ *Upload) error { return errOf(s.Copy(ctx, bucket, key, stale, nil, Condition{})) }},
		{&found.CopySource, &Upload{Bucket: bucket}, func(_ string, u *Upload) error { return errOf(s.CopyPart(ctx, *u, 0, stale, 0, 0)) }},
		{&found.Sums, &Upload{Bucket: bucket, Summed: true}, func(_ string, u *Upload) error {
			return errOf(s.putPart(ctx, *u, 0, []byte(probeText), 0))
		}},
		{&found.Delete, nil, func(key string, _ *Upload) error { return s.Delete(ctx, bucket, Object{Key: key, ETag: wrongETag}) }},
		{&found.DeleteMany, nil, func(key string, _ *Upload) error {
			changed, err := s.DeleteMany(ctx, bucket, []Object{{Key: key, ETag: wrongETag}})
			if len(changed) > 0 {
				return ErrChanged
			}
			return err
		}},
	}
	for _, c := range []Condition{{Absent: true}, {ETag: wrongETag}} {
		trials = append(trials,
			trial{&found.Write, nil, func(key string, _ *Upload) error {
				return errOf(s.Put(ctx, bucket, key, []byte(probeText), Header{}, c))
			}},
			trial{&found.CopyTarget, nil, func(key string, _ *Upload) error { return errOf(s.Copy(ctx, bucket, key, source, nil, c)) }},
			trial{&found.Write, &Upload{Bucket: bucket}, func(_ string, u *Upload) error {
				part, err := s.PutPart(ctx, *u, 0, []byte(probeText))
				if err != nil {
					return err
				}
				return errOf(s.Complete(ctx, *u, []Part{part}, 0, c))
			}})
	}
	return trials
}
