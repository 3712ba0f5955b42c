package storage

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/grantfs/grantfs/grantd/api"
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

	encoded bool
}

// List returns one page.
//
// A store that does not URL-encode its listings sends U+FFFD for the characters that XML cannot carry. List marks such
// keys as Garbled, and ends no page on one, because the next page would then start in the wrong place.
func (s *Store) List(ctx context.Context, bucket string, q Query) (Page, error) {
	page, err := s.list(ctx, bucket, q)
	for err == nil && page.endsInDoubt() {
		shorter := q
		if shorter.Limit = len(page.Objects) + len(page.Prefixes) - 1; shorter.Limit < 1 {
			return Page{}, &api.Error{
				Code:    api.CodeInternal,
				Message: "cannot list objects in bucket " + bucket + ": the store garbles keys that have control characters",
				Hint:    "rename those objects, or use a store that honours encoding-type=url",
			}
		}
		if page, err = s.list(ctx, bucket, shorter); page.Next != nil {
			page.Next.Limit = q.Limit
		}
	}
	for i := 0; err == nil && !page.encoded && i < len(page.Objects); i++ {
		if o := &page.Objects[i]; strings.ContainsRune(o.Key, utf8.RuneError) {
			if err = s.Get(ctx, bucket, o.Key, o.ETag, 0, nil); Gone(err) {
				o.Garbled, err = true, nil
			}
		}
	}
	return page, err
}

// endsInDoubt reports whether the place at which the page breaks off may be garbled.
func (p *Page) endsInDoubt() bool {
	if p.encoded || p.Next == nil {
		return false
	}
	return strings.ContainsRune(*p.Next.token, utf8.RuneError) ||
		len(p.Objects) > 0 && strings.ContainsRune(p.Objects[len(p.Objects)-1].Key, utf8.RuneError)
}

func (s *Store) list(ctx context.Context, bucket string, q Query) (Page, error) {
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
	page := Page{
		Objects: make([]Object, len(out.Contents)), Prefixes: make([]string, len(out.CommonPrefixes)),
		encoded: out.EncodingType == types.EncodingTypeUrl,
	}
	decode := func(key *string) (string, error) {
		if !page.encoded {
			return aws.ToString(key), nil
		}
		return url.QueryUnescape(aws.ToString(key))
	}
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
