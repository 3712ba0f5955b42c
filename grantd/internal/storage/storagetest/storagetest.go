// Package storagetest gives a test a real S3 server: the built-in store, behind a proxy that counts and fails requests.
// Packages that use it call isolate.Enter in TestMain, so that the server runs in namespaces of its own.
package storagetest

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// The server's static credentials.
const (
	AccessKey = "test"
	SecretKey = "test-secret"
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
	endpoint := serve(t)
	s := &Server{URL: endpoint, Proxy: s3proxy.New(endpoint), Direct: Open(t, endpoint, time.Minute)}
	t.Cleanup(s.Proxy.Close)
	s.Store = Open(t, s.Proxy.URL, time.Minute) // patient, so that a loaded machine adds no requests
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

func serve(t testing.TB) (endpoint string) {
	t.Helper()
	program, err := binary()
	must(t, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	cmd := exec.Command(program, t.TempDir(), free.Addr().String())
	cmd.Env = []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey}
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()         // reports the kill
	})
	if _, err := bufio.NewReader(out).ReadString('\n'); err != nil {
		t.Fatalf("grantfs-store did not start: %v", err)
	}
	return "http://" + free.Addr().String()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
