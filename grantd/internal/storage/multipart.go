package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/grantfs/grantfs/grantd/api"
)

// S3's limits on the parts of an upload. The last part may be smaller.
const (
	MinPart  = 5 << 20
	MaxParts = 10_000
)

// Upload is a multipart upload.
type Upload struct {
	Bucket, Key, ID string
	// Summed has the store check each part against a CRC-32. No part of such an upload may be copied.
	Summed bool
	// Started is known only from Uploads.
	Started time.Time
}

// Part is a part that the store has.
type Part struct {
	ETag          string
	ChecksumCRC32 string
	size          int64
}

// StartUpload begins u and sets its ID. If strays is set, with or without an error, a reply may have been lost, and the
// store may have other uploads at the same key whose ids grantd does not know.
func (s *Store) StartUpload(ctx context.Context, u *Upload, h Header) (strays bool, err error) {
	r := s.creation("begin an upload", u.Bucket, h.Own)
	u.ID, err = send(ctx, s, r, func(ctx context.Context, try option) (string, error) {
		p := r.creates
		in := &s3.CreateMultipartUploadInput{
			Bucket: &u.Bucket, Key: &u.Key,
			ContentType: h.contentType(), ContentEncoding: optional(h.ContentEncoding), Metadata: h.Metadata,
			ContentDisposition: optional(h.ContentDisposition), CacheControl: optional(h.CacheControl),
			ServerSideEncryption: types.ServerSideEncryption(p.Encryption.Algorithm), SSEKMSKeyId: optional(p.Encryption.Key),
			StorageClass: types.StorageClass(p.StorageClass), Tagging: optional(p.Tags),
			GrantRead: optional(p.ACL.Read), GrantReadACP: optional(p.ACL.ReadACP),
			GrantWriteACP: optional(p.ACL.WriteACP), GrantFullControl: optional(p.ACL.FullControl),
		}
		if u.Summed {
			in.ChecksumAlgorithm = types.ChecksumAlgorithmCrc32
		}
		out, err := s.client.CreateMultipartUpload(ctx, in, try)
		if err != nil {
			return "", err
		}
		if aws.ToString(out.UploadId) == "" {
			return "", errCutShort
		}
		return *out.UploadId, nil
	})
	return err != nil || r.tries > 1, err
}

func partNumber(index int) *int32 { return new(int32(index + 1)) }

// PutPart sends the part at index, counting from 0.
func (s *Store) PutPart(ctx context.Context, u Upload, index int, data []byte) (Part, error) {
	return s.putPart(ctx, u, index, data, crc32.ChecksumIEEE(data))
}

func (s *Store) putPart(ctx context.Context, u Upload, index int, data []byte, sum uint32) (p Part, err error) {
	in := &s3.UploadPartInput{Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID, PartNumber: partNumber(index)}
	p.size = int64(len(data))
	// Every part needs a checksum, or a try that was cut short could replace the part that a later try has sent.
	if u.Summed {
		p.ChecksumCRC32 = encodeCRC(sum)
		in.ChecksumCRC32 = &p.ChecksumCRC32
	} else {
		in.ContentMD5 = contentMD5(data)
	}
	p.ETag, err = send(ctx, s, &request{verb: "upload a part", bucket: u.Bucket}, func(ctx context.Context, try option) (string, error) {
		in.Body = bytes.NewReader(data)
		out, err := s.client.UploadPart(ctx, in, try)
		if err != nil {
			return "", err
		}
		return versionOf(out.ETag)
	})
	return p, err
}

// CopyPart has the store fill the part at index with size bytes at offset of the version from.
func (s *Store) CopyPart(ctx context.Context, u Upload, index int, from Object, offset, size int64) (Part, error) {
	in := &s3.UploadPartCopyInput{
		Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID, PartNumber: partNumber(index),
		CopySource: copySource(u.Bucket, from), CopySourceIfMatch: quote(from.ETag),
	}
	if size < from.Size { // S3 takes no range of a small object, even one that covers it
		in.CopySourceRange = new(fmt.Sprintf("bytes=%d-%d", offset, offset+size-1))
	}
	r := &request{verb: "copy a part", bucket: u.Bucket, copied: size}
	etag, err := send(ctx, s, r, func(ctx context.Context, try option) (string, error) {
		out, err := s.client.UploadPartCopy(ctx, in, try)
		if err != nil {
			return "", err
		}
		if out.CopyPartResult == nil {
			return "", errCutShort
		}
		return versionOf(out.CopyPartResult.ETag)
	})
	return Part{ETag: etag, size: size}, err
}

// Complete joins the parts, which have size bytes in all, and returns the object's version.
func (s *Store) Complete(ctx context.Context, u Upload, parts []Part, size int64, c Condition) (string, error) {
	completed := make([]types.CompletedPart, len(parts))
	for i, p := range parts {
		completed[i] = types.CompletedPart{PartNumber: partNumber(i), ETag: quote(p.ETag), ChecksumCRC32: optional(p.ChecksumCRC32)}
	}
	in := &s3.CompleteMultipartUploadInput{
		Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID, IfMatch: s.ifMatch(c), IfNoneMatch: c.ifNoneMatch(),
		MultipartUpload: &types.CompletedMultipartUpload{Parts: completed},
	}
	r := &request{verb: "complete an upload", bucket: u.Bucket, copied: size}
	etag, err := send(ctx, s, r, func(ctx context.Context, try option) (string, error) {
		out, err := s.client.CompleteMultipartUpload(ctx, in, try)
		if err != nil {
			return "", err
		}
		return versionOf(out.ETag)
	})
	if errorCode(err) == "InvalidPart" && !equalSizes(parts) {
		s.equalParts.Store(true)
		return "", errUnequalParts
	}
	return etag, err
}

var errUnequalParts = MarkUnexplained(&api.Error{
	Code: api.CodeUnavailable, Message: "the store wants an upload's parts to be of one size", Hint: "send the cut again",
})

// equalSizes reports whether parts are of one size, but for a smaller last one.
func equalSizes(parts []Part) bool {
	for i, p := range parts {
		if p.size > parts[0].size || p.size < parts[0].size && i < len(parts)-1 {
			return false
		}
	}
	return true
}

// WantsEqualParts reports whether an upload's parts must be of one size, but for a smaller last one.
func (s *Store) WantsEqualParts() bool { return s.equalParts.Load() }

// Abort drops an upload and its parts. One that has already ended is no error.
func (s *Store) Abort(ctx context.Context, u Upload) error {
	r := &request{verb: "abort an upload", bucket: u.Bucket}
	_, err := send(ctx, s, r, func(ctx context.Context, try option) (*s3.AbortMultipartUploadOutput, error) {
		return s.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID}, try)
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Uploads returns the unfinished uploads, up to a page of them, whose keys start with prefix.
func (s *Store) Uploads(ctx context.Context, bucket, prefix string) ([]Upload, error) {
	return send(ctx, s, &request{verb: "list uploads", bucket: bucket}, func(ctx context.Context, try option) ([]Upload, error) {
		out, err := s.client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: &bucket, Prefix: &prefix}, try)
		if err != nil {
			return nil, err
		}
		if out.IsTruncated == nil { // the SDK takes an empty reply for an empty listing
			return nil, errCutShort
		}
		uploads := make([]Upload, len(out.Uploads))
		for i, u := range out.Uploads {
			uploads[i] = Upload{Bucket: bucket, Key: aws.ToString(u.Key), ID: aws.ToString(u.UploadId), Started: aws.ToTime(u.Initiated)}
		}
		return uploads, nil
	})
}
