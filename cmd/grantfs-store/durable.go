package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/versity/versitygw/backend"
	"github.com/versity/versitygw/backend/meta"
	"github.com/versity/versitygw/backend/posix"
	"github.com/versity/versitygw/s3response"
)

// versitygw never syncs. A node drops its copy of a file once the store has it, so the two types here make a write
// reach the disk before it is acknowledged: first its bytes, then its name.

// durableBytes syncs a new object when it gets its ETag, which is after its last byte and before it has a name. A
// power cut then cannot leave a name with the right ETag and no content.
type durableBytes struct{ meta.MetadataStorer }

func (m durableBytes) StoreAttribute(f *os.File, bucket, object, attribute string, value []byte) error {
	if isPart := strings.HasPrefix(object, posix.MetaTmpDir+"/"); attribute == "etag" && f != nil && !isPart {
		if err := f.Sync(); err != nil {
			return err
		}
	}
	return m.MetadataStorer.StoreAttribute(f, bucket, object, attribute, value)
}

// durableNames syncs an object once it is in place. On ext4 and XFS that commits its name and directories too.
type durableNames struct {
	backend.Backend
	sync func(name string) error
}

func (b durableNames) PutObject(ctx context.Context, in s3response.PutObjectInput) (s3response.PutObjectOutput, error) {
	out, err := b.Backend.PutObject(ctx, in)
	return out, b.syncAfter(err, in.Bucket, in.Key)
}

func (b durableNames) CopyObject(ctx context.Context, in s3response.CopyObjectInput) (s3response.CopyObjectOutput, error) {
	out, err := b.Backend.CopyObject(ctx, in)
	return out, b.syncAfter(err, in.Bucket, in.Key)
}

func (b durableNames) CompleteMultipartUpload(ctx context.Context, in *s3.CompleteMultipartUploadInput) (s3response.CompleteMultipartUploadResult, string, error) {
	out, version, err := b.Backend.CompleteMultipartUpload(ctx, in)
	return out, version, b.syncAfter(err, in.Bucket, in.Key)
}

// DeleteObject syncs the directory that has lost an entry, or a power cut could bring the object back. That is the nearest
// one that remains, because directories go with their last object.
func (b durableNames) DeleteObject(ctx context.Context, in *s3.DeleteObjectInput) (*s3.DeleteObjectOutput, error) {
	out, err := b.Backend.DeleteObject(ctx, in)
	if err != nil {
		return out, err
	}
	for name := path.Join(*in.Bucket, *in.Key); name != "."; {
		name = path.Dir(name)
		if err := b.sync(name); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return out, err
		}
	}
	return out, nil
}

// syncAfter syncs an object unless writing it failed. The backend has changed to the directory of the buckets.
func (b durableNames) syncAfter(failure error, bucket, key *string) error {
	if failure != nil {
		return failure
	}
	err := b.sync(path.Join(*bucket, *key))
	if errors.Is(err, fs.ErrNotExist) { // it has been deleted already
		return nil
	}
	return err
}

func syncFile(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
