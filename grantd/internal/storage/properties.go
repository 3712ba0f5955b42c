package storage

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"
)

// Properties are what an object has beyond its bucket's defaults, and loses when it is written again without them.
type Properties struct {
	Encryption   Encryption `json:"-"`
	StorageClass string     `json:"class,omitempty"`
	ACL          ACL        `json:"acl,omitzero"`
	// Tags has the form of a URL's query.
	Tags string `json:"tags,omitempty"`
}

// Encryption says how the store encrypts an object.
type Encryption struct {
	Algorithm, Key string
}

// ACL lists the grantees of each permission, as S3's headers do.
type ACL struct {
	Read        string `json:"read,omitempty"`
	ReadACP     string `json:"read_acp,omitempty"`
	WriteACP    string `json:"write_acp,omitempty"`
	FullControl string `json:"full_control,omitempty"`
}

// Features says which properties a bucket's objects can have, as far as grantd may read them.
type Features struct {
	Tags, Encrypts bool
	// Default is how an object is encrypted if it has no encryption of its own.
	Default Encryption
	// Owner owns what grantd writes. It is set only if objects have ACLs.
	Owner string
}

const encryptionHeader = "X-Amz-Server-Side-Encryption"

// storeManaged is the algorithm of encryption with a key that the store manages.
const storeManaged = "AES256"

// own returns e, or nothing if the bucket's default protects an object at least as well.
func (f Features) own(e Encryption) Encryption {
	if e == f.Default || e.Algorithm == storeManaged && f.Default.Algorithm != "" {
		return Encryption{}
	}
	return e
}

// SurviveCopy reports whether a copy of the listed object o is sure to have all its properties without being given them.
func (f Features) SurviveCopy(o Object) bool { return !f.Encrypts && f.Owner == "" && o.class == "" }

// ownClass returns a storage class, unless it is the default or an archive's. What is written to an archive cannot be
// read back, not even by the run that wrote it.
func ownClass(class string) string {
	switch class {
	case "STANDARD", "GLACIER", "DEEP_ARCHIVE":
		return ""
	}
	return class
}

// creation returns a request that creates an object with the properties p. Without an encryption of its own, the object
// gets the configured KMS key, or else the encryption that the bucket requires to be named.
func (s *Store) creation(verb, bucket string, p Properties) *request {
	var configured Encryption
	if s.kmsKey != "" {
		configured = Encryption{"aws:kms", s.kmsKey}
	}
	p.Encryption = cmp.Or(p.Encryption, configured, s.requirementsOf(bucket).encryption)
	return &request{verb: verb, bucket: bucket, creates: &p}
}

// Inspect returns o with its properties, and asks only for what o and f leave open. If o has no ETag or comes from a
// listing, the result may be of another version. After a failure it has what could be found out.
func (s *Store) Inspect(ctx context.Context, bucket string, o Object, f Features) (Object, error) {
	if o.Inspected {
		return o, nil
	}
	key := o.Key
	var acl ACL
	var reading errgroup.Group
	if f.Owner != "" {
		reading.Go(func() error {
			policy, err := s.accessPolicy(ctx, bucket, key)
			acl = policy.beyond(f.Owner)
			return err
		})
	}
	var err error
	if o.ETag == "" || o.Metadata == nil && (f != Features{} || o.class != "") {
		o, err = s.Head(ctx, bucket, key)
	}
	if err == nil && o.tagged && f.Tags {
		o.Own.Tags, err = s.tags(ctx, bucket, key)
	}
	err = cmp.Or(err, reading.Wait())
	o.Own.Encryption, o.Own.StorageClass, o.Own.ACL = f.own(o.encryption), o.class, acl
	o.Inspected = err == nil
	return o, err
}

func (s *Store) tags(ctx context.Context, bucket, key string) (string, error) {
	r := &request{verb: "read an object's tags", bucket: bucket}
	return send(ctx, s, r, func(ctx context.Context, try option) (string, error) {
		out, err := s.client.GetObjectTagging(ctx, &s3.GetObjectTaggingInput{Bucket: &bucket, Key: &key}, try)
		if err != nil {
			return "", err
		}
		if r.latest.received == 0 { // the SDK takes an empty reply for an object without tags
			return "", errCutShort
		}
		tags := url.Values{}
		for _, tag := range out.TagSet {
			tags.Set(aws.ToString(tag.Key), aws.ToString(tag.Value))
		}
		return strings.ReplaceAll(tags.Encode(), "+", "%20"), nil // not every store takes a plus for a space
	})
}

// accessPolicy is an object's owner and its ACL. Both are empty on a store that has no ACLs.
type accessPolicy struct {
	owner  string
	grants []types.Grant
}

func (s *Store) accessPolicy(ctx context.Context, bucket, key string) (accessPolicy, error) {
	return send(ctx, s, &request{verb: "read an object's ACL", bucket: bucket}, func(ctx context.Context, try option) (accessPolicy, error) {
		out, err := s.client.GetObjectAcl(ctx, &s3.GetObjectAclInput{Bucket: &bucket, Key: &key}, try)
		if err != nil {
			return accessPolicy{}, err
		}
		policy := accessPolicy{grants: out.Grants}
		if out.Owner != nil {
			policy.owner = aws.ToString(out.Owner.ID)
		}
		return policy, nil
	})
}

// privateTo returns the ACL that an object gets by default.
func privateTo(owner string) ACL { return ACL{FullControl: fmt.Sprintf("id=%q", owner)} }

// beyond returns the ACL that gives the policy's rights to an object of owner's, or nothing if that is the default.
func (p accessPolicy) beyond(owner string) ACL {
	acl := privateTo(owner)
	lists := map[types.Permission]*string{
		types.PermissionRead: &acl.Read, types.PermissionReadAcp: &acl.ReadACP,
		types.PermissionWriteAcp: &acl.WriteACP, types.PermissionFullControl: &acl.FullControl,
	}
	for _, g := range p.grants {
		list := lists[g.Permission] // WRITE means nothing on an object
		if list == nil || g.Grantee == nil || aws.ToString(g.Grantee.ID) == owner {
			continue
		}
		grantee := fmt.Sprintf("id=%q", aws.ToString(g.Grantee.ID))
		if uri := aws.ToString(g.Grantee.URI); uri != "" {
			grantee = fmt.Sprintf("uri=%q", uri)
		}
		*list = strings.TrimPrefix(*list+", "+grantee, ", ")
	}
	if acl == privateTo(owner) {
		return ACL{}
	}
	return acl
}

// cachedVersions bounds the versions whose encryption is cached, to a few megabytes. A miss costs one HEAD.
const cachedVersions = 1 << 15

var versionSeed = maphash.MakeSeed()

func versionHash(bucket, key, etag string) uint64 {
	return maphash.Comparable(versionSeed, [...]string{bucket, key, etag})
}

// cacheEncryption remembers how a reply says that an object's version is encrypted.
func (s *Store) cacheEncryption(bucket, key, etag string, e Encryption) {
	if etag != "" {
		s.encryptions.Add(versionHash(bucket, key, etag), e)
	}
}

// HasDefaultEncryption reports whether the version o is known, without asking, to have no encryption of its own. That is
// so if the bucket has no such thing, or if a recent read or write has shown it.
func (s *Store) HasDefaultEncryption(bucket string, o Object, f Features) bool {
	e, known := s.encryptions.Get(versionHash(bucket, o.Key, o.ETag))
	return !f.Encrypts || known && f.own(e) == Encryption{}
}
