package storage

import (
	"context"
	"errors"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// PageSize is the most keys that one page holds.
const PageSize = 1000

// Query selects keys.
type Query struct {
	Prefix string
	// After leaves out keys up to and including this one.
	After string
	// Delimited rolls up the keys that have a slash after Prefix.
	Delimited bool
	// Limit is the size of a page. The default is PageSize.
	Limit int

	token *string
}

// Page is part of a listing, in key order. It may be short, or empty, and still have a next.
type Page struct {
	Objects []Object
	// Prefixes are the rolled-up keys, each with its slash.
	Prefixes []string
	// Began is a moment on the store's clock that is no later than the start of the request.
	Began time.Time
	// Next asks for the following page. It is nil on the last.
	Next *Query
}

// List returns one page.
func (s *Store) List(ctx context.Context, bucket string, q Query) (Page, error) {
	in := s3.ListObjectsV2Input{
		Bucket: &bucket, Prefix: &q.Prefix, ContinuationToken: q.token, EncodingType: types.EncodingTypeUrl,
	}
	if q.After != "" && q.token == nil {
		in.StartAfter = &q.After
	}
	if q.Delimited {
		in.Delimiter = aws.String("/")
	}
	if q.Limit > 0 {
		in.MaxKeys = aws.Int32(int32(min(q.Limit, PageSize)))
	}
	return attempt(ctx, s, "list objects", bucket, func(ctx context.Context) (Page, error) {
		start := time.Now()
		out, err := s.s3.ListObjectsV2(ctx, &in)
		if err != nil {
			return Page{}, err
		}
		if out.IsTruncated == nil { // the SDK takes an empty body for an empty listing
			return Page{}, errCutShort
		}
		page, err := decodePage(out)
		if now, ok := awsmiddleware.GetServerTime(out.ResultMetadata); ok {
			page.Began = now.Add(-time.Since(start))
		}
		if *out.IsTruncated {
			next := q
			next.token, page.Next = out.NextContinuationToken, &next
		}
		return page, err
	})
}

func decodePage(out *s3.ListObjectsV2Output) (Page, error) {
	if *out.IsTruncated && aws.ToString(out.NextContinuationToken) == "" {
		return Page{}, errNoToken
	}
	decode := func(key *string) (string, error) {
		if out.EncodingType != types.EncodingTypeUrl { // a store that does not encode says so by leaving this out
			return aws.ToString(key), nil
		}
		return url.QueryUnescape(aws.ToString(key))
	}
	page := Page{Objects: make([]Object, len(out.Contents)), Prefixes: make([]string, len(out.CommonPrefixes))}
	for i, o := range out.Contents {
		key, err := decode(o.Key)
		if err != nil {
			return Page{}, err
		}
		page.Objects[i] = Object{
			Key: key, ETag: unquote(o.ETag), Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified).Truncate(time.Second),
		}
	}
	for i, p := range out.CommonPrefixes {
		var err error
		if page.Prefixes[i], err = decode(p.Prefix); err != nil {
			return Page{}, err
		}
	}
	return page, nil
}

var errNoToken = errors.New("the store gave no way to continue a listing; grantd needs ListObjectsV2")

// Pages calls each for every page of a listing, until each fails.
func (s *Store) Pages(ctx context.Context, bucket string, q Query, each func(Page) error) error {
	for next := &q; next != nil; {
		page, err := s.List(ctx, bucket, *next)
		if err != nil {
			return err
		}
		if err := each(page); err != nil {
			return err
		}
		next = page.Next
	}
	return nil
}
