package storage

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// ErrClash is the ErrChanged of a store that keeps keys in a real tree, and has a directory at the key or a file above it.
var ErrClash = fmt.Errorf("%w: a file and a directory cannot share a name", ErrChanged)

// Header is what an object carries besides its bytes.
type Header struct {
	ContentType, ContentEncoding, ContentDisposition, CacheControl string
	Metadata                                                       map[string]string
}

// Header returns the header of an object that Head has described.
func (o Object) Header() Header {
	return Header{o.ContentType, o.ContentEncoding, o.ContentDisposition, o.CacheControl, maps.Clone(o.Metadata)}
}

// Condition is what must be at a key for a write to it to happen. The zero Condition always holds.
//
// A write that is retried after a lost reply fails its own condition, so a caller that gets ErrChanged or ErrNotFound
// must look at the key before it concludes that someone else wrote there.
type Condition struct {
	Absent bool
	ETag   string
}

// Expect returns the condition that a key holds the version etag or, for "", nothing.
func Expect(etag string) Condition { return Condition{Absent: etag == "", ETag: etag} }

func (c Condition) ifNoneMatch() *string {
	if !c.Absent {
		return nil
	}
	return aws.String("*")
}

// Put writes an object and returns its version.
func (s *Store) Put(ctx context.Context, bucket, key string, data []byte, h Header, c Condition) (string, error) {
	return attempt(ctx, s, "write an object", bucket, func(ctx context.Context) (string, error) {
		out, err := s.s3.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &bucket, Key: &key, Body: bytes.NewReader(data), ContentLength: aws.Int64(int64(len(data))),
			ContentType: optional(h.ContentType), ContentEncoding: optional(h.ContentEncoding), Metadata: h.Metadata,
			ContentDisposition: optional(h.ContentDisposition), CacheControl: optional(h.CacheControl),
			IfMatch: quote(c.ETag), IfNoneMatch: c.ifNoneMatch(),
		})
		if err != nil {
			return "", writeError(err)
		}
		return versionOf(out.ETag)
	})
}

// MaxCopy is the size up to which Copy is meant to be used. Larger objects are copied sooner in parts.
const MaxCopy = 64 << 20

// Copy has the store copy the version from to key, and returns the new version. If from has no ETag it takes any
// version. The copy gets h or, if that is nil, the original's header.
func (s *Store) Copy(ctx context.Context, bucket, key string, from Object, h *Header, c Condition) (string, error) {
	in := s3.CopyObjectInput{
		Bucket: &bucket, Key: &key, CopySource: copySource(bucket, from.Key), CopySourceIfMatch: quote(from.ETag),
		IfMatch: quote(c.ETag), IfNoneMatch: c.ifNoneMatch(),
	}
	if h != nil {
		in.MetadataDirective, in.Metadata = types.MetadataDirectiveReplace, h.Metadata
		in.ContentType, in.ContentEncoding = optional(h.ContentType), optional(h.ContentEncoding)
		in.ContentDisposition, in.CacheControl = optional(h.ContentDisposition), optional(h.CacheControl)
	}
	return attempt(s.whileMoving(ctx, from.Size), s, "copy an object", bucket, func(ctx context.Context) (string, error) {
		out, err := s.s3.CopyObject(ctx, &in)
		if err != nil {
			return "", writeError(err)
		}
		if out.CopyObjectResult == nil {
			return "", errCutShort
		}
		return versionOf(out.CopyObjectResult.ETag)
	})
}

// whileMoving gives the store time to move size bytes on its own side before it answers.
func (s *Store) whileMoving(ctx context.Context, size int64) context.Context {
	const slowest = 2 << 20 // bytes a second
	return withPatience(ctx, s.stall+time.Duration(size/slowest)*time.Second)
}

// copySource encodes a key for the header that names what to copy. Stores disagree on what a bare "+" means there.
func copySource(bucket, key string) *string {
	return aws.String(strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(bucket + "/" + key)))
}

func versionOf(etag *string) (string, error) {
	if unquote(etag) == "" {
		return "", errCutShort
	}
	return unquote(etag), nil
}

func writeError(err error) error {
	switch errorCode(err) {
	case "ExistingObjectIsDirectory", "ObjectParentIsFile", "XMinioParentIsObject", "XMinioObjectExistsAsDirectory":
		return ErrClash
	}
	return err
}

func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
