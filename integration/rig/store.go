package rig

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// BucketDir is where versitygw keeps the bucket, with a file for each object.
const BucketDir = storeDir + "/" + Bucket

// The address and keys of Store.
const (
	StoreURL  = "http://" + storeAddress
	AccessKey = s3server.AccessKey
	SecretKey = s3server.SecretKey
)

const (
	storeAddress = "127.0.0.1:9900"
	storeDir     = "/var/lib/store"
	region       = "us-east-1"
)

func (r *Rig) startServers(o Options) {
	r.t.Helper()
	r.Grantd = &Daemon{r: r, Args: []string{"grantd", "serve"}, network: "unix", address: GrantdSocket}
	kind := cmp.Or(o.Store, s3server.Chosen())
	if !o.Builtin && !kind.Conditional() {
		o.Grantd += "\nsole_writer: true\n"
	}
	if o.Grantd != "" {
		const file = "/etc/grantfs/grantd.yaml"
		r.WriteFile(file, o.Grantd)
		r.Grantd.Args = append(r.Grantd.Args, "--config", file)
	}
	if o.Builtin {
		r.Grantd.Start()
		r.connectToBuiltin()
		return
	}
	r.connect(StoreURL, AccessKey, SecretKey)
	server, err := s3server.Define(kind, storeDir, storeAddress)
	r.Check(err)
	r.Store = &Daemon{r: r, Args: server.Args, Env: server.Env, network: "tcp", address: storeAddress}
	// The rigs of one test share a network namespace, and a killed store can keep its socket for a moment.
	r.Eventually("the store's address to be free", func() bool {
		l, err := net.Listen("tcp", storeAddress)
		return err == nil && l.Close() == nil
	})
	r.Store.Start()
	r.Check(server.SetUp(patience))
	_, err = r.S3.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: new(Bucket)})
	r.Check(err)
	r.Proxy = s3proxy.New(StoreURL)
	r.Grantd.Args = append(r.Grantd.Args, "--store", r.Proxy.URL)
	r.Grantd.Env = append(r.StoreEnv(), "AWS_ENDPOINT_URL="+r.Proxy.URL)
	r.Grantd.Start()
}

func (r *Rig) connectToBuiltin() {
	r.t.Helper()
	out := r.Sh("/", `settings=$(grantd store-env); eval "$settings"; echo $AWS_ENDPOINT_URL $AWS_ACCESS_KEY_ID $AWS_SECRET_ACCESS_KEY`)
	values := strings.Fields(out.OK())
	r.connect(values[0], values[1], values[2])
}

func (r *Rig) connect(endpoint, accessKey, secretKey string) {
	r.storeEnv = []string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_REGION=" + region, "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
	r.S3 = s3.New(s3.Options{
		BaseEndpoint: &endpoint,
		Region:       region,
		UsePathStyle: true,
		Credentials:  credentials.NewStaticCredentialsProvider(accessKey, secretKey, ""),
	})
}

// StoreEnv returns the settings that lead an S3 client straight to the store.
func (r *Rig) StoreEnv() []string { return slices.Clone(r.storeEnv) }

// Put writes an object to Bucket, as another tool would.
func (r *Rig) Put(key, body string) {
	r.t.Helper()
	_, err := r.S3.PutObject(context.Background(), &s3.PutObjectInput{Bucket: new(Bucket), Key: &key, Body: strings.NewReader(body)})
	r.Check(err)
}

// Delete removes an object from Bucket.
func (r *Rig) Delete(key string) {
	r.t.Helper()
	_, err := r.S3.DeleteObject(context.Background(), &s3.DeleteObjectInput{Bucket: new(Bucket), Key: &key})
	r.Check(err)
}

// Lookup returns the body of an object in Bucket, and whether it exists.
func (r *Rig) Lookup(key string) (string, bool) {
	r.t.Helper()
	out, err := r.S3.GetObject(context.Background(), &s3.GetObjectInput{Bucket: new(Bucket), Key: &key})
	if _, absent := errors.AsType[*types.NoSuchKey](err); absent {
		return "", false
	}
	r.Check(err)
	defer out.Body.Close()
	body, err := io.ReadAll(out.Body)
	r.Check(err)
	return string(body), true
}

// Get returns the body of an object that must exist in Bucket.
func (r *Rig) Get(key string) string {
	r.t.Helper()
	body, ok := r.Lookup(key)
	if !ok {
		r.t.Fatalf("the bucket has no %s; its keys end with:\n%s", key, tail(strings.Join(r.Keys(""), "\n"), 30))
	}
	return body
}

// Holds ends the test unless the object exists in Bucket with that body.
func (r *Rig) Holds(key, want string) {
	r.t.Helper()
	if got := r.Get(key); got != want {
		r.t.Fatalf("the object %s holds %.200q (%d bytes), want %.200q (%d bytes)", key, got, len(got), want, len(want))
	}
}

// Keys returns in order the keys of Bucket that start with prefix, without the reserved area unless prefix names it.
func (r *Rig) Keys(prefix string) []string {
	r.t.Helper()
	var keys []string
	pages := s3.NewListObjectsV2Paginator(r.S3, &s3.ListObjectsV2Input{Bucket: new(Bucket), Prefix: &prefix})
	for pages.HasMorePages() {
		page, err := pages.NextPage(context.Background())
		r.Check(err)
		for _, object := range page.Contents {
			if key := aws.ToString(object.Key); !strings.Contains(key[len(prefix):], ".grantfs/") {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys
}

// uploads names the unfinished multipart uploads of every bucket.
func (r *Rig) uploads() []string {
	ctx := context.Background()
	buckets, err := r.S3.ListBuckets(ctx, &s3.ListBucketsInput{})
	r.Check(err)
	var found []string
	for _, bucket := range buckets.Buckets {
		list, err := r.S3.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: bucket.Name})
		r.Check(err)
		for _, upload := range list.Uploads {
			found = append(found, aws.ToString(bucket.Name)+"/"+aws.ToString(upload.Key))
		}
	}
	return found
}
