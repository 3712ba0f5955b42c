package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// S3's limits on the parts of an upload. The last part may be smaller.
const (
	MinPart  = 5 << 20
	MaxParts = 10_000
)

// Upload is a multipart upload.
type Upload struct {
	Bucket, Key, ID string
	// Started is known only from Uploads.
	Started time.Time
}

// StartUpload begins an upload. If strays is set, with or without an error, the store may have begun others at the same
// key whose ids never arrived.
func (s *Store) StartUpload(ctx context.Context, bucket, key string, h Header) (u Upload, strays bool, err error) {
	in := s3.CreateMultipartUploadInput{
		Bucket: &bucket, Key: &key, Metadata: h.Metadata,
		ContentType: optional(h.ContentType), ContentEncoding: optional(h.ContentEncoding),
		ContentDisposition: optional(h.ContentDisposition), CacheControl: optional(h.CacheControl),
	}
	u, err = attempt(ctx, s, "begin an upload", bucket, func(ctx context.Context) (Upload, error) {
		out, err := s.s3.CreateMultipartUpload(ctx, &in)
		if err == nil && out.UploadId == nil {
			err = errCutShort
		}
		if err != nil {
			strays = true
			return Upload{}, writeError(err)
		}
		return Upload{Bucket: bucket, Key: key, ID: *out.UploadId}, nil
	})
	return u, strays, err
}

// PutPart sends the part at index, counting from 0, and returns its ETag.
func (s *Store) PutPart(ctx context.Context, u Upload, index int, data []byte) (string, error) {
	return attempt(ctx, s, "upload a part", u.Bucket, func(ctx context.Context) (string, error) {
		out, err := s.s3.UploadPart(ctx, &s3.UploadPartInput{
			Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID, PartNumber: partNumber(index),
			Body: bytes.NewReader(data), ContentLength: aws.Int64(int64(len(data))),
		})
		if err != nil {
			return "", err
		}
		return versionOf(out.ETag)
	})
}

// CopyPart has the store fill the part at index with size bytes at offset of the version from, and returns its ETag.
func (s *Store) CopyPart(ctx context.Context, u Upload, index int, from Object, offset, size int64) (string, error) {
	in := s3.UploadPartCopyInput{
		Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID, PartNumber: partNumber(index),
		CopySource: copySource(u.Bucket, from.Key), CopySourceIfMatch: quote(from.ETag),
	}
	if size < from.Size { // S3 takes no range of a small object, even one that covers it
		in.CopySourceRange = aws.String(fmt.Sprintf("bytes=%d-%d", offset, offset+size-1))
	}
	return attempt(s.whileMoving(ctx, size), s, "copy a part", u.Bucket, func(ctx context.Context) (string, error) {
		out, err := s.s3.UploadPartCopy(ctx, &in)
		if err != nil {
			return "", err
		}
		if out.CopyPartResult == nil {
			return "", errCutShort
		}
		return versionOf(out.CopyPartResult.ETag)
	})
}

// Complete joins the parts with these ETags, which have size bytes in all, and returns the object's version.
func (s *Store) Complete(ctx context.Context, u Upload, etags []string, size int64, c Condition) (string, error) {
	parts := make([]types.CompletedPart, len(etags))
	for i, etag := range etags {
		parts[i] = types.CompletedPart{PartNumber: partNumber(i), ETag: quote(etag)}
	}
	in := s3.CompleteMultipartUploadInput{
		Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		IfMatch: quote(c.ETag), IfNoneMatch: c.ifNoneMatch(),
	}
	return attempt(s.whileMoving(ctx, size), s, "complete an upload", u.Bucket, func(ctx context.Context) (string, error) {
		out, err := s.s3.CompleteMultipartUpload(ctx, &in)
		if errorCode(err) == "PreconditionFailed" { // S3 may say so inside a 200
			return "", ErrChanged
		}
		if err != nil {
			return "", writeError(err)
		}
		return versionOf(out.ETag)
	})
}

// Abort drops an upload and its parts. One that has already ended is no error.
func (s *Store) Abort(ctx context.Context, u Upload) error {
	_, err := attempt(ctx, s, "abort an upload", u.Bucket, func(ctx context.Context) (*s3.AbortMultipartUploadOutput, error) {
		return s.s3.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &u.Bucket, Key: &u.Key, UploadId: &u.ID})
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Uploads returns the unfinished uploads, up to a page of them, whose keys start with prefix.
func (s *Store) Uploads(ctx context.Context, bucket, prefix string) ([]Upload, error) {
	return attempt(ctx, s, "list uploads", bucket, func(ctx context.Context) ([]Upload, error) {
		out, err := s.s3.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: &bucket, Prefix: &prefix})
		if err != nil {
			return nil, err
		}
		if out.IsTruncated == nil {
			return nil, errCutShort
		}
		uploads := make([]Upload, len(out.Uploads))
		for i, u := range out.Uploads {
			uploads[i] = Upload{Bucket: bucket, Key: aws.ToString(u.Key), ID: aws.ToString(u.UploadId), Started: aws.ToTime(u.Initiated)}
		}
		return uploads, nil
	})
}

func partNumber(index int) *int32 { return aws.Int32(int32(index + 1)) }
