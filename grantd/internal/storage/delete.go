package storage

import (
	"context"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Delete removes the version o, or any version if o has no ETag. It fails with ErrChanged if the key holds another. A
// key that holds nothing is no error.
func (s *Store) Delete(ctx context.Context, bucket string, o Object) error {
	r := &request{verb: "delete an object", bucket: bucket}
	_, err := send(ctx, s, r, func(ctx context.Context, try option) (*s3.DeleteObjectOutput, error) {
		return s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &bucket, Key: &o.Key, IfMatch: s.writeCondition(o.ETag)}, try)
	})
	if errors.Is(err, ErrNotFound) || nothingToDelete(errorCode(err)) {
		return nil
	}
	return err
}

// nothingToDelete recognises a missing key, and the missing marker of a directory in a store that keeps a real tree.
func nothingToDelete(code string) bool {
	return code == "NoSuchKey" || code == "ErrDirectoryNotEmpty"
}

// DeleteMany is Delete for many objects, a page at a time. It returns the keys that hold another version.
func (s *Store) DeleteMany(ctx context.Context, bucket string, objects []Object) (changed []string, err error) {
	for page := range slices.Chunk(objects, PageSize) {
		ids := make([]types.ObjectIdentifier, 0, len(page))
		for _, o := range page {
			if InXML(o.Key) == o.Key {
				ids = append(ids, types.ObjectIdentifier{Key: &o.Key, ETag: s.writeCondition(o.ETag)})
			} else if err := s.Delete(ctx, bucket, o); errors.Is(err, ErrChanged) {
				changed = append(changed, o.Key)
			} else if err != nil {
				return nil, err
			}
		}
		if len(ids) == 0 {
			continue
		}
		keys, err := s.deletePage(ctx, bucket, ids)
		if err != nil {
			return nil, err
		}
		changed = append(changed, keys...)
	}
	return changed, nil
}

func (s *Store) deletePage(ctx context.Context, bucket string, ids []types.ObjectIdentifier) ([]string, error) {
	in := &s3.DeleteObjectsInput{Bucket: &bucket, Delete: &types.Delete{Objects: ids}}
	// This call needs a checksum, and MD5 is the one that every store takes.
	withMD5 := s3.WithAPIOptions(smithyhttp.AddContentChecksumMiddleware)
	return send(ctx, s, &request{verb: "delete objects", bucket: bucket}, func(ctx context.Context, try option) (changed []string, err error) {
		out, err := s.client.DeleteObjects(ctx, in, try, withMD5)
		if err != nil {
			return nil, err
		}
		if len(out.Deleted)+len(out.Errors) < len(ids) {
			return nil, errCutShort
		}
		for _, e := range out.Errors { // each key fails on its own, inside a 200
			r := &refusal{code: aws.ToString(e.Code), message: aws.ToString(e.Message)}
			switch {
			case r.code == "PreconditionFailed":
				changed = append(changed, aws.ToString(e.Key))
			case !nothingToDelete(r.code):
				return nil, r.inside200()
			}
		}
		return changed, nil
	})
}

// InXML returns what becomes of a key in XML, which has no way to write most control characters. That is how a request
// would name it, and how a store that ignores EncodingType lists it.
func InXML(key string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF {
			return utf8.RuneError
		}
		return r
	}, key)
}
