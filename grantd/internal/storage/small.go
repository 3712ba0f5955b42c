package storage

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go/encoding/httpbinding"
)

// Reading or writing a tree of small files is bound by CPU, and the SDK's operations make it a tenth slower or more. So
// a small GET or PUT repeats the SDK's last successful one in its bucket, with another key and other headers. The address,
// the signing region and the way to sign thus still come from the SDK.

// smallObject is the size up to which the SDK's cost for each request shows beside that of the transfer.
const smallObject = 1 << 20

const (
	payloadHashHeader = "X-Amz-Content-Sha256"
	unsignedPayload   = "UNSIGNED-PAYLOAD"
)

type templateKey struct{ method, bucket string }

// template is what all the requests of one method in one bucket have in common.
type template struct {
	method string
	// url lacks the key.
	url        url.URL
	signedBody bool
	// region is the one that the SDK was given, and signingRegion the one for which it signed.
	region, signingRegion string
}

var signer = v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })

// templateFor returns nil if the request has to go through the SDK.
func (t *try) templateFor(method, bucket string) *template {
	if found, ok := t.store.templates.Get(templateKey{method, bucket}); ok && found.region == t.region {
		return found
	}
	return nil
}

// keepTemplate makes a template of the request that t has sent, unless it was not signed with plain SigV4 for S3.
func (t *try) keepTemplate(bucket, key string) {
	// The header begins "AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/SERVICE/aws4_request".
	credential, _, isS3 := strings.Cut(t.sent.Header.Get("Authorization"), "/s3/aws4_request")
	path, endsInKey := strings.CutSuffix(t.sent.URL.Path, key)
	if !isS3 || !endsInKey {
		return
	}
	kept := &template{
		method: t.sent.Method, url: *t.sent.URL, signedBody: t.sent.Header.Get(payloadHashHeader) != unsignedPayload,
		region: t.region, signingRegion: credential[strings.LastIndexByte(credential, '/')+1:],
	}
	kept.url.Path = path
	t.store.templates.Add(templateKey{kept.method, bucket}, kept)
}

// repeat sends a request like the template's, and returns a reply of success.
func (t *try) repeat(ctx context.Context, like *template, key string, header http.Header, body []byte) (*http.Response, error) {
	credentials, err := t.store.client.credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	u := like.url
	u.Path += key
	u.RawPath = httpbinding.EscapePath(u.Path, false)
	req := (&http.Request{Method: like.method, URL: &u, Header: header, ContentLength: int64(len(body))}).WithContext(ctx)
	if len(body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	hash := unsignedPayload
	if like.signedBody {
		sum := sha256.Sum256(body)
		hash = hex.EncodeToString(sum[:])
	}
	header.Set(payloadHashHeader, hash)
	if err := signer.SignHTTP(ctx, credentials, req, hash, "s3", like.signingRegion, time.Now()); err != nil {
		return nil, err
	}
	reply, err := t.Do(req)
	if err == nil && t.refusal != nil {
		return nil, t.refusal
	}
	return reply, err
}

// headerOf leaves out the fields that are nil.
func headerOf(fields map[string]*string) http.Header {
	h := http.Header{}
	for name, value := range fields {
		if value != nil {
			h.Set(name, *value)
		}
	}
	return h
}

func encryptionOf(h http.Header) (types.ServerSideEncryption, *string) {
	return types.ServerSideEncryption(h.Get(encryptionHeader)), optional(h.Get(encryptionHeader + "-Aws-Kms-Key-Id"))
}

// getSmall is GetObject for a caller that needs only the body, the range, the version and the encryption.
func (s *Store) getSmall(ctx context.Context, t *try, in *s3.GetObjectInput) (*s3.GetObjectOutput, error) {
	like := t.templateFor(http.MethodGet, *in.Bucket)
	if like == nil {
		out, err := s.getObject(ctx, t, in)
		if err == nil {
			t.keepTemplate(*in.Bucket, *in.Key)
		}
		return out, err
	}
	reply, err := t.repeat(ctx, like, *in.Key, headerOf(map[string]*string{"Range": in.Range, "If-Match": in.IfMatch}), nil)
	if err != nil {
		return nil, err
	}
	h := reply.Header
	out := &s3.GetObjectOutput{
		Body: reply.Body, ContentLength: &reply.ContentLength, ContentRange: optional(h.Get("Content-Range")), ETag: optional(h.Get("Etag")),
	}
	out.ServerSideEncryption, out.SSEKMSKeyId = encryptionOf(h)
	return out, nil
}

// putSmall is PutObject for an object that has no properties, and of its header only a type and metadata.
func (s *Store) putSmall(ctx context.Context, t *try, in *s3.PutObjectInput, data []byte) (*s3.PutObjectOutput, error) {
	like := t.templateFor(http.MethodPut, *in.Bucket)
	if like == nil {
		out, err := s.client.PutObject(ctx, in, t.bind)
		if err == nil {
			t.keepTemplate(*in.Bucket, *in.Key)
		}
		return out, err
	}
	header := headerOf(map[string]*string{
		"Content-Type": in.ContentType, "If-Match": in.IfMatch, "If-None-Match": in.IfNoneMatch,
		"X-Amz-Checksum-Crc32": in.ChecksumCRC32, "Content-Md5": in.ContentMD5,
	})
	for name, value := range in.Metadata {
		header.Set("X-Amz-Meta-"+name, value)
	}
	reply, err := t.repeat(ctx, like, *in.Key, header, data)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	out := &s3.PutObjectOutput{ETag: optional(reply.Header.Get("Etag"))}
	out.ServerSideEncryption, out.SSEKMSKeyId = encryptionOf(reply.Header)
	if aws.ToString(out.ETag) == "" {
		s.templates.Remove(templateKey{http.MethodPut, *in.Bucket}) // the SDK can read an error that comes inside a 200
	}
	return out, nil
}
