package storage

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// recorder keeps a request and sends nothing.
type recorder struct{ req *http.Request }

func (r *recorder) Do(req *http.Request) (*http.Response, error) {
	r.req = req
	return nil, errors.ErrUnsupported
}

// scope returns the region and the service for which a request is signed.
func scope(req *http.Request) string {
	return strings.Join(strings.Split(req.Header.Get("Authorization"), "/")[2:4], "/")
}

func TestRequestsGoWhereTheSDKSendsThem(t *testing.T) {
	for _, c := range []struct{ region, endpoint, bucket string }{
		{"us-east-1", "", "plain"},
		{"eu-west-1", "", "with.dots"},
		{"aws-global", "", "plain"},
		{"cn-north-1", "", "plain"},
		{"auto", "https://store.test", "plain"},
		{"auto", "https://store.test:9000/below/", "plain"},
	} {
		sent := new(recorder)
		cfg := aws.Config{Region: c.region, HTTPClient: sent, Credentials: credentials.NewStaticCredentialsProvider("id", "secret", "session")}
		signer := newSigner(cfg, c.endpoint)
		sdk := s3.New(signer.options, func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
		for _, key := range []string{"a", "dir/", "a b+c%2F?d=e#f", "é/~*'(x)", "d//../x", "line\nbreak"} {
			if _, err := sdk.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &c.bucket, Key: &key}); !errors.Is(err, errors.ErrUnsupported) {
				t.Fatal(err)
			}
			got, err := signer.sign(t.Context(), &request{method: http.MethodHead, bucket: c.bucket, key: key})
			if err != nil {
				t.Fatal(err)
			}
			if got.URL.String() != sent.req.URL.String() || got.Header.Get("X-Amz-Security-Token") != "session" {
				t.Errorf("%v, %q: %s with %v, want %s", c, key, got.URL, got.Header, sent.req.URL)
			}
			if scope(got) != scope(sent.req) {
				t.Errorf("%v: signed for %s, want %s", c, scope(got), scope(sent.req))
			}
		}
	}
}

func TestInstanceRoleLooksInTheInstancesRegion(t *testing.T) {
	for source, want := range map[string]string{ec2rolecreds.ProviderName: "cn-north-1", "environment": defaultRegion} {
		keys := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret", Source: source}, nil
		})
		signer := newSigner(aws.Config{Credentials: keys}, "")
		if signer.instanceRegion == nil {
			t.Fatal("with no region configured, the instance is never asked")
		}
		signer.instanceRegion = func(context.Context) (string, error) { return "cn-north-1", nil }
		req, err := signer.sign(t.Context(), &request{method: http.MethodGet, bucket: "demo"})
		if err != nil {
			t.Fatal(err)
		}
		if scope(req) != want+"/s3" || !strings.Contains(req.Host, want) {
			t.Errorf("with credentials from %s, a request goes to %s and is signed for %s", source, req.Host, scope(req))
		}
	}
}

func TestMissingCredentialsAreNamed(t *testing.T) {
	none := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{}, errors.New("no role")
	})
	_, err := newSigner(aws.Config{Credentials: none}, "https://store.test").sign(t.Context(), &request{bucket: "demo"})
	text := classify(err, "list objects", "demo").Error()
	if !strings.Contains(text, "grantd has no credentials: no role") || !strings.Contains(text, "AWS_ACCESS_KEY_ID") {
		t.Errorf("got %q", text)
	}
}
