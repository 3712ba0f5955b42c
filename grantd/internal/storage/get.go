package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// ErrRange means that a version is shorter than the range that was asked of it.
var ErrRange = errors.New("the range lies outside the object")

// Head describes the object at key.
func (s *Store) Head(ctx context.Context, bucket, key string) (Object, error) {
	o, err := s.head(ctx, bucket, key)
	if !Refused(err) {
		return o, err
	}
	// The refusal of a HEAD has no body. That of a GET says why, and grantd may be able to remove the cause.
	if _, _, err := s.Peek(ctx, bucket, key, 1); err != nil && !errors.Is(err, ErrRange) {
		return Object{}, err
	}
	return s.head(ctx, bucket, key)
}

func (s *Store) head(ctx context.Context, bucket, key string) (Object, error) {
	return send(ctx, s, &request{verb: "look up an object", bucket: bucket}, func(ctx context.Context, try option) (Object, error) {
		out, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &bucket, Key: &key}, try)
		if err != nil {
			return Object{}, err
		}
		return s.describe(bucket, key, &s3.GetObjectOutput{
			ETag: out.ETag, ContentLength: out.ContentLength, LastModified: out.LastModified, Metadata: out.Metadata,
			ContentType: out.ContentType, ContentEncoding: out.ContentEncoding, ContentDisposition: out.ContentDisposition,
			CacheControl: out.CacheControl, StorageClass: out.StorageClass, TagCount: out.TagCount,
			ServerSideEncryption: out.ServerSideEncryption, SSEKMSKeyId: out.SSEKMSKeyId,
		}), nil
	})
}

// describe returns the object that a reply is about, and caches how it is encrypted.
func (s *Store) describe(bucket, key string, out *s3.GetObjectOutput) Object {
	o := Object{
		Key: key, ETag: unquote(out.ETag), Size: aws.ToInt64(out.ContentLength), Modified: aws.ToTime(out.LastModified),
		Header: Header{
			ContentType: aws.ToString(out.ContentType), ContentEncoding: aws.ToString(out.ContentEncoding),
			CacheControl: aws.ToString(out.CacheControl), ContentDisposition: aws.ToString(out.ContentDisposition),
			Metadata: out.Metadata,
		},
		class:      ownClass(string(out.StorageClass)),
		encryption: Encryption{string(out.ServerSideEncryption), aws.ToString(out.SSEKMSKeyId)},
		tagged:     aws.ToInt32(out.TagCount) != 0,
	}
	if o.Metadata == nil { // nil would mean that the metadata is not known
		o.Metadata = map[string]string{}
	}
	s.cacheEncryption(bucket, key, o.ETag, o.encryption)
	return o
}

// getter is getObject or getSmall.
type getter func(context.Context, *try, *s3.GetObjectInput) (*s3.GetObjectOutput, error)

func (s *Store) getObject(ctx context.Context, t *try, in *s3.GetObjectInput) (*s3.GetObjectOutput, error) {
	return s.client.GetObject(ctx, in, t.bind)
}

// get sends a GetObject and passes the reply to read, again if the reply is cut short. If in names a version, it returns
// ErrChanged for a reply of another.
func (s *Store) get(ctx context.Context, call getter, in *s3.GetObjectInput, read func(*s3.GetObjectOutput) error) (Object, error) {
	r := &request{verb: "read an object", bucket: *in.Bucket}
	out, err := send(ctx, s, r, func(ctx context.Context, _ option) (*s3.GetObjectOutput, error) {
		out, err := call(ctx, r.latest, in)
		if err != nil {
			return nil, err
		}
		defer out.Body.Close()
		if in.IfMatch != nil && unquote(out.ETag) != unquote(in.IfMatch) { // some stores ignore If-Match
			return nil, ErrChanged
		}
		return out, read(out)
	})
	if err != nil {
		return Object{}, err
	}
	return s.describe(*in.Bucket, *in.Key, out), nil
}

func fill(buf []byte, body io.Reader) error {
	if _, err := io.ReadFull(body, buf); err != nil {
		return errCutShort
	}
	return nil
}

// Fetch is Head and Get in one request. It fills buf with the whole of the version o, or fails as Gone.
func (s *Store) Fetch(ctx context.Context, bucket string, o Object, buf []byte) (Object, error) {
	in := &s3.GetObjectInput{Bucket: &bucket, Key: &o.Key, IfMatch: quote(o.ETag)}
	return s.get(ctx, s.getObject, in, func(out *s3.GetObjectOutput) error {
		if unquote(out.ETag) != o.ETag { // get lets any version pass if o names none
			return ErrChanged
		}
		return fill(buf, out.Body)
	})
}

// Peek describes the object at key, and returns up to limit of its first bytes. An empty one fails with ErrRange.
func (s *Store) Peek(ctx context.Context, bucket, key string, limit int64) (o Object, head []byte, err error) {
	var size int64
	in := &s3.GetObjectInput{Bucket: &bucket, Key: &key, Range: new(fmt.Sprint("bytes=0-", limit-1))}
	o, err = s.get(ctx, s.getObject, in, func(out *s3.GetObjectOutput) error {
		// A store may answer a range that covers the object with the whole object and no Content-Range.
		size = aws.ToInt64(out.ContentLength)
		if _, total, ranged := strings.Cut(aws.ToString(out.ContentRange), "/"); ranged {
			size, _ = strconv.ParseInt(total, 10, 64) // a total that is not a number gives 0
		}
		if size <= 0 {
			return ErrRange
		}
		head = make([]byte, min(size, limit))
		return fill(head, out.Body)
	})
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		err = ErrRange
	}
	if err != nil {
		return Object{}, nil, err
	}
	o.Size = size
	return o, head, nil
}

// Get fills buf with the bytes at offset of one version, or fails with ErrChanged, ErrNotFound or ErrRange. An etag of
// "" takes any version, which suits only keys that are written once.
func (s *Store) Get(ctx context.Context, bucket, key, etag string, offset int64, buf []byte) error {
	if len(buf) == 0 {
		return s.checkVersion(ctx, bucket, key, etag)
	}
	span := fmt.Sprintf("%d-%d", offset, offset+int64(len(buf))-1)
	in := &s3.GetObjectInput{Bucket: &bucket, Key: &key, IfMatch: quote(etag), Range: new("bytes=" + span)}
	call := s.getObject
	if len(buf) <= smallObject {
		call = s.getSmall
	}
	_, err := s.get(ctx, call, in, func(out *s3.GetObjectOutput) error {
		got := aws.ToString(out.ContentRange)
		// A store may answer a range that covers the object with the whole object and no Content-Range.
		whole := got == "" && offset == 0 && aws.ToInt64(out.ContentLength) == int64(len(buf))
		if !whole && !strings.HasPrefix(got, "bytes "+span+"/") {
			return ErrRange
		}
		return fill(buf, out.Body)
	})
	if statusOf(err) != http.StatusRequestedRangeNotSatisfiable {
		return err
	}
	// The reply does not say which version was too short.
	if err := s.checkVersion(ctx, bucket, key, etag); err != nil {
		return err
	}
	return ErrRange
}

// checkVersion fails as Gone unless key holds the version etag, or any version if that is "".
func (s *Store) checkVersion(ctx context.Context, bucket, key, etag string) error {
	o, err := s.Head(ctx, bucket, key)
	if err == nil && etag != "" && o.ETag != etag {
		return ErrChanged
	}
	return err
}

// ReadAll returns the whole of one version of the object at key, which the caller knows to fit in memory.
func (s *Store) ReadAll(ctx context.Context, bucket, key string) ([]byte, error) {
	var data []byte
	_, err := s.get(ctx, s.getObject, &s3.GetObjectInput{Bucket: &bucket, Key: &key}, func(out *s3.GetObjectOutput) (err error) {
		data, err = io.ReadAll(out.Body)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}
