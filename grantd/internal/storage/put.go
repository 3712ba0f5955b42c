package storage

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/grantfs/grantfs/grantd/api"
)

// ErrClash is the ErrChanged of a store that keeps keys in a real tree, and has a directory at the key or a file above it.
var ErrClash = fmt.Errorf("%w: a file and a directory cannot share a name", ErrChanged)

// Header is what an object carries besides its bytes. The ledger stores it as JSON.
type Header struct {
	ContentType        string            `json:"content_type,omitempty"`
	ContentEncoding    string            `json:"content_encoding,omitempty"`
	ContentDisposition string            `json:"content_disposition,omitempty"`
	CacheControl       string            `json:"cache_control,omitempty"`
	Metadata           map[string]string `json:"metadata,omitempty"`
	// Own is known only from Store.Inspect.
	Own Properties `json:"-"`
	// ReplaceTags gives a copy the tags in Own, even if there are none. Only a store that has tags takes this.
	ReplaceTags bool `json:"-"`
}

// Condition is what must be at a key for a write to it to happen. The zero Condition always holds.
//
// A write that is retried after a lost reply fails its own condition, so a caller that gets ErrChanged or ErrNotFound
// must look at the key before it concludes that someone else wrote there.
type Condition struct {
	Absent bool
	ETag   string
	// bare sends ETag without quotes, for the probe.
	bare bool
}

// Expect returns the condition that a key holds the version etag or, for "", nothing.
func Expect(etag string) Condition { return Condition{Absent: etag == "", ETag: etag} }

func (s *Store) ifMatch(c Condition) *string {
	if c.bare {
		return optional(c.ETag)
	}
	return s.writeCondition(c.ETag)
}

func (c Condition) ifNoneMatch() *string {
	if c.Absent {
		return new("*")
	}
	return nil
}

func (h Header) contentType() *string { return new(cmp.Or(h.ContentType, "application/octet-stream")) }

// Put writes an object and returns its version.
func (s *Store) Put(ctx context.Context, bucket, key string, data []byte, h Header, c Condition) (string, error) {
	r := s.creation("write an object", bucket, h.Own)
	r.withCRC = !s.requirementsOf(bucket).md5
	return send(ctx, s, r, func(ctx context.Context, try option) (string, error) {
		p := r.creates
		in := &s3.PutObjectInput{
			Bucket: &bucket, Key: &key, Body: bytes.NewReader(data), IfMatch: s.ifMatch(c), IfNoneMatch: c.ifNoneMatch(),
			ContentType: h.contentType(), ContentEncoding: optional(h.ContentEncoding), Metadata: h.Metadata,
			ContentDisposition: optional(h.ContentDisposition), CacheControl: optional(h.CacheControl),
			ServerSideEncryption: types.ServerSideEncryption(p.Encryption.Algorithm), SSEKMSKeyId: optional(p.Encryption.Key),
			StorageClass: types.StorageClass(p.StorageClass), Tagging: optional(p.Tags),
			GrantRead: optional(p.ACL.Read), GrantReadACP: optional(p.ACL.ReadACP),
			GrantWriteACP: optional(p.ACL.WriteACP), GrantFullControl: optional(p.ACL.FullControl),
		}
		// Some stores take the end of a connection for the end of the body, and only a checksum makes them refuse it.
		if r.withCRC {
			in.ChecksumCRC32 = new(encodeCRC(crc32.ChecksumIEEE(data)))
		} else {
			in.ContentMD5 = contentMD5(data)
		}
		var out *s3.PutObjectOutput
		var err error
		if len(data) <= smallObject && *p == (Properties{}) && h.ContentEncoding+h.ContentDisposition+h.CacheControl == "" {
			out, err = s.putSmall(ctx, r.latest, in, data)
		} else {
			out, err = s.client.PutObject(ctx, in, try)
		}
		if err != nil {
			return "", err
		}
		encryption := Encryption{string(out.ServerSideEncryption), aws.ToString(out.SSEKMSKeyId)}
		if s.kmsKey != "" && !strings.HasPrefix(encryption.Algorithm, "aws:kms") {
			return "", errUnencrypted
		}
		s.cacheEncryption(bucket, key, unquote(out.ETag), encryption)
		return versionOf(out.ETag)
	})
}

func encodeCRC(sum uint32) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
}

func contentMD5(data []byte) *string {
	sum := md5.Sum(data)
	return new(base64.StdEncoding.EncodeToString(sum[:]))
}

// errUnencrypted first shows in Probe, so no user's file is written unencrypted.
var errUnencrypted = &api.Error{
	Code: api.CodeInternal, Message: "the store ignores the request to encrypt with kms_key",
	Hint: "use a store with SSE-KMS, or take kms_key out of grantd's configuration",
}

// MaxCopy is the size up to which Copy is meant to be used. A larger object is copied faster in parallel parts.
const MaxCopy = 64 << 20

// Copy has the store copy the version from to key, and returns the new version. If from has no ETag it takes any
// version. The copy gets h or, if that has no Metadata, the original's header with h's properties.
func (s *Store) Copy(ctx context.Context, bucket, key string, from Object, h Header, c Condition) (string, error) {
	r := s.creation("copy an object", bucket, h.Own)
	r.copied = from.Size
	return send(ctx, s, r, func(ctx context.Context, try option) (string, error) {
		p := r.creates
		in := &s3.CopyObjectInput{
			Bucket: &bucket, Key: &key, IfMatch: s.ifMatch(c), IfNoneMatch: c.ifNoneMatch(),
			CopySource: copySource(bucket, from), CopySourceIfMatch: quote(from.ETag),
			ServerSideEncryption: types.ServerSideEncryption(p.Encryption.Algorithm), SSEKMSKeyId: optional(p.Encryption.Key),
			StorageClass: types.StorageClass(p.StorageClass), Tagging: optional(p.Tags),
			GrantRead: optional(p.ACL.Read), GrantReadACP: optional(p.ACL.ReadACP),
			GrantWriteACP: optional(p.ACL.WriteACP), GrantFullControl: optional(p.ACL.FullControl),
		}
		if h.Metadata != nil {
			in.MetadataDirective, in.Metadata = types.MetadataDirectiveReplace, h.Metadata
			in.ContentType, in.ContentEncoding = h.contentType(), optional(h.ContentEncoding)
			in.ContentDisposition, in.CacheControl = optional(h.ContentDisposition), optional(h.CacheControl)
		}
		if h.ReplaceTags {
			in.TaggingDirective = types.TaggingDirectiveReplace
		}
		out, err := s.client.CopyObject(ctx, in, try)
		if err != nil {
			return "", err
		}
		if out.CopyObjectResult == nil {
			return "", errCutShort
		}
		return versionOf(out.CopyObjectResult.ETag)
	})
}

func copySource(bucket string, o Object) *string {
	return new(httpbinding.EscapePath(bucket+"/"+o.Key, false))
}

// versionOf returns the version that a write has made. A reply that names none is incomplete.
func versionOf(etag *string) (string, error) {
	if unquote(etag) == "" {
		return "", errCutShort
	}
	return unquote(etag), nil
}

// clashes reports whether a write failed as ErrClash describes.
func clashes(err error) bool {
	switch errorCode(err) {
	case "ExistingObjectIsDirectory", "ObjectParentIsFile", "XMinioParentIsObject", "XMinioObjectExistsAsDirectory":
		return true
	}
	return false
}
