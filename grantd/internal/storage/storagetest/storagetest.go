// Package storagetest gives a test a real S3 server, by default the built-in store, behind a proxy that counts and fails requests.
// Packages that use it call isolate.Enter in TestMain, so that the server runs in namespaces of its own.
package storagetest

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// The server's static credentials.
const (
	AccessKey = s3server.AccessKey
	SecretKey = s3server.SecretKey
)

// Server is a running S3 server. Its buckets are created on first use.
type Server struct {
	// URL is the endpoint of the server itself.
	URL string
	// Proxy stands between Store and the server.
	Proxy *s3proxy.Proxy
	// Store is the client for the code under test.
	Store *storage.Store
	// Direct goes around the proxy, for setting up and for checking.
	Direct *storage.Store
}

// binary builds grantfs-store. It is kept in the user's cache, where go build leaves it alone if it is up to date.
var binary = sync.OnceValues(func() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "grantfs-test", "grantfs-store")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/grantfs/grantfs/cmd/grantfs-store")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot build grantfs-store: %w\n%s", err, out)
	}
	return path, nil
})

// Start starts a server that ends with the test.
func Start(t testing.TB) *Server {
	t.Helper()
	endpoint, stop, err := serve(s3server.Versitygw, t.TempDir(), t.Output())
	must(t, err)
	t.Cleanup(stop)
	return connect(t, endpoint)
}

// shared has the endpoints of the servers that are too slow to start for each test. They end with the process.
var shared = map[s3server.Kind]func() (string, error){s3server.MinIO: share(s3server.MinIO), s3server.Garage: share(s3server.Garage)}

func share(kind s3server.Kind) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		dir, err := os.MkdirTemp("", string(kind))
		if err != nil {
			return "", err
		}
		endpoint, _, err := serve(kind, dir, nil)
		return endpoint, err
	})
}

// Use returns a server of that kind, and the name of a bucket that no other test uses.
func Use(t testing.TB, kind s3server.Kind) (s *Server, bucket string) {
	t.Helper()
	bucket = "test-" + strings.ToLower(rand.Text())
	if kind == s3server.Versitygw {
		return Start(t), bucket
	}
	kind.SkipIfAbsent(t)
	if shared[kind] == nil {
		t.Fatalf("there is no S3 server %q", kind)
	}
	endpoint, err := shared[kind]()
	must(t, err)
	return connect(t, endpoint), bucket
}

func connect(t testing.TB, endpoint string) *Server {
	t.Helper()
	s := &Server{URL: endpoint, Proxy: s3proxy.New(endpoint), Direct: Open(t, endpoint, time.Minute)}
	t.Cleanup(s.Proxy.Close)
	s.Store = Open(t, s.Proxy.URL, time.Minute) // a long timeout, so that a loaded machine causes no retries
	return s
}

// Open returns a client with that stall timeout.
func Open(t testing.TB, endpoint string, stall time.Duration) *storage.Store {
	t.Helper()
	store, err := storage.Open(t.Context(), storage.Options{
		Endpoint: endpoint, AccessKey: AccessKey, SecretKey: SecretKey, Builtin: true, Stall: stall,
	})
	must(t, err)
	return store
}

// SDK returns a client that shares no code with grantd's, and goes around the proxy.
func (s *Server) SDK() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &s.URL, Region: "us-east-1", UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
	})
}

// Put writes an object as another tool would, and returns it.
func (s *Server) Put(t testing.TB, bucket, key, content string) storage.Object {
	t.Helper()
	_, err := s.Direct.Put(t.Context(), bucket, key, []byte(content), storage.Header{}, storage.Condition{})
	must(t, err)
	o, err := s.Direct.Head(t.Context(), bucket, key)
	must(t, err)
	return o
}

// Keys returns the keys that start with prefix.
func (s *Server) Keys(t testing.TB, bucket, prefix string) []string {
	t.Helper()
	var keys []string
	must(t, s.Direct.Pages(t.Context(), bucket, storage.Query{Prefix: prefix}, func(page storage.Page) error {
		for _, o := range page.Objects {
			keys = append(keys, o.Key)
		}
		return nil
	}))
	return keys
}

// serve starts a server in dir, and returns its endpoint and how to end it.
func serve(kind s3server.Kind, dir string, log io.Writer) (endpoint string, stop func(), err error) {
	address, err := s3server.FreeAddress()
	if err != nil {
		return "", nil, err
	}
	server, err := s3server.Define(kind, dir, address)
	if err == nil && kind == s3server.Versitygw {
		server.Args[0], err = binary()
	}
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(server.Args[0], server.Args[1:]...)
	cmd.Env, cmd.Stderr = slices.Concat(server.Env, []string{"HOME=" + dir}), log
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()         // reports the kill
	}
	if err := server.SetUp(time.Minute); err != nil {
		stop()
		return "", nil, err
	}
	return "http://" + address, stop, nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
