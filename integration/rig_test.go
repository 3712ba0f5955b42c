package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// Every other test relies on the rig's check for leftovers, so that check must be able to fail.
func TestRigFindsLeftovers(t *testing.T) {
	r := rig.New(t, rig.Options{})
	upload, err := r.S3.CreateMultipartUpload(context.Background(), &s3.CreateMultipartUploadInput{Bucket: new(rig.Bucket), Key: new("unfinished")})
	r.Check(err)
	r.Ctr("run", "--detach", r.Busybox(), "sleeper", "sleep", "600").OK()

	found := strings.Join(r.Leftovers(), "\n")
	for _, want := range []string{"multipart upload demo/unfinished", ": sleep 600", "/sleeper/rootfs (overlay)", "cgroup /sys/fs/cgroup/"} {
		if !strings.Contains(found, want) {
			t.Errorf("%q is not among the leftovers:\n%s", want, found)
		}
	}
	_, err = r.S3.AbortMultipartUpload(context.Background(), &s3.AbortMultipartUploadInput{Bucket: upload.Bucket, Key: upload.Key, UploadId: upload.UploadId})
	r.Check(err)
}

func TestRigStripsConditions(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const key = "a key+with%signs"
	r.Put(key, "old")
	put := func() error {
		in := &s3.PutObjectInput{Bucket: new(rig.Bucket), Key: new(key), IfNoneMatch: new("*"), Body: strings.NewReader("new")}
		_, err := r.S3.PutObject(context.Background(), in, func(o *s3.Options) { o.BaseEndpoint = &r.Proxy.URL })
		return err
	}
	if put() == nil {
		t.Fatal("the store ignores If-None-Match by itself")
	}
	r.Proxy.Inject(s3proxy.StripConditions(rig.AccessKey, rig.SecretKey))
	r.Check(put())
	r.Holds(key, "new")
}
