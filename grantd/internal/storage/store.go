// Package storage is grantd's S3 client. It knows buckets and keys, and nothing of grants.
package storage

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/internal/fair"
)

const (
	// InFlight is how many requests one job should keep going at once. At a round trip of 20 to 40 ms that is about the
	// 3,500 writes a second that S3 allows a prefix.
	InFlight = 128
	// maxRequests bounds the requests of all jobs together. It leaves room for others beside one job at full speed.
	maxRequests = 2 * InFlight

	defaultRegion = "us-east-1"
	// defaultStall is far above a healthy store's time to the first byte, and short enough to hide a dead connection.
	defaultStall = 5 * time.Second
	// expiryWindow is how long before a role's credentials expire they are renewed.
	expiryWindow = 5 * time.Minute
)

// Options say which S3 service to use.
type Options struct {
	// Endpoint is the service's URL, or "" for AWS.
	Endpoint string
	// AccessKey and SecretKey, if set, replace the standard AWS credential chain and configuration.
	AccessKey, SecretKey string
	// Builtin marks grantd's own store, whose buckets are created on first use.
	Builtin bool
	// KMSKey, if set, is the key with which the service is to encrypt every object that is written.
	KMSKey string
	// ID names the service in cache keys. The default is the endpoint.
	ID string
	// Stall is how long a request may make no progress before it is tried again with a longer timeout. The default is 5 s.
	Stall time.Duration
	// Observe, if set, is called for each try when its reply begins, or with a nil reply when it fails without one.
	Observe func(req *http.Request, reply *http.Response, sent time.Time)
}

// Store is a client for one S3 service. It is safe for concurrent use.
type Store struct {
	transport http.RoundTripper
	client    *client
	kmsKey    string
	observe   func(*http.Request, *http.Response, time.Time)
	id        string
	builtin   bool
	stall     time.Duration
	creating  sync.Mutex
	slots     *fair.Pool

	requirements *lru.Cache[string, requirements]
	templates    *lru.Cache[templateKey, *template]
	encryptions  *lru.Cache[uint64, Encryption]
	// bareETags means that the store takes a write's condition only without quotes, as some releases of Ceph do.
	bareETags atomic.Bool
	// equalParts means that the store has refused an upload whose parts differ in size, as R2 does.
	equalParts atomic.Bool
}

// Open returns a client. It makes no request.
func Open(ctx context.Context, opts Options) (*Store, error) {
	if opts.Endpoint != "" {
		if u, err := url.Parse(opts.Endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("the store %q is not an http or https URL", opts.Endpoint)
		}
	}
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = 2*maxRequests, 2*maxRequests // with the reserve of slots
		t.ReadBufferSize, t.WriteBufferSize = 16<<10, 16<<10
		t.DisableCompression = true // an object that is stored compressed stays so
	})
	cfg := aws.Config{
		HTTPClient:  client,
		Credentials: credentials.NewStaticCredentialsProvider(opts.AccessKey, opts.SecretKey, ""),
	}
	if opts.AccessKey == "" {
		var err error
		cfg, err = config.LoadDefaultConfig(ctx, config.WithHTTPClient(client),
			config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = expiryWindow }))
		if err != nil {
			return nil, fmt.Errorf("cannot load the AWS configuration: %w", err)
		}
	}
	s := &Store{
		// The configuration may have added certificate authorities to the client.
		transport: cfg.HTTPClient.(*awshttp.BuildableClient).GetTransport(),
		client:    newClient(cfg, opts.Endpoint),
		kmsKey:    opts.KMSKey,
		observe:   opts.Observe,
		id:        cmp.Or(opts.ID, opts.Endpoint, "aws"),
		builtin:   opts.Builtin,
		stall:     cmp.Or(opts.Stall, defaultStall),
		slots:     fair.NewPool(maxRequests),
	}
	s.requirements, _ = lru.New[string, requirements](cachedBuckets) // fails only for a size below 1
	s.templates, _ = lru.New[templateKey, *template](cachedBuckets)
	s.encryptions, _ = lru.New[uint64, Encryption](cachedVersions)
	return s, nil
}

// ID identifies the service.
func (s *Store) ID() string { return s.id }

// Object describes one version of a stored object.
type Object struct {
	Key string
	// ETag has no quotes. It is the version that grantd's clients see.
	ETag string
	Size int64
	// Modified is in whole seconds, which is all that every kind of reply carries.
	Modified time.Time
	// Garbled means that the store has listed the object under a key other than its real one; see Store.List.
	Garbled bool
	// Header is not known from a listing.
	Header
	// Inspected means that Own is known; see Store.Inspect.
	Inspected bool

	class      string
	encryption Encryption
	tagged     bool
}

// unquote returns the version in a reply's ETag.
func unquote(etag *string) string { return strings.Trim(aws.ToString(etag), `"`) }

// quote returns a version in the form that conditions take, or nil for "".
func quote(etag string) *string {
	if etag == "" {
		return nil
	}
	return new(`"` + etag + `"`)
}

// writeCondition returns a version in the form that the store takes as the condition of a write, or nil for "".
func (s *Store) writeCondition(etag string) *string {
	if s.bareETags.Load() {
		return optional(etag)
	}
	return quote(etag)
}
