// Command grantfs-store is the built-in S3 server, which grantd starts as a child.
//
//	AWS_ACCESS_KEY_ID=… AWS_SECRET_ACCESS_KEY=… grantfs-store [-sync] DIR HOST:PORT
//
// It keeps each bucket as a directory below DIR, and prints the line "ready" once it is listening.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/versity/versitygw/backend"
	"github.com/versity/versitygw/backend/meta"
	"github.com/versity/versitygw/backend/posix"
	"github.com/versity/versitygw/embedgw"
	"github.com/versity/versitygw/s3api"

	"github.com/grantfs/grantfs/grantd/version"
)

func main() {
	durable := flag.Bool("sync", false, "acknowledge a write only once it is on disk")
	showVersion := flag.Bool("version", false, "print the version and exit")
	flag.Parse()
	if *showVersion {
		fmt.Println("grantfs-store version", version.String())
		return
	}
	if err := serve(flag.Args(), *durable); err != nil {
		fmt.Fprintln(os.Stderr, "grantfs-store:", err)
		os.Exit(1)
	}
}

func serve(args []string, durable bool) error {
	if len(args) != 2 {
		return errors.New("usage: AWS_ACCESS_KEY_ID=… AWS_SECRET_ACCESS_KEY=… grantfs-store [-sync] DIR HOST:PORT")
	}
	buckets, err := openBuckets(args[0], durable)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	defer runtime.KeepAlive(make([]byte, 24<<20)) // as in grantd: fewer collections of a small heap
	return embedgw.RunVersityGW(ctx, encodedListings{conditionalBatches{buckets}}, &embedgw.Config{
		RootUserAccess:    os.Getenv("AWS_ACCESS_KEY_ID"),
		RootUserSecret:    os.Getenv("AWS_SECRET_ACCESS_KEY"),
		Ports:             args[1:],
		MaxConnections:    16384,
		MaxRequests:       16384,
		MultipartMaxParts: 10000,
		KeepAlive:         true,
		Quiet:             true,
		S3Options:         []s3api.Option{s3api.WithOnListen(func() { fmt.Println("ready") })},
	})
}

func openBuckets(dir string, durable bool) (backend.Backend, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := (meta.XattrMeta{}).Test(dir); err != nil {
		return nil, fmt.Errorf("cannot keep objects in %s, whose file system needs extended attributes: %w", dir, err)
	}
	opts := posix.PosixOpts{
		CopyObjectThreshold: 5 << 30,
		// No other process serves this directory, so locks in memory make conditional writes atomic.
		ForceNoObjLockFile: true,
		// The default of 1 MiB for each request in flight adds up under parallel small writes.
		IOBufferSize: 128 << 10,
	}
	if !durable {
		buckets, err := posix.New(dir, meta.XattrMeta{}, opts)
		return quickListings{buckets}, err
	}
	buckets, err := posix.New(dir, durableBytes{meta.XattrMeta{}}, opts)
	return durableNames{quickListings{buckets}, syncFile}, err
}
