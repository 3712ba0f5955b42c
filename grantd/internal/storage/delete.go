package storage

import (
	"context"
	"encoding/xml"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// Delete removes the version o, or any version if o has no ETag. It fails with ErrChanged if the key holds another. A
// key that holds nothing is no error.
func (s *Store) Delete(ctx context.Context, bucket string, o Object) error {
	r := &request{verb: "delete an object", method: http.MethodDelete, bucket: bucket, key: o.Key}
	r.set("If-Match", s.versionFor(o.ETag))
	err := s.perform(ctx, r)
	if errors.Is(err, ErrNotFound) || nothingToDelete(errorCode(err)) {
		return nil
	}
	return err
}

// nothingToDelete recognises a missing key, and the missing marker of a directory in a store that keeps a real tree.
func nothingToDelete(code string) bool {
	return code == "NoSuchKey" || code == "ErrDirectoryNotEmpty"
}

// DeleteMany is Delete for many objects, a page at a time. It returns the keys that hold another version.
func (s *Store) DeleteMany(ctx context.Context, bucket string, objects []Object) (changed []string, err error) {
	for page := range slices.Chunk(objects, PageSize) {
		ids := make([]namedVersion, 0, len(page))
		for _, o := range page {
			if InXML(o.Key) == o.Key {
				ids = append(ids, namedVersion{o.Key, s.versionFor(o.ETag)})
			} else if err := s.Delete(ctx, bucket, o); errors.Is(err, ErrChanged) {
				changed = append(changed, o.Key)
			} else if err != nil {
				return nil, err
			}
		}
		if len(ids) == 0 {
			continue
		}
		keys, err := s.deletePage(ctx, bucket, ids)
		if err != nil {
			return nil, err
		}
		changed = append(changed, keys...)
	}
	return changed, nil
}

type namedVersion struct {
	Key  string
	ETag string `xml:",omitempty"`
}

func (s *Store) deletePage(ctx context.Context, bucket string, ids []namedVersion) ([]string, error) {
	body, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ Delete"`
		Object  []namedVersion
	}{Object: ids})
	if err != nil {
		return nil, err
	}
	r := &request{verb: "delete objects", method: http.MethodPost, bucket: bucket, query: url.Values{"delete": {""}}, body: body}
	r.addMD5() // this call needs a checksum, and MD5 is the one that every store takes
	r.set("Content-Type", "application/xml")
	return attempt(ctx, s, r, func(reply *http.Response) (changed []string, err error) {
		out, err := decode[struct {
			Deleted []struct{}
			Error   []struct{ Key, Code, Message string }
		}](reply)
		if err != nil {
			return nil, err
		}
		if len(out.Deleted)+len(out.Error) < len(ids) {
			return nil, errCutShort
		}
		for _, e := range out.Error { // each key fails on its own, inside a 200
			switch {
			case e.Code == "PreconditionFailed":
				changed = append(changed, e.Key)
			case !nothingToDelete(e.Code):
				return nil, (&refusal{Code: e.Code, Message: e.Message}).late()
			}
		}
		return changed, nil
	})
}

// InXML returns what becomes of a key in XML, which has no way to write most control characters. That is how a request
// would name it, and how a store that ignores EncodingType lists it.
func InXML(key string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF {
			return utf8.RuneError
		}
		return r
	}, key)
}
