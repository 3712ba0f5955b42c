package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// ErrRange means that a version is shorter than the range that was asked of it.
var ErrRange = errors.New("the range lies outside the object")

// Head describes the object at key.
func (s *Store) Head(ctx context.Context, bucket, key string) (Object, error) {
	return attempt(ctx, s, "look up an object", bucket, func(ctx context.Context) (Object, error) {
		out, err := s.s3.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &bucket, Key: &key})
		if err != nil {
			return Object{}, err
		}
		return Object{
			Key: key, ETag: unquote(out.ETag), Size: aws.ToInt64(out.ContentLength), Modified: aws.ToTime(out.LastModified),
			ContentType: aws.ToString(out.ContentType), ContentEncoding: aws.ToString(out.ContentEncoding),
			CacheControl: aws.ToString(out.CacheControl), ContentDisposition: aws.ToString(out.ContentDisposition),
			Metadata: out.Metadata,
		}, nil
	})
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
	in := s3.GetObjectInput{Bucket: &bucket, Key: &key, IfMatch: quote(etag), Range: aws.String("bytes=" + span)}
	_, err := attempt(ctx, s, "read an object", bucket, func(ctx context.Context) (int, error) {
		out, err := s.s3.GetObject(ctx, &in)
		if err != nil {
			return 0, err
		}
		defer out.Body.Close()
		// A store may answer a range that covers the object with the plain object.
		whole := out.ContentRange == nil && offset == 0 && aws.ToInt64(out.ContentLength) == int64(len(buf))
		switch {
		case etag != "" && unquote(out.ETag) != etag: // some stores ignore If-Match
			return 0, ErrChanged
		case !whole && !strings.HasPrefix(aws.ToString(out.ContentRange), "bytes "+span+"/"):
			return 0, ErrRange
		}
		n, err := io.ReadFull(out.Body, buf)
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
	return attempt(ctx, s, "read an object", bucket, func(ctx context.Context) ([]byte, error) {
		out, err := s.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: &key})
		if err != nil {
			return nil, err
		}
		defer out.Body.Close()
		return io.ReadAll(out.Body)
	})
}
