package storage

import (
	"bytes"
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// PutDerived writes data at key with no condition. It is for grantd's own objects, never for a workspace's files.
func (s *Store) PutDerived(ctx context.Context, bucket, key string, data []byte) error {
	_, err := attempt(ctx, s, "write an object", bucket, func(ctx context.Context) (*s3.PutObjectOutput, error) {
		return s.s3.PutObject(ctx, &s3.PutObjectInput{Bucket: &bucket, Key: &key, Body: bytes.NewReader(data)})
	})
	return err
}

// Remove deletes whatever is at key, if anything.
func (s *Store) Remove(ctx context.Context, bucket, key string) error {
	_, err := attempt(ctx, s, "delete an object", bucket, func(ctx context.Context) (*s3.DeleteObjectOutput, error) {
		return s.s3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &bucket, Key: &key})
	})
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}
