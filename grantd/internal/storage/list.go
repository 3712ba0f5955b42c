package storage

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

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
	return strings.ContainsRune(p.Next.token, utf8.RuneError) ||
		len(p.Objects) > 0 && strings.ContainsRune(p.Objects[len(p.Objects)-1].Key, utf8.RuneError)
}

func (s *Store) list(ctx context.Context, bucket string, q Query) (Page, error) {
	query := url.Values{"list-type": {"2"}, "encoding-type": {"url"}, "prefix": {q.Prefix}}
	if q.token != "" {
		query.Set("continuation-token", q.token)
	} else if q.After != "" {
		query.Set("start-after", q.After)
	}
	if q.Delimited {
		query.Set("delimiter", "/")
	}
	if q.Limit > 0 {
		query.Set("max-keys", strconv.Itoa(min(q.Limit, PageSize)))
	}
	r := &request{verb: "list objects", method: http.MethodGet, bucket: bucket, query: query}
	return attempt(ctx, s, r, func(reply *http.Response) (Page, error) {
		waited := time.Since(r.sent)
		out, err := decode[listing](reply)
		if err != nil {
			return Page{}, err
		}
		page, err := out.page(q)
		if now, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
			page.Began = now.Add(-waited)
		}
		return page, err
	})
}

// listing is the reply to ListObjectsV2.
type listing struct {
	IsTruncated                         *bool
	NextContinuationToken, EncodingType string
	CommonPrefixes                      []struct{ Prefix string }
	Contents                            []struct {
		Key, ETag, StorageClass string
		Size                    int64
		LastModified            time.Time
	}
}

func (l *listing) page(q Query) (page Page, err error) {
	switch {
	case l.IsTruncated == nil: // it is some other document
		return Page{}, errCutShort
	case *l.IsTruncated && l.NextContinuationToken == "":
		return Page{}, errNoToken
	case *l.IsTruncated:
		q.token, page.Next = l.NextContinuationToken, &q
	}
	page.Objects, page.Prefixes = make([]Object, len(l.Contents)), make([]string, len(l.CommonPrefixes))
	page.encoded = l.EncodingType == "url"
	unescape := func(key string) (string, error) {
		if !page.encoded {
			return key, nil
		}
		return url.QueryUnescape(key)
	}
	for i, o := range l.Contents {
		page.Objects[i] = Object{ETag: unquote(o.ETag), Size: o.Size, Modified: o.LastModified.Truncate(time.Second), class: ownClass(o.StorageClass)}
		if page.Objects[i].Key, err = unescape(o.Key); err != nil {
			return Page{}, err
		}
	}
	for i, p := range l.CommonPrefixes {
		if page.Prefixes[i], err = unescape(p.Prefix); err != nil {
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
