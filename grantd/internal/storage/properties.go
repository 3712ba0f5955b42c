package storage

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"net/http"
	"net/url"
	"strings"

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
	Algorithm string `xml:"SSEAlgorithm"`
	Key       string `xml:"KMSMasterKeyID"`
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

const (
	algorithmHeader = "X-Amz-Server-Side-Encryption"
	kmsKeyHeader    = algorithmHeader + "-Aws-Kms-Key-Id"
	classHeader     = "X-Amz-Storage-Class"
	storeManaged    = "AES256"
)

func encryptionIn(h http.Header) Encryption {
	return Encryption{h.Get(algorithmHeader), h.Get(kmsKeyHeader)}
}

func (e Encryption) addTo(r *request) {
	r.set(algorithmHeader, e.Algorithm)
	r.set(kmsKeyHeader, e.Key)
}

// own returns e, unless the default protects an object at least as well.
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

// addProperties adds to a request that makes an object.
func (s *Store) addProperties(r *request, p Properties) {
	r.creates = true
	var configured Encryption
	if s.kmsKey != "" {
		configured = Encryption{"aws:kms", s.kmsKey}
	}
	cmp.Or(p.Encryption, configured, s.demandsOf(r.bucket).encryption).addTo(r)
	r.set(classHeader, p.StorageClass)
	r.set("X-Amz-Tagging", p.Tags)
	r.set("X-Amz-Grant-Read", p.ACL.Read)
	r.set("X-Amz-Grant-Read-Acp", p.ACL.ReadACP)
	r.set("X-Amz-Grant-Write-Acp", p.ACL.WriteACP)
	r.set("X-Amz-Grant-Full-Control", p.ACL.FullControl)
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
	r := &request{verb: "read an object's tags", method: http.MethodGet, bucket: bucket, key: key, query: url.Values{"tagging": {""}}}
	out, err := attempt(ctx, s, r, decode[struct {
		Tags []struct{ Key, Value string } `xml:"TagSet>Tag"`
	}])
	tags := url.Values{}
	for _, tag := range out.Tags {
		tags.Set(tag.Key, tag.Value)
	}
	return strings.ReplaceAll(tags.Encode(), "+", "%20"), err // not every store takes a plus for a space
}

// accessPolicy is the reply to GetObjectAcl.
type accessPolicy struct {
	Owner  string `xml:"Owner>ID"`
	Grants []struct {
		Grantee    struct{ ID, URI string }
		Permission string
	} `xml:"AccessControlList>Grant"`
}

func (s *Store) accessPolicy(ctx context.Context, bucket, key string) (accessPolicy, error) {
	r := &request{verb: "read an object's ACL", method: http.MethodGet, bucket: bucket, key: key, query: url.Values{"acl": {""}}}
	return attempt(ctx, s, r, func(reply *http.Response) (accessPolicy, error) {
		if reply.ContentLength == 0 { // which is how some stores say that they have no ACLs
			return accessPolicy{}, nil
		}
		return decode[accessPolicy](reply)
	})
}

// privateTo returns the ACL that an object gets by default.
func privateTo(owner string) ACL { return ACL{FullControl: fmt.Sprintf("id=%q", owner)} }

// beyond returns the ACL that gives the policy's rights to an object of owner's, or nothing if that is the default.
func (p accessPolicy) beyond(owner string) ACL {
	acl := privateTo(owner)
	lists := map[string]*string{"READ": &acl.Read, "READ_ACP": &acl.ReadACP, "WRITE_ACP": &acl.WriteACP, "FULL_CONTROL": &acl.FullControl}
	for _, g := range p.Grants {
		list := lists[g.Permission] // WRITE means nothing on an object
		if list == nil || g.Grantee.ID == owner {
			continue
		}
		grantee := fmt.Sprintf("id=%q", g.Grantee.ID)
		if g.Grantee.URI != "" {
			grantee = fmt.Sprintf("uri=%q", g.Grantee.URI)
		}
		*list = strings.TrimPrefix(*list+", "+grantee, ", ")
	}
	if acl == privateTo(owner) {
		return ACL{}
	}
	return acl
}

// rememberedVersions bounds the versions whose encryption the store remembers.
const rememberedVersions = 1 << 15

var versionSeed = maphash.MakeSeed()

func versionHash(bucket, key, etag string) uint64 {
	return maphash.Comparable(versionSeed, [...]string{bucket, key, etag})
}

// noteEncryption remembers how a reply says that an object's version is encrypted.
func (s *Store) noteEncryption(r *request, reply *http.Response) {
	if etag := unquote(reply.Header.Get("Etag")); etag != "" && r.query == nil {
		s.encryptions.Add(versionHash(r.bucket, r.key, etag), encryptionIn(reply.Header))
	}
}

// HasDefaultEncryption reports whether the version o is known, without asking, to have no encryption of its own. That is
// so if the bucket has no such thing, or if a recent read or write has shown it.
func (s *Store) HasDefaultEncryption(bucket string, o Object, f Features) bool {
	e, known := s.encryptions.Get(versionHash(bucket, o.Key, o.ETag))
	return !f.Encrypts || known && f.own(e) == Encryption{}
}
