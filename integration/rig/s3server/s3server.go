// Package s3server says how to run each S3 server that the tests use. Its users have called isolate.Enter, so a server
// reaches nothing but their loopback.
package s3server

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Kind names a server.
type Kind string

// The servers. Versitygw is the one in grantfs-store.
const (
	Versitygw Kind = "versitygw"
	MinIO     Kind = "minio"
	Garage    Kind = "garage"
)

// All has every server.
var All = []Kind{Versitygw, MinIO, Garage}

// Variable chooses the server for the tests that can use any.
const Variable = "GRANTFS_TEST_STORE"

// Chosen returns the server that Variable names, which by default is Versitygw.
func Chosen() Kind { return cmp.Or(Kind(os.Getenv(Variable)), Versitygw) }

// Conditional reports whether the server enforces the conditions of a write. If not, grantd needs sole_writer.
func (k Kind) Conditional() bool { return k != Garage }

// Every server's credentials, in the only form that Garage takes, and the name of MinIO's one KMS key.
const (
	AccessKey = "GK00000000000000000000cafe"
	SecretKey = "000000000000000000000000000000000000000000000000000000000000cafe"
	KMSKey    = "grantfs-key"
)

// toolsDir is where `make tools` puts the servers that the system lacks.
const toolsDir = "/var/cache/grantfs-test"

// Program returns the server's program. Garage is the one that `make tools` cannot install everywhere.
func (k Kind) Program() (string, error) {
	for _, name := range []string{filepath.Join(toolsDir, string(k), string(k)), string(k)} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: put it on the PATH, or see docs/internals/testing.md", k)
}

// SkipIfAbsent skips a test of Garage on a machine that lacks it.
func (k Kind) SkipIfAbsent(t testing.TB) {
	t.Helper()
	if _, err := k.Program(); k == Garage && err != nil {
		t.Skipf("skipped, because %v", err) //nolint:forbidigo // neither Debian nor a Go module has it
	}
}

// Server says how to start an S3 server, any number of times.
type Server struct {
	Args, Env []string

	kind    Kind
	address string
}

// Define writes the configuration of a server that keeps its data in dir and listens at address.
func Define(kind Kind, dir, address string) (*Server, error) {
	s := &Server{kind: kind, address: address}
	program, err := kind.Program()
	if err != nil && (kind == MinIO || kind == Garage) {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	switch kind {
	case Versitygw:
		s.Args = []string{"grantfs-store", dir, address}
		s.Env = []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey}
	case MinIO:
		s.Args = []string{program, "server", "--quiet", "--address", address, "--certs-dir", dir + "/certs", dir + "/data"}
		s.Env = []string{
			"MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey,
			"MINIO_KMS_SECRET_KEY=" + KMSKey + ":" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
			"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off",
			"MINIO_CI_CD=on",             // or it refuses a directory on the root disk
			"MINIO_API_ODIRECT=off",      // nothing here has to outlast a power cut
			"MINIO_API_REQUESTS_MAX=512", // its default goes by free memory
		}
	case Garage:
		rpc, err := FreeAddress()
		if err != nil {
			return nil, err
		}
		file := dir + "/garage.toml"
		s.Args, s.Env = []string{program, "server"}, []string{"GARAGE_CONFIG_FILE=" + file, "RUST_LOG=error"}
		return s, os.WriteFile(file, fmt.Appendf(nil, garageConfig, dir, rpc, SecretKey, address), 0o600)
	default:
		return nil, fmt.Errorf("%s is %q, and not versitygw, minio or garage", Variable, kind)
	}
	return s, nil
}

const garageConfig = `metadata_dir = "%[1]s/meta"
data_dir = "%[1]s/data"
db_engine = "lmdb"
replication_factor = 1
compression_level = "none"
rpc_bind_addr = "%[2]s"
rpc_public_addr = "%[2]s"
rpc_secret = "%[3]s"

[s3_api]
s3_region = "us-east-1"
api_bind_addr = "%[4]s"
`

// FreeAddress returns a loopback address at which nothing listens.
func FreeAddress() (string, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

// SetUp waits for a server that has been started for the first time, and lets AccessKey create buckets there.
func (s *Server) SetUp(patience time.Duration) error {
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) { return struct{}{}, s.answers() },
		backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)), backoff.WithMaxElapsedTime(patience))
	if err != nil || s.kind != Garage {
		return err
	}
	node, err := s.garage("node", "id", "--quiet")
	node, _, _ = strings.Cut(node, "@")
	for _, args := range [][]string{
		{"layout", "assign", "--zone", "test", "--capacity", "100G", node},
		{"layout", "apply", "--version", "1"},
		{"key", "import", "--yes", AccessKey, SecretKey},
		{"key", "allow", "--create-bucket", AccessKey},
	} {
		if err == nil {
			_, err = s.garage(args...)
		}
	}
	return err
}

func (s *Server) answers() error {
	reply, err := http.Get("http://" + s.address)
	if err != nil {
		return fmt.Errorf("%s does not answer: %w", s.kind, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusServiceUnavailable {
		return fmt.Errorf("%s is still starting", s.kind)
	}
	return nil
}

func (s *Server) garage(args ...string) (string, error) {
	cmd := exec.Command(s.Args[0], args...)
	cmd.Env = s.Env
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("garage %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return string(out), nil
}
