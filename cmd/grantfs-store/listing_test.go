package main

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/versity/versitygw/s3response"
)

func TestQuickListingsAgreeWithTheLibrary(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir) // the backend does so too, and does not change back
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	buckets, err := openBuckets(dir, false)
	must(err)
	must(os.Mkdir("demo", 0o700))
	must(os.WriteFile("demo/without-etag", nil, 0o600))
	for key, text := range map[string]string{"a/b": "text", "a/empty": "", "marker/": ""} {
		_, err := buckets.PutObject(t.Context(), s3response.PutObjectInput{
			Bucket: new("demo"), Key: &key, Body: strings.NewReader(text), ContentLength: new(int64(len(text))),
		})
		must(err)
	}
	in := &s3.ListObjectsV2Input{Bucket: new("demo"), StartAfter: new(""), MaxKeys: new(int32(10))}
	got, err := buckets.ListObjectsV2(t.Context(), in)
	must(err)
	want, err := buckets.(quickListings).Posix.ListObjectsV2(t.Context(), in)
	must(err)
	for _, listed := range [][]s3response.Object{got.Contents, want.Contents} {
		for i := range listed {
			listed[i].ChecksumAlgorithm, listed[i].ChecksumType = nil, ""
		}
	}
	if len(got.Contents) != 4 || !reflect.DeepEqual(got, want) {
		t.Errorf("listed %+v, want %+v", got, want)
	}
}
