package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
)

// recorder keeps the last request, sends nothing, and answers with success.
type recorder struct{ req *http.Request }

func (r *recorder) Do(req *http.Request) (*http.Response, error) { return r.RoundTrip(req) }

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	r.req = req
	header, body := http.Header{"Etag": {`"1"`}}, ""
	if req.Header.Get("Range") == "bytes=0-0" {
		header["Content-Range"], body = []string{"bytes 0-0/1"}, "x"
	}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
}

// recordedStore returns a store with the configuration cfg whose requests go only to the recorder.
func recordedStore(t testing.TB, cfg aws.Config, endpoint string) (*Store, *recorder) {
	s, err := Open(t.Context(), Options{AccessKey: "unused", SecretKey: "unused"})
	if err != nil {
		t.Fatal(err)
	}
	sent := new(recorder)
	s.client, s.transport = newClient(cfg, endpoint), sent
	return s, sent
}

var sessionKeys = credentials.NewStaticCredentialsProvider("id", "secret", "session")

// scope returns the region and the service for which a request is signed.
func scope(req *http.Request) string {
	return strings.Join(strings.Split(req.Header.Get("Authorization"), "/")[2:4], "/")
}

func TestReadsGoWhereTheWholeSDKSendsThem(t *testing.T) {
	for _, c := range []struct{ region, endpoint, bucket string }{
		{"us-east-1", "", "plain"},
		{"eu-west-1", "", "with.dots"},
		{"aws-global", "", "plain"},
		{"cn-north-1", "", "plain"},
		{"auto", "https://store.test", "plain"},
		{"auto", "https://store.test:9000/below/", "plain"},
	} {
		want := new(recorder)
		cfg := aws.Config{Region: c.region, HTTPClient: want, Credentials: sessionKeys}
		sdk := s3.NewFromConfig(cfg, func(o *s3.Options) { o.BaseEndpoint, o.UsePathStyle = optional(c.endpoint), c.endpoint != "" })
		s, got := recordedStore(t, cfg, c.endpoint)
		for _, key := range []string{"a", "dir/", "a b+c%2F?d=e#f", "é/~*'(x)", "d//../x", "line\nbreak"} {
			// The first read goes through the trimmed SDK, and the others follow its template.
			_, sdkErr := sdk.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &c.bucket, Key: &key})
			err := s.Get(t.Context(), c.bucket, key, "1", 0, make([]byte, 1))
			if err := errors.Join(sdkErr, err); err != nil || !s.templates.Contains(templateKey{http.MethodGet, c.bucket}) {
				t.Fatalf("%v, with templates for %q", err, s.templates.Keys())
			}
			if got.req.URL.String() != want.req.URL.String() || got.req.Header.Get("X-Amz-Security-Token") != "session" {
				t.Errorf("%v, %q: %s with %v, want %s", c, key, got.req.URL, got.req.Header, want.req.URL)
			}
			if scope(got.req) != scope(want.req) {
				t.Errorf("%v: signed for %s, want %s", c, scope(got.req), scope(want.req))
			}
		}
	}
}

func TestASmallPutIsWhatTheSDKSends(t *testing.T) {
	for _, endpoint := range []string{"", "http://store.test", "http://127.0.0.1:1"} {
		for _, data := range []string{"", "text"} {
			s, sent := recordedStore(t, aws.Config{Region: "eu-west-1", Credentials: sessionKeys}, endpoint)
			var requests []string
			for range 2 { // the first is the SDK's
				h := Header{ContentType: "text/plain", Metadata: map[string]string{"mode": "33188", "other": " a  b "}}
				if _, err := s.Put(t.Context(), "demo", "a b+/é", []byte(data), h, Expect(data)); err != nil {
					t.Fatal(err)
				}
				req := sent.req
				signed, _, _ := strings.Cut(req.Header.Get("Authorization"), "Signature=")
				_, signed, _ = strings.Cut(signed, "/eu-west-1/")
				for _, name := range []string{"Authorization", "X-Amz-Date"} {
					req.Header.Del(name)
				}
				requests = append(requests, fmt.Sprint(req.Method, req.URL, req.ContentLength, req.Header, signed))
			}
			if requests[0] != requests[1] || s.templates.Len() != 1 {
				t.Errorf("with %d templates:\n%s\n%s", s.templates.Len(), requests[0], requests[1])
			}
		}
	}
}

// The test servers speak plain HTTP, and the SDK switches to trailers only over TLS.
func TestWritesOverTLSHaveAPlainBodyAndAChecksumHeader(t *testing.T) {
	s, sent := recordedStore(t, aws.Config{Region: "us-east-1", Credentials: sessionKeys}, "")
	ctx, data := t.Context(), make([]byte, 3<<20)
	for checksum, write := range map[string]func() error{
		"X-Amz-Checksum-Crc32": func() error { return errOf(s.Put(ctx, "demo", "f", data, Header{}, Condition{})) },
		"Content-Md5":          func() error { return errOf(s.PutPart(ctx, Upload{Bucket: "demo", Key: "f", ID: "1"}, 0, data)) },
	} {
		if err := write(); err != nil {
			t.Fatal(err)
		}
		h := sent.req.Header
		if h.Get(checksum) == "" || h.Get("X-Amz-Content-Sha256") != "UNSIGNED-PAYLOAD" || sent.req.ContentLength != int64(len(data)) ||
			h.Get("X-Amz-Trailer")+h.Get("Content-Encoding")+h.Get("Expect") != "" {
			t.Errorf("%d bytes were sent with %v", sent.req.ContentLength, h)
		}
	}
}

func TestInstanceRoleLooksInTheInstancesRegion(t *testing.T) {
	for source, want := range map[string]string{ec2rolecreds.ProviderName: "cn-north-1", "environment": defaultRegion} {
		keys := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret", Source: source}, nil
		})
		s, sent := recordedStore(t, aws.Config{Credentials: keys}, "")
		if s.client.instanceRegion == nil {
			t.Fatal("with no region configured, the instance is never asked")
		}
		s.client.instanceRegion = func(context.Context) (string, error) { return "cn-north-1", nil }
		if _, err := s.Head(t.Context(), "demo", "f"); err != nil {
			t.Fatal(err)
		}
		if scope(sent.req) != want+"/s3" || !strings.Contains(sent.req.URL.Host, want) {
			t.Errorf("with credentials from %s, a request goes to %s and is signed for %s", source, sent.req.URL.Host, scope(sent.req))
		}
	}
}

func TestMissingCredentialsAreNamed(t *testing.T) {
	none := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{}, errors.New("no role")
	})
	s, _ := recordedStore(t, aws.Config{Credentials: none}, "https://store.test")
	_, err := s.List(t.Context(), "demo", Query{})
	if err == nil || !strings.Contains(err.Error(), "grantd has no credentials: no role") || !strings.Contains(err.Error(), "AWS_ACCESS_KEY_ID") {
		t.Errorf("got %v", err)
	}
}

// slowStore answers each request after a delay, unless the request is cancelled first.
type slowStore struct {
	recorder
	delay    time.Duration
	requests int
}

func (s *slowStore) RoundTrip(req *http.Request) (*http.Response, error) {
	s.requests++
	select {
	case <-time.After(s.delay):
		return s.recorder.RoundTrip(req)
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

func TestAStalledRequestIsRetriedWithALongerTimeout(t *testing.T) {
	for _, c := range []struct {
		delay    time.Duration
		requests int
		want     api.Code
	}{{defaultStall - 1, 1, ""}, {3 * defaultStall, 2, ""}, {time.Hour, 2, api.CodeUnavailable}} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := recordedStore(t, aws.Config{Credentials: sessionKeys}, "https://store.test")
			slow := &slowStore{delay: c.delay}
			s.transport = slow
			_, err := s.Head(t.Context(), "demo", "f")
			if api.CodeOf(err) != c.want || (err == nil) != (c.want == "") || slow.requests != c.requests {
				t.Errorf("a store that takes %v: %v after %d requests, want %q after %d", c.delay, err, slow.requests, c.want, c.requests)
			}
		})
	}
}

// BenchmarkSmallRequests measures the CPU that the client spends on a request, without the network.
func BenchmarkSmallRequests(b *testing.B) {
	s, _ := recordedStore(b, aws.Config{Region: "us-east-1", Credentials: sessionKeys}, "https://store.test")
	ctx, data := b.Context(), make([]byte, 4096)
	for name, call := range map[string]func() error{
		"get":       func() error { return errOf(s.ReadAll(ctx, "demo", "f")) },
		"small get": func() error { return s.Get(ctx, "demo", "f", "1", 0, data[:1]) },
		"put":       func() error { return errOf(s.Put(ctx, "demo", "f", data, Header{}, Condition{})) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var g errgroup.Group // a new goroutine has a small stack, as most callers do
				g.Go(call)
				if err := g.Wait(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
