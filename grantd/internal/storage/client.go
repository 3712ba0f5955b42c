package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	lru "github.com/hashicorp/golang-lru/v2"
)

// cachedBuckets bounds the buckets whose region and requirements are cached. An evicted one costs one refused request.
const cachedBuckets = 1024

// client is the SDK's S3 client, with the region of each bucket that it has used.
type client struct {
	*s3.Client
	credentials *credentialSource
	regions     *lru.Cache[string, string]
	// instanceRegion asks EC2 for the region. It is set only if the store is AWS and no region is configured.
	instanceRegion func(context.Context) (string, error)
}

func newClient(cfg aws.Config, endpoint string) *client {
	c := &client{credentials: &credentialSource{provider: cfg.Credentials}}
	c.regions, _ = lru.New[string, string](cachedBuckets) // fails only for a size below 1
	c.Client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.Credentials = c.credentials
		o.Region = cmp.Or(o.Region, defaultRegion)
		o.APIOptions = append(o.APIOptions, trimMiddleware)
		if endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &endpoint, true
		}
		// The SDK signs a body unless TLS protects it. Loopback protects it as well, and hashing is costly.
		if onLoopback(aws.ToString(o.BaseEndpoint)) {
			o.APIOptions = append(o.APIOptions, v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)
		}
	})
	if endpoint == "" && cfg.Region == "" {
		c.instanceRegion = func(ctx context.Context) (string, error) {
			out, err := imds.NewFromConfig(cfg).GetRegion(ctx, nil)
			if err != nil {
				return "", fmt.Errorf("cannot ask the instance for its region: %w", err)
			}
			return out.Region, nil
		}
	}
	return c
}

func onLoopback(endpoint string) bool {
	u, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	address, err := netip.ParseAddr(u.Hostname())
	return err == nil && address.IsLoopback()
}

// unusedMiddleware has the ids of the SDK's middleware that grantd replaces or has no use for. Each costs CPU on every request.
var unusedMiddleware = map[string]bool{
	// send retries, and the transport is set to leave compressed objects alone.
	"Retry": true, "InterceptBeforeRetryLoop": true, "InterceptAttempt": true, "DisableAcceptEncodingGzip": true,
	// grantd puts its checksums in headers. The SDK would put them in trailers, which some stores reject.
	"AWSChecksum:SetupInputContext": true, "AWSChecksum:ComputeInputPayloadChecksum": true, "addInputChecksumTrailer": true,
	"AWSChecksum:SetupOutputContext": true, "AWSChecksum:ValidateOutputPayloadChecksum": true,
	// "Expect: 100-continue" would add a round trip to every large write.
	"S3100Continue": true,
	// These report to AWS how the SDK is used.
	"UserAgent": true, "isExpressUserAgent": true, "ClientRequestID": true, "RecursionDetection": true,
	"AWSChecksum:RequestMetricsTracking": true, "AWSChecksum:ResponseMetricsTracking": true,
	// These record what grantd does not read.
	"AddRawResponseToMetadata": true, "S3MetadataRetriever": true, "RecordResponseTiming": true, "RequestResponseLogger": true,
	"ResponseErrorWrapper": true,
	// These act only with the SDK's deprecated endpoint resolver and options, which grantd does not set.
	"ResolveEndpoint": true, "S3Shared:ARNLookup": true, "S3:ProcessARNResource": true, "S3:ObjectLambdaEndpoint": true,
	"S3:UpdateEndpoint": true, "S3:RemoveBucketFromPathMiddleware": true, "serializeImmutableHostnameBucket": true,
	"disableHTTPS": true, "setLegacyContextSigningOptions": true,
}

func trimMiddleware(stack *middleware.Stack) error {
	return errors.Join(
		trimStep(stack.Initialize), trimStep(stack.Serialize), trimStep(stack.Build), trimStep(stack.Finalize), trimStep(stack.Deserialize))
}

func trimStep[M any](step interface {
	List() []string
	Remove(id string) (M, error)
}) error {
	for _, id := range step.List() {
		if !unusedMiddleware[id] {
			continue
		}
		if _, err := step.Remove(id); err != nil {
			return err
		}
	}
	return nil
}

// regionOf returns the region to sign a bucket's requests for. A new bucket is looked for in grantd's own region, and
// the store's refusal names the right one if it is elsewhere.
func (c *client) regionOf(ctx context.Context, bucket string) (string, error) {
	if region, ok := c.regions.Get(bucket); ok {
		return region, nil
	}
	region, err := c.ownRegion(ctx)
	if err == nil {
		c.regions.ContainsOrAdd(bucket, region)
	}
	return region, err
}

// ownRegion asks the instance only if its role supplied the credentials, which shows that grantd runs on EC2.
func (c *client) ownRegion(ctx context.Context) (string, error) {
	if c.instanceRegion == nil {
		return c.Options().Region, nil
	}
	credentials, err := c.credentials.Retrieve(ctx)
	if err != nil || credentials.Source != ec2rolecreds.ProviderName {
		return c.Options().Region, err
	}
	return c.instanceRegion(ctx)
}

// credentialSource tells a grantd that has never had credentials from one whose provider is failing for now.
type credentialSource struct {
	provider  aws.CredentialsProvider
	retrieved atomic.Bool
}

// Retrieve implements aws.CredentialsProvider.
func (c *credentialSource) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := c.provider.Retrieve(ctx)
	switch {
	case err == nil:
		c.retrieved.Store(true)
		return credentials, nil
	case c.retrieved.Load():
		return credentials, fmt.Errorf("%w: %w", errNotRenewed, err)
	}
	return credentials, fmt.Errorf("%w: %w", errNoCredentials, err)
}

// invalidate makes the next request fetch new credentials.
func (c *credentialSource) invalidate() {
	if cache, ok := c.provider.(*aws.CredentialsCache); ok {
		cache.Invalidate()
	}
}
