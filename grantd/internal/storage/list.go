package storage

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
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

	token string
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
	for err == nil && page.mayEndGarbled() {
		shorter := q
		shorter.Limit = len(page.Objects) + len(page.Prefixes) - 1
		if shorter.Limit < 1 {
			return Page{}, &api.Error{
				Code:    api.CodeInternal,
				Message: "cannot list objects in bucket " + bucket + ": the store garbles keys that have control characters",
				Hint:    "rename those objects, or use a store that honours encoding-type=url",
			}
		}
		page, err = s.list(ctx, bucket, shorter)
	}
	if page.Next != nil {
		page.Next.Limit = q.Limit
	}
	if err != nil || page.encoded {
		return page, err
	}
	return page, s.markGarbled(ctx, bucket, page.Objects)
}

// markGarbled looks up each key that has a U+FFFD, because a real key can have one too.
func (s *Store) markGarbled(ctx context.Context, bucket string, objects []Object) error {
	for i, o := range objects {
		if !strings.ContainsRune(o.Key, utf8.RuneError) {
			continue
		}
		err := s.checkVersion(ctx, bucket, o.Key, o.ETag)
		if err != nil && !Gone(err) {
			return err
		}
		objects[i].Garbled = err != nil
	}
	return nil
}

// mayEndGarbled reports whether the position from which the next page would start may be garbled.
func (p *Page) mayEndGarbled() bool {
	if p.encoded || p.Next == nil {
		return false
	}
	return strings.ContainsRune(p.Next.token, utf8.RuneError) ||
		len(p.Objects) > 0 && strings.ContainsRune(p.Objects[len(p.Objects)-1].Key, utf8.RuneError)
}

func (s *Store) list(ctx context.Context, bucket string, q Query) (Page, error) {
	in := &s3.ListObjectsV2Input{Bucket: &bucket, Prefix: &q.Prefix, EncodingType: types.EncodingTypeUrl, ContinuationToken: optional(q.token)}
	if q.token == "" {
		in.StartAfter = optional(q.After)
	}
	if q.Delimited {
		in.Delimiter = new("/")
	}
	if q.Limit > 0 {
		in.MaxKeys = new(int32(min(q.Limit, PageSize)))
	}
	r := &request{verb: "list objects", bucket: bucket}
	return send(ctx, s, r, func(ctx context.Context, try option) (Page, error) {
		out, err := s.client.ListObjectsV2(ctx, in, try)
		if err != nil {
			return Page{}, err
		}
		page, err := pageOf(out, q)
		if now, err := http.ParseTime(r.latest.header.Get("Date")); err == nil {
			page.Began = now.Add(-r.latest.latency)
		}
		return page, err
	})
}

func pageOf(out *s3.ListObjectsV2Output, q Query) (Page, error) {
	page := Page{
		Objects: make([]Object, len(out.Contents)), Prefixes: make([]string, len(out.CommonPrefixes)),
		encoded: out.EncodingType == types.EncodingTypeUrl,
	}
	q.token = aws.ToString(out.NextContinuationToken)
	switch {
	case out.IsTruncated == nil: // the SDK takes an empty reply, or another document, for an empty listing
		return Page{}, errCutShort
	case *out.IsTruncated && q.token == "":
		return Page{}, errNoToken
	case *out.IsTruncated:
		page.Next = &q
	}
	for i, o := range out.Contents {
		key, err := page.decode(o.Key)
		if err != nil {
			return Page{}, err
		}
		page.Objects[i] = Object{
			Key: key, ETag: unquote(o.ETag), Size: aws.ToInt64(o.Size),
			Modified: aws.ToTime(o.LastModified).Truncate(time.Second), class: ownClass(string(o.StorageClass)),
		}
	}
	for i, p := range out.CommonPrefixes {
		prefix, err := page.decode(p.Prefix)
		if err != nil {
			return Page{}, err
		}
		page.Prefixes[i] = prefix
	}
	return page, nil
}

// decode undoes the URL encoding of a listed key, which the SDK leaves in place.
func (p *Page) decode(key *string) (string, error) {
	if !p.encoded {
		return aws.ToString(key), nil
	}
	return url.QueryUnescape(aws.ToString(key))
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
