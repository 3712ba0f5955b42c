package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// ErrRange means that a version is shorter than the range that was asked of it.
var ErrRange = errors.New("the range lies outside the object")

// Head describes the object at key.
func (s *Store) Head(ctx context.Context, bucket, key string) (Object, error) {
	head := func() (Object, error) {
		r := &request{verb: "look up an object", method: http.MethodHead, bucket: bucket, key: key}
		return attempt(ctx, s, r, func(reply *http.Response) (Object, error) { return describe(key, reply), nil })
	}
	o, err := head()
	if !Refused(err) {
		return o, err
	}
	// The refusal of a HEAD has no body. That of a GET says why, and grantd may be able to remove the cause.
	if _, _, err := s.Peek(ctx, bucket, key, 1); err != nil && !errors.Is(err, ErrRange) {
		return Object{}, err
	}
	return head()
}

func describe(key string, reply *http.Response) Object {
	h := reply.Header
	o := Object{Key: key, ETag: unquote(h.Get("Etag")), Size: max(reply.ContentLength, 0), Header: Header{
		ContentType: h.Get("Content-Type"), ContentEncoding: h.Get("Content-Encoding"),
		CacheControl: h.Get("Cache-Control"), ContentDisposition: h.Get("Content-Disposition"), Metadata: map[string]string{},
	}}
	for name, values := range h {
		if name, ok := strings.CutPrefix(name, metadataPrefix); ok {
			o.Metadata[strings.ToLower(name)] = values[0]
		}
	}
	o.class, o.encryption = ownClass(h.Get(classHeader)), encryptionIn(h)
	o.tagged = cmp.Or(h.Get("X-Amz-Tagging-Count"), "0") != "0"
	o.Modified, _ = http.ParseTime(h.Get("Last-Modified")) // the object is no less there without one
	return o
}

// Fetch is Head and Get in one request. It fills buf with the whole of the version o, or fails as Gone.
func (s *Store) Fetch(ctx context.Context, bucket string, o Object, buf []byte) (Object, error) {
	r := &request{verb: "read an object", method: http.MethodGet, bucket: bucket, key: o.Key}
	r.set("If-Match", quote(o.ETag))
	return attempt(ctx, s, r, func(reply *http.Response) (Object, error) {
		if unquote(reply.Header.Get("Etag")) != o.ETag {
			return Object{}, ErrChanged
		}
		if _, err := io.ReadFull(reply.Body, buf); err != nil {
			return Object{}, errCutShort
		}
		return describe(o.Key, reply), nil
	})
}

// Peek describes the object at key, and returns up to limit of its first bytes. An empty one fails with ErrRange.
func (s *Store) Peek(ctx context.Context, bucket, key string, limit int64) (o Object, head []byte, err error) {
	r := &request{verb: "read an object", method: http.MethodGet, bucket: bucket, key: key}
	r.set("Range", fmt.Sprint("bytes=0-", limit-1))
	head, err = attempt(ctx, s, r, func(reply *http.Response) ([]byte, error) {
		o = describe(key, reply)
		// A store may answer a range that covers the object with the plain object.
		if _, total, ranged := strings.Cut(reply.Header.Get("Content-Range"), "/"); ranged {
			o.Size, _ = strconv.ParseInt(total, 10, 64) // what is no number is no size
		}
		if o.Size <= 0 {
			return nil, ErrRange
		}
		buf := make([]byte, min(o.Size, limit))
		if _, err := io.ReadFull(reply.Body, buf); err != nil {
			return nil, errCutShort
		}
		return buf, nil
	})
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		err = ErrRange
	}
	return o, head, err
}

// Get fills buf with the bytes at offset of one version, or fails with ErrChanged, ErrNotFound or ErrRange. An etag of
// "" takes any version, which suits only keys that are written once.
func (s *Store) Get(ctx context.Context, bucket, key, etag string, offset int64, buf []byte) error {
	if len(buf) == 0 {
		o, err := s.Head(ctx, bucket, key)
		if err == nil && etag != "" && o.ETag != etag {
			return ErrChanged
		}
		return err
	}
	span := fmt.Sprintf("%d-%d", offset, offset+int64(len(buf))-1)
	r := &request{verb: "read an object", method: http.MethodGet, bucket: bucket, key: key}
	r.set("If-Match", quote(etag))
	r.set("Range", "bytes="+span)
	_, err := attempt(ctx, s, r, func(reply *http.Response) (int, error) {
		got := reply.Header.Get("Content-Range")
		// A store may answer a range that covers the object with the plain object.
		whole := got == "" && offset == 0 && reply.ContentLength == int64(len(buf))
		switch {
		case etag != "" && unquote(reply.Header.Get("Etag")) != etag: // some stores ignore If-Match
			return 0, ErrChanged
		case !whole && !strings.HasPrefix(got, "bytes "+span+"/"):
			return 0, ErrRange
		}
		n, err := io.ReadFull(reply.Body, buf)
		if err != nil {
			return n, errCutShort
		}
		return n, nil
	})
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		// The reply does not say which version was too short.
		if err = s.Get(ctx, bucket, key, etag, 0, nil); err == nil {
			return ErrRange
		}
	}
	return err
}

// ReadAll returns the whole of one version of the object at key, which the caller knows to fit in memory.
func (s *Store) ReadAll(ctx context.Context, bucket, key string) ([]byte, error) {
	r := &request{verb: "read an object", method: http.MethodGet, bucket: bucket, key: key}
	return attempt(ctx, s, r, func(reply *http.Response) ([]byte, error) { return io.ReadAll(reply.Body) })
}
