// Package storage is grantd's S3 client. It knows buckets and keys, and nothing of grants.
package storage

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/semaphore"
)

const (
	// InFlight is how many requests one job should keep going at once.
	InFlight = 128
	// maxRequests bounds the requests of all jobs together.
	maxRequests = 2 * InFlight

	defaultRegion = "us-east-1"
	defaultStall  = 5 * time.Second
)

// Options say which S3 service to use.
type Options struct {
	// Endpoint is the service's URL, or "" for AWS.
	Endpoint string
	// AccessKey and SecretKey, if set, replace the standard AWS credential chain and configuration.
	AccessKey, SecretKey string
	// Builtin marks grantd's own store, whose buckets are created on first use.
	Builtin bool
	// ID names the service in cache keys. The default is the endpoint.
	ID string
	// Stall is how long a request may make no progress before it is tried again. The default is 5 s.
	Stall time.Duration
}

// Store is a client for one S3 service. It is safe for concurrent use.
type Store struct {
	s3      *s3.Client
	id      string
	builtin bool
	stall   time.Duration
	slots   *semaphore.Weighted
}

// Open returns a client. It makes no request.
func Open(ctx context.Context, opts Options) (*Store, error) {
	if opts.Endpoint != "" {
		if u, err := url.Parse(opts.Endpoint); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("the store %q is not an http or https URL", opts.Endpoint)
		}
	}
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = maxRequests, maxRequests
		t.ReadBufferSize, t.WriteBufferSize = 16<<10, 16<<10
	})
	cfg := aws.Config{
		HTTPClient:  client,
		Credentials: credentials.NewStaticCredentialsProvider(opts.AccessKey, opts.SecretKey, ""),
	}
	if opts.AccessKey == "" {
		var err error
		if cfg, err = config.LoadDefaultConfig(ctx, config.WithHTTPClient(client)); err != nil {
			return nil, fmt.Errorf("cannot load the AWS configuration: %w", err)
		}
	}
	s := &Store{
		id:      cmp.Or(opts.ID, opts.Endpoint, "aws"),
		builtin: opts.Builtin,
		stall:   cmp.Or(opts.Stall, defaultStall),
		slots:   semaphore.NewWeighted(maxRequests),
	}
	s.s3 = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, defaultRegion)
		if opts.Endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &opts.Endpoint, true
		}
		o.HTTPClient = watchdog{o.HTTPClient}
		o.Retryer = aws.NopRetryer{} // the SDK cannot retry a body that is cut short; see attempt
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1 // "Expect: 100-continue" costs a round trip
		if opts.Builtin {
			// Over TLS the SDK leaves payloads unsigned by itself. Loopback is as safe.
			o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
		}
	})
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
	// Garbled marks a listed key that is not the object's own; see Store.List.
	Garbled bool
	// The rest is known only from Head.
	ContentType, ContentEncoding, CacheControl, ContentDisposition string
	Metadata                                                       map[string]string
}

// unquote returns the version in a reply's ETag.
func unquote(etag *string) string { return strings.Trim(aws.ToString(etag), `"`) }

// quote returns a version in the form that conditions take, or nil for "".
func quote(etag string) *string {
	if etag == "" {
		return nil
	}
	return aws.String(`"` + etag + `"`)
}
