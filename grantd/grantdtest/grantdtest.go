// Package grantdtest gives a test a real grantd on a real S3 server, in temporary directories. Packages that use it
// call isolate.Enter in TestMain, so that the servers run in namespaces of their own.
package grantdtest

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger/ledgertest"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// Agent is the audience of the grants that Mint returns.
const Agent = "tester"

// Daemon is a grantd that ends with its test. Its methods fail the test on an error.
type Daemon struct {
	// Node is the configuration of a node that uses this grantd, with a state directory of its own.
	Node conf.Node
	// Client calls grantd as its administrator.
	Client *api.Client
	// URL is grantd's TLS address, if it was given one.
	URL string
	// Workspace is a bucket that starts empty.
	Workspace grant.Workspace
	// S3 is a plain client of the store, which goes around Proxy.
	S3 *s3.Client
	// Proxy stands between grantd and the store.
	Proxy *s3proxy.Proxy

	t       testing.TB
	config  grantd.Config
	running *grantd.Daemon
}

// Start starts a grantd, after letting each option change its configuration.
func Start(t testing.TB, options ...func(*grantd.Config)) *Daemon {
	t.Helper()
	store := storagetest.Start(t)
	d := &Daemon{t: t, Workspace: grant.Workspace{Bucket: "test"}, Proxy: store.Proxy}
	d.S3 = s3.New(s3.Options{
		BaseEndpoint: &store.URL, UsePathStyle: true, Region: "us-east-1",
		Credentials:                credentials.NewStaticCredentialsProvider(storagetest.AccessKey, storagetest.SecretKey, ""),
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	})
	_, err := d.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &d.Workspace.Bucket})
	d.must(err)

	// The names of t.TempDir are too long for sockets.
	dir, err := os.MkdirTemp("", "grantd")
	d.must(err)
	t.Cleanup(func() { d.must(os.RemoveAll(dir)) })
	d.config = grantd.Config{
		Socket: filepath.Join(dir, "grantd.sock"), StateDir: dir, Store: store.Proxy.URL,
		AccessKey: storagetest.AccessKey, SecretKey: storagetest.SecretKey,
	}
	d.config.Ledger = ledgertest.Chosen(t)
	if d.config.Ledger != "" {
		d.config.SecretsKeyFile = filepath.Join(dir, "secrets.key")
	}
	for _, option := range options {
		option(&d.config)
	}
	t.Cleanup(d.Stop)
	d.Restart()

	d.Node, err = conf.LoadNode(os.DevNull)
	d.must(err)
	d.Node.Grantd, d.Node.StateDir = d.config.Socket, filepath.Join(dir, "node")
	d.Client, err = d.Node.Dial()
	d.must(err)
	return d
}

// Stop shuts grantd down, if it is running.
func (d *Daemon) Stop() {
	d.t.Helper()
	if running := d.running; running != nil {
		d.running = nil
		d.must(running.Close())
	}
}

// Restart stops grantd and starts it again, on the same state and addresses.
func (d *Daemon) Restart() {
	d.t.Helper()
	d.Stop()
	var err error
	d.running, err = grantd.Start(d.t.Context(), d.config, slog.New(slog.NewTextHandler(d.t.Output(), nil)))
	d.must(err)
	d.URL = d.running.URL
	d.config.TLS.Listen = strings.TrimPrefix(d.URL, "https://")
}

// Mint returns a token for Agent in the workspace.
func (d *Daemon) Mint(scope grant.Scope) string {
	d.t.Helper()
	minted, err := d.Client.Mint(d.t.Context(), api.MintRequest{Workspace: d.Workspace, Agent: Agent, Scope: scope})
	d.must(err)
	return minted.Token
}

// Run starts a run under a token, as a mount would.
func (d *Daemon) Run(token string) *api.RunClient {
	d.t.Helper()
	req := api.StartRequest{ID: api.NewID(), Token: token, RunInfo: api.RunInfo{Kind: api.KindMount}}
	_, err := d.Client.StartRun(d.t.Context(), req)
	d.must(err)
	return d.Client.As(req.ID)
}

// Put writes a file of the workspace as another tool would.
func (d *Daemon) Put(path, content string) {
	d.t.Helper()
	_, err := d.S3.PutObject(d.t.Context(), &s3.PutObjectInput{
		Bucket: &d.Workspace.Bucket, Key: aws.String(d.Workspace.Key(path)), Body: strings.NewReader(content),
	})
	d.must(err)
}

// Get reads a file of the workspace as another tool would, and reports whether it exists.
func (d *Daemon) Get(path string) (content string, ok bool) {
	d.t.Helper()
	out, err := d.S3.GetObject(d.t.Context(), &s3.GetObjectInput{Bucket: &d.Workspace.Bucket, Key: aws.String(d.Workspace.Key(path))})
	if _, absent := errors.AsType[*types.NoSuchKey](err); absent {
		return "", false
	}
	d.must(err)
	defer out.Body.Close()
	body, err := io.ReadAll(out.Body)
	d.must(err)
	return string(body), true
}

// Paths returns the workspace's keys, less its prefix and the reserved area, in order.
func (d *Daemon) Paths() (paths []string) {
	d.t.Helper()
	root := d.Workspace.Key("")
	pages := s3.NewListObjectsV2Paginator(d.S3, &s3.ListObjectsV2Input{Bucket: &d.Workspace.Bucket, Prefix: &root})
	for pages.HasMorePages() {
		page, err := pages.NextPage(d.t.Context())
		d.must(err)
		for _, o := range page.Contents {
			if path := strings.TrimPrefix(*o.Key, root); !strings.HasPrefix(path, grant.Reserved+"/") {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (d *Daemon) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}
