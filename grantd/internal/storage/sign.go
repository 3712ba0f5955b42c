package storage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyauth "github.com/aws/smithy-go/auth"
	"github.com/aws/smithy-go/encoding/httpbinding"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	lru "github.com/hashicorp/golang-lru/v2"
)

const rememberedBuckets = 1024

// signer addresses and signs requests.
type signer struct {
	v4      *v4.Signer
	options s3.Options
	buckets *lru.Cache[string, location]
	// instanceRegion is set if grantd is to use AWS and no region is configured.
	instanceRegion func(context.Context) (string, error)
	// hadCredentials tells an outage of the credentials' source from a grantd that has none.
	hadCredentials atomic.Bool
}

// location is a bucket's URL, and the region for which its requests are signed. That is not always the configured one.
type location struct {
	url    url.URL
	region string
}

func newSigner(cfg aws.Config, endpoint string) *signer {
	s := &signer{
		v4:      v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true }),
		options: s3.NewFromConfig(cfg).Options(),
	}
	s.buckets, _ = lru.New[string, location](rememberedBuckets) // fails only for a size below 1
	if endpoint != "" {
		s.options.BaseEndpoint, s.options.UsePathStyle = &endpoint, true
	} else if cfg.Region == "" {
		s.instanceRegion = func(ctx context.Context) (string, error) {
			out, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil)
			if err != nil {
				return "", fmt.Errorf("cannot ask the instance for its region: %w", err)
			}
			return out.Region, nil
		}
	}
	s.options.Region = cmp.Or(s.options.Region, defaultRegion)
	return s
}

// locate looks for a new bucket in grantd's own region. If it is elsewhere, the store says where.
func (s *signer) locate(ctx context.Context, bucket string, credentials aws.Credentials) (location, error) {
	if at, ok := s.buckets.Get(bucket); ok {
		return at, nil
	}
	if s.instanceRegion == nil || credentials.Source != ec2rolecreds.ProviderName {
		return s.relocate(ctx, bucket, s.options.Region)
	}
	region, err := s.instanceRegion(ctx)
	if err != nil {
		return location{}, err
	}
	return s.relocate(ctx, bucket, region)
}

// relocate sends a bucket's requests to region from now on.
func (s *signer) relocate(ctx context.Context, bucket, region string) (location, error) {
	o := &s.options
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, s3.EndpointParameters{
		Bucket: &bucket, Region: &region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	if err != nil {
		return location{}, err
	}
	at := location{endpoint.URI, region}
	schemes, _ := smithyauth.GetAuthOptions(&endpoint.Properties)
	for _, scheme := range schemes {
		region, _ := smithyhttp.GetSigV4SigningRegion(&scheme.SignerProperties)
		at.region = cmp.Or(region, at.region)
	}
	s.buckets.Add(bucket, at)
	return at, nil
}

func (s *signer) credentials(ctx context.Context) (aws.Credentials, error) {
	credentials, err := s.options.Credentials.Retrieve(ctx)
	switch {
	case err == nil:
		s.hadCredentials.Store(true)
		return credentials, nil
	case s.hadCredentials.Load():
		return credentials, fmt.Errorf("%w: %w", errNotRenewed, err)
	}
	return credentials, fmt.Errorf("%w: %w", errNoCredentials, err)
}

// renew has the next request fetch credentials anew.
func (s *signer) renew() {
	if cache, ok := s.options.Credentials.(*aws.CredentialsCache); ok {
		cache.Invalidate()
	}
}

// sign returns r as an HTTP request that lacks only its body.
func (s *signer) sign(ctx context.Context, r *request) (*http.Request, error) {
	credentials, err := s.credentials(ctx)
	if err != nil {
		return nil, err
	}
	at, err := s.locate(ctx, r.bucket, credentials)
	if err != nil {
		return nil, err
	}
	r.region = at.region
	u := at.url
	if r.key != "" || u.Path == "" {
		u.Path = strings.TrimSuffix(u.Path, "/") + "/" + r.key
	}
	u.RawPath, u.RawQuery = httpbinding.EscapePath(u.Path, false), r.query.Encode()
	req := (&http.Request{
		Method: r.method, URL: &u, Host: u.Host, ContentLength: int64(len(r.body)), Header: make(http.Header, len(r.header)+5),
	}).WithContext(ctx)
	maps.Copy(req.Header, r.header)
	digest := payloadDigest(&u, r.body)
	req.Header["X-Amz-Content-Sha256"] = []string{digest}
	req.Header["User-Agent"] = []string{"grantd"}
	return req, s.v4.SignHTTP(ctx, credentials, req, digest, "s3", at.region, time.Now())
}

// payloadDigest puts the body under the signature, unless TLS or loopback already keeps it from being changed on the way.
func payloadDigest(u *url.URL, body []byte) string {
	if address, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "https" || address.IsLoopback() {
		return "UNSIGNED-PAYLOAD"
	}
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}
