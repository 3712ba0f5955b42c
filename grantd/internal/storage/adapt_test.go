package storage_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// openWithProfile returns a client that gets credentials from a program, as the SDK's configuration says. Each time they
// last that long. fetches says how often the program has run.
func openWithProfile(t *testing.T, endpoint, region string, lasts time.Duration) (_ *storage.Store, fetches func() int) {
	dir := t.TempDir()
	script := fmt.Sprintf(`echo >>%s/fetches; echo '{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "%s", "Expiration": "%s"}'`,
		dir, storagetest.AccessKey, storagetest.SecretKey, time.Now().Add(lasts).Format(time.RFC3339))
	for name, text := range map[string]string{"script": script, "config": "[default]\ncredential_process = sh " + dir + "/script\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, value := range map[string]string{
		"AWS_CONFIG_FILE": dir + "/config", "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_REGION": region, "AWS_ACCESS_KEY_ID": "", "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
	store, err := storage.Open(t.Context(), storage.Options{Endpoint: endpoint})
	if err != nil {
		t.Fatal(err)
	}
	return store, func() int {
		lines, _ := os.ReadFile(dir + "/fetches") // it is absent until the first
		return len(lines)
	}
}

func expectReadable(t *testing.T, store *storage.Store, bucket string) {
	t.Helper()
	if _, err := store.Head(t.Context(), bucket, "f"); err != nil {
		t.Errorf("HEAD in %s: %v", bucket, err)
	}
	if _, err := store.ReadAll(t.Context(), bucket, "f"); err != nil {
		t.Errorf("GET in %s: %v", bucket, err)
	}
}

func TestCredentialsAreRenewedBeforeTheyExpire(t *testing.T) {
	srv := storagetest.Start(t)
	srv.Put(t, "demo", "f", "f")
	for lasts, want := range map[time.Duration]int{time.Hour: 1, 2 * time.Minute: 2} {
		store, fetches := openWithProfile(t, srv.URL, "us-east-1", lasts)
		expectReadable(t, store, "demo")
		if fetches() != want {
			t.Errorf("credentials that last %v were fetched %d times for two requests, want %d", lasts, fetches(), want)
		}
	}
}

func TestExpiredTokenIsRenewedOnce(t *testing.T) {
	srv := storagetest.Start(t)
	srv.Put(t, "demo", "f", "f")
	store, fetches := openWithProfile(t, srv.Proxy.URL, "us-east-1", time.Hour)
	expired := s3proxy.Status(http.StatusBadRequest, "ExpiredToken")
	srv.Proxy.Inject(expired, func(s3proxy.Request) bool { return fetches() < 2 })
	expectReadable(t, store, "demo")

	srv.Proxy.Inject(expired)
	_, err := store.Put(t.Context(), "demo", "f", nil, storage.Header{}, storage.Condition{})
	if api.CodeOf(err) != api.CodeInternal || storage.Refused(err) || !strings.Contains(err.Error(), "credentials") || fetches() != 3 {
		t.Errorf("after %d fetches, got %v", fetches(), err)
	}
}

func TestStoreSaysWhichRegionToSignFor(t *testing.T) {
	for _, kind := range s3server.All {
		t.Run(string(kind), func(t *testing.T) {
			srv, bucket := storagetest.Use(t, kind)
			srv.Put(t, bucket, "f", "f")
			store, _ := openWithProfile(t, srv.URL, "eu-west-1", time.Hour)
			expectReadable(t, store, bucket)
			for range 2 { // the second small read is signed without the SDK's operation
				if err := store.Get(t.Context(), bucket, "f", "", 0, make([]byte, 1)); err != nil {
					t.Error(err)
				}
			}
		})
	}
}

func TestOneClientServesBucketsInSeveralRegions(t *testing.T) {
	srv, base := storagetest.Use(t, s3server.MinIO) // which takes any region's signature
	store, _ := openWithProfile(t, srv.Proxy.URL, "us-east-1", time.Hour)
	redirects := map[string]*s3proxy.Rule{}
	for _, region := range []string{"eu-west-1", "ap-south-1"} {
		bucket := base + "-" + region
		srv.Put(t, bucket, "f", "f")
		redirects[bucket] = srv.Proxy.Inject(func(e s3proxy.Exchange) {
			e.Writer.Header().Set("X-Amz-Bucket-Region", region)
			s3proxy.Status(http.StatusMovedPermanently, "PermanentRedirect")(e)
		}, func(r s3proxy.Request) bool {
			return r.Bucket == bucket && !strings.Contains(r.Header.Get("Authorization"), "/"+region+"/")
		})
	}
	for range 2 {
		for bucket, rule := range redirects {
			expectReadable(t, store, bucket)
			if rule.Hits() != 1 {
				t.Errorf("%s was looked for in the wrong region %d times", bucket, rule.Hits())
			}
		}
	}
}
