package storage

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"net/http"
	"strings"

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

func (s *Store) addCondition(r *request, c Condition) {
	r.set("If-Match", s.versionFor(c.ETag))
	if c.bare {
		r.set("If-Match", c.ETag)
	}
	if c.Absent {
		r.set("If-None-Match", "*")
	}
}

const metadataPrefix = "X-Amz-Meta-"

func (h Header) addTo(r *request) {
	r.set("Content-Type", cmp.Or(h.ContentType, "application/octet-stream"))
	r.set("Content-Encoding", h.ContentEncoding)
	r.set("Content-Disposition", h.ContentDisposition)
	r.set("Cache-Control", h.CacheControl)
	for name, value := range h.Metadata {
		r.header.Set(metadataPrefix+name, value)
	}
}

// Put writes an object and returns its version.
func (s *Store) Put(ctx context.Context, bucket, key string, data []byte, h Header, c Condition) (string, error) {
	r := &request{verb: "write an object", method: http.MethodPut, bucket: bucket, key: key, body: data}
	h.addTo(r)
	s.addCondition(r, c)
	s.addProperties(r, h.Own)
	// Some stores take the end of a connection for the end of the body, and only a checksum makes them refuse it.
	if s.demandsOf(bucket).md5 {
		r.addMD5()
	} else {
		r.set(crcHeader, encodeCRC(crc32.ChecksumIEEE(data)))
	}
	return attempt(ctx, s, r, func(reply *http.Response) (string, error) {
		if s.kmsKey != "" && !strings.HasPrefix(reply.Header.Get(algorithmHeader), "aws:kms") {
			return "", errUnencrypted
		}
		return versionInHeader(reply)
	})
}

// errUnencrypted fails the probe, and so comes before any cut.
var errUnencrypted = &api.Error{
	Code: api.CodeInternal, Message: "the store ignores the request to encrypt with kms_key",
	Hint: "use a store with SSE-KMS, or take kms_key out of grantd's configuration",
}

// MaxCopy is the size up to which Copy is meant to be used. Larger objects are copied sooner in parts.
const MaxCopy = 64 << 20

// Copy has the store copy the version from to key, and returns the new version. If from has no ETag it takes any
// version. The copy gets h or, if that has no Metadata, the original's header with h's properties.
func (s *Store) Copy(ctx context.Context, bucket, key string, from Object, h Header, c Condition) (string, error) {
	r := &request{verb: "copy an object", method: http.MethodPut, bucket: bucket, key: key, moves: from.Size}
	r.copyFrom(from)
	if h.Metadata != nil {
		r.set("X-Amz-Metadata-Directive", "REPLACE")
		h.addTo(r)
	}
	if h.ReplaceTags {
		r.set("X-Amz-Tagging-Directive", "REPLACE")
	}
	s.addCondition(r, c)
	s.addProperties(r, h.Own)
	return attempt(ctx, s, r, versionInBody)
}

func (r *request) copyFrom(o Object) {
	r.set("X-Amz-Copy-Source", httpbinding.EscapePath(r.bucket+"/"+o.Key, false))
	r.set("X-Amz-Copy-Source-If-Match", quote(o.ETag))
}

func versionInHeader(reply *http.Response) (string, error) {
	return versionOf(reply.Header.Get("Etag"))
}

func versionInBody(reply *http.Response) (string, error) {
	result, err := decode[struct{ ETag string }](reply)
	if err != nil {
		return "", err
	}
	return versionOf(result.ETag)
}

func versionOf(etag string) (string, error) {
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
