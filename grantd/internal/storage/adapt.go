package storage

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// demands are what a bucket has refused writes for lacking.
type demands struct {
	// md5 is for a store that takes no CRC. It is not sent everywhere, because it costs more CPU than the rest of a write.
	md5 bool
	// encryption is the bucket's default, for a policy that wants it named.
	encryption Encryption
	learnt     time.Time
}

// demandsLast is how long a change of a bucket's default encryption can go unnoticed.
const demandsLast = 5 * time.Minute

func (s *Store) demandsOf(bucket string) demands {
	d, _ := s.demands.Get(bucket)
	if time.Since(d.learnt) > demandsLast {
		d.encryption = Encryption{}
	}
	return d
}

// exchangeAdapting is exchange, repeated at once after each refusal whose cause grantd can remove.
func exchangeAdapting[T any](ctx context.Context, s *Store, r *request, read func(*http.Response) (T, error)) (T, error) {
	var met []string
	for {
		out, err := exchange(ctx, s, r, read)
		refused, ok := errors.AsType[*refusal](err)
		if ok && r.unnamed != nil && (refused.status == http.StatusNotImplemented || refused.Code == "InvalidArgument") {
			return out, r.unnamed // the store cannot encrypt, so that was not the cause
		}
		if !ok || slices.Contains(met, refused.Code) {
			return out, err
		}
		met = append(met, refused.Code)
		if err := s.adapt(ctx, r, refused); err != nil {
			return out, err
		}
		r.tries--
	}
}

// adapt removes the cause of a refusal, or returns why it remains.
func (s *Store) adapt(ctx context.Context, r *request, refused *refusal) error {
	switch {
	case refused.Code == "NoSuchBucket" && s.builtin:
		return s.createBucket(ctx, r.bucket)
	case refused.Region != "" && refused.Region != r.region && (elsewhere(refused) || refused.status == http.StatusBadRequest):
		return errOf(s.signer.relocate(ctx, r.bucket, refused.Region))
	case expired(refused):
		s.signer.renew()
	case refused.Code == "InvalidStorageClass": // MinIO gives the name of a remote tier as an object's class
		r.header.Del(classHeader)
	case refused.Code == "AccessDenied" && r.creates && r.header.Get(algorithmHeader) == "":
		return s.nameEncryption(ctx, r, refused)
	case r.header.Get(crcHeader) != "" && len(r.query) == 0 && unknownHeader(refused):
		r.header.Del(crcHeader)
		r.addMD5()
		r.refusedCRC = true
	default:
		return refused
	}
	return nil
}

// unknownHeader recognises the ways in which a store refuses a header that it does not take.
func unknownHeader(refused *refusal) bool {
	return refused.status == http.StatusNotImplemented || slices.Contains([]string{"InvalidArgument", "InvalidRequest", "MissingContentMD5"}, refused.Code)
}

func (r *request) addMD5() {
	sum := md5.Sum(r.body)
	r.set("Content-Md5", base64.StdEncoding.EncodeToString(sum[:]))
}

// nameEncryption has r ask for the bucket's default encryption. Only a bucket that is known to have none gets AES256, which
// would otherwise get a write past a KMS key that grantd may not use.
func (s *Store) nameEncryption(ctx context.Context, r *request, refused *refusal) error {
	query := &request{method: http.MethodGet, bucket: r.bucket, query: url.Values{"encryption": {""}}}
	out, err := exchange(ctx, s, query, decode[struct {
		Default Encryption `xml:"Rule>ApplyServerSideEncryptionByDefault"`
	}])
	switch {
	case errorCode(err) == "ServerSideEncryptionConfigurationNotFoundError", statusOf(err) == http.StatusNotImplemented:
		out.Default.Algorithm = storeManaged
	case err != nil && transient(err):
		return err
	case out.Default.Algorithm == "":
		return refused
	}
	out.Default.addTo(r)
	r.unnamed = refused
	return nil
}

// learn remembers what made r succeed, for the bucket's later writes.
func (s *Store) learn(r *request, reply *http.Response) {
	if r.unnamed != nil && reply.Header.Get(algorithmHeader) != "" {
		d := s.demandsOf(r.bucket)
		d.encryption, d.learnt = encryptionIn(r.header), time.Now()
		s.demands.Add(r.bucket, d)
	}
	if r.refusedCRC {
		d := s.demandsOf(r.bucket)
		d.md5 = true
		s.demands.Add(r.bucket, d)
	}
	s.noteEncryption(r, reply)
}
