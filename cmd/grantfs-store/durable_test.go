package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

func TestDeletionIsSyncedBeforeItIsAcknowledged(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir) // the backend does so too, and does not change back
	buckets, err := openBuckets(dir, true)
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"a/b/c", "a/d", "e", "f"} {
		name := filepath.Join("demo", key)
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	durable := buckets.(durableNames)
	var synced []string
	durable.sync = func(name string) error {
		err := syncFile(name)
		if err == nil {
			synced = append(synced, name)
		}
		return err
	}
	for _, key := range []string{"a/b/c", "a/d"} {
		batch := &s3.DeleteObjectsInput{Bucket: new("demo"), Delete: &types.Delete{Objects: []types.ObjectIdentifier{{Key: &key}}}}
		if out, err := (conditionalBatches{durable}).DeleteObjects(t.Context(), batch); err != nil || len(out.Deleted) != 1 {
			t.Fatalf("deleting %s: %+v, %v", key, out, err)
		}
	}
	if got := strings.Join(synced, " "); got != "demo/a demo" {
		t.Errorf("synced %q, want the directory that lost an entry each time", got)
	}

	broken := errors.New("the disk has failed")
	durable.sync = func(string) error { return broken }
	if _, err := durable.DeleteObject(t.Context(), &s3.DeleteObjectInput{Bucket: new("demo"), Key: new("e")}); !errors.Is(err, broken) {
		t.Errorf("a deletion that could not be synced ended with %v", err)
	}
}
