package storage

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// requirements are what a bucket has turned out to require of writes.
type requirements struct {
	// md5 is for a store that takes no CRC. It is not sent everywhere, because it costs more CPU than the rest of a write.
	md5 bool
	// encryption is the bucket's default, for a bucket policy that refuses writes that do not name it.
	encryption Encryption
	learnt     time.Time
}

// encryptionTTL is how long a change of a bucket's default encryption can go unnoticed.
const encryptionTTL = 5 * time.Minute

func (s *Store) requirementsOf(bucket string) requirements {
	required, _ := s.requirements.Get(bucket)
	if time.Since(required.learnt) > encryptionTTL {
		required.encryption = Encryption{}
	}
	return required
}

// sendAdapting is sendOnce, repeated at once after each refusal whose cause grantd can remove.
func sendAdapting[T any](ctx context.Context, s *Store, r *request, op operation[T]) (T, error) {
	var seen []string
	for {
		out, err := sendOnce(ctx, s, r, op)
		refused, ok := errors.AsType[*refusal](err)
		if ok && r.beforeEncryption != nil && (refused.status == http.StatusNotImplemented || refused.code == "InvalidArgument") {
			return out, r.beforeEncryption // the store cannot encrypt, so encryption was not the cause
		}
		if !ok || slices.Contains(seen, refused.code) {
			return out, err
		}
		seen = append(seen, refused.code)
		if err := s.adapt(ctx, r, refused); err != nil {
			return out, err
		}
		r.tries-- // a refused try has had no effect
	}
}

// adapt removes the cause of a refusal, or returns why it remains.
func (s *Store) adapt(ctx context.Context, r *request, refused *refusal) error {
	switch {
	case refused.code == "NoSuchBucket" && s.builtin:
		return s.createBucket(ctx, r.bucket)
	case refused.region != "" && refused.region != r.latest.region && (wrongRegion(refused) || refused.status == http.StatusBadRequest):
		s.client.regions.Add(r.bucket, refused.region)
	case expired(refused):
		s.client.credentials.invalidate()
	case refused.code == "InvalidStorageClass" && r.creates != nil: // MinIO gives the name of a remote tier as an object's class
		r.creates.StorageClass = ""
	case refused.code == "AccessDenied" && r.creates != nil && r.creates.Encryption.Algorithm == "":
		return s.nameEncryption(ctx, r, refused)
	case r.withCRC && unknownHeader(refused):
		r.withCRC, r.refusedCRC = false, true
	default:
		return refused
	}
	return nil
}

// unknownHeader recognises the ways in which a store refuses a header that it does not take.
func unknownHeader(refused *refusal) bool {
	return refused.status == http.StatusNotImplemented || slices.Contains([]string{"InvalidArgument", "InvalidRequest", "MissingContentMD5"}, refused.code)
}

// nameEncryption makes r ask for the bucket's default encryption. It falls back to AES256 only if the bucket is known to
// have no default. Otherwise the fallback could bypass a KMS key that grantd is not allowed to use.
func (s *Store) nameEncryption(ctx context.Context, r *request, refused *refusal) error {
	encryption, err := s.defaultEncryption(ctx, r.bucket)
	switch {
	case errorCode(err) == "ServerSideEncryptionConfigurationNotFoundError", statusOf(err) == http.StatusNotImplemented:
		encryption.Algorithm = storeManaged
	case err != nil && transient(err):
		return err
	case encryption.Algorithm == "":
		return refused
	}
	r.creates.Encryption, r.beforeEncryption = encryption, refused
	return nil
}

func (s *Store) defaultEncryption(ctx context.Context, bucket string) (Encryption, error) {
	return sendOnce(ctx, s, &request{bucket: bucket}, func(ctx context.Context, try option) (Encryption, error) {
		out, err := s.client.GetBucketEncryption(ctx, &s3.GetBucketEncryptionInput{Bucket: &bucket}, try)
		if err != nil || out.ServerSideEncryptionConfiguration == nil {
			return Encryption{}, err
		}
		for _, rule := range out.ServerSideEncryptionConfiguration.Rules {
			if e := rule.ApplyServerSideEncryptionByDefault; e != nil {
				return Encryption{string(e.SSEAlgorithm), aws.ToString(e.KMSMasterKeyID)}, nil
			}
		}
		return Encryption{}, nil
	})
}

// learn remembers the changes that made r succeed, so that the bucket's later writes start with them.
func (s *Store) learn(r *request) {
	encrypted := r.beforeEncryption != nil && r.latest.header.Get(encryptionHeader) != ""
	if !encrypted && !r.refusedCRC {
		return
	}
	required := s.requirementsOf(r.bucket)
	required.md5 = required.md5 || r.refusedCRC
	if encrypted {
		required.encryption, required.learnt = r.creates.Encryption, time.Now()
	}
	s.requirements.Add(r.bucket, required)
}
