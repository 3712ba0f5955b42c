package storage

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// S3's limits on the parts of an upload. The last part may be smaller.
const (
	MinPart  = 5 << 20
	MaxParts = 10_000
)

// Upload is a multipart upload.
type Upload struct {
	Bucket, Key, ID string
	// Summed has the store check each part against a CRC-32. No part of such an upload may be copied.
	Summed bool
	// Started is known only from Uploads.
	Started time.Time
}

// Part is a part that the store has.
type Part struct {
	ETag          string
	ChecksumCRC32 string `xml:",omitempty"`
	size          int64
}

// StartUpload begins u and sets its ID. If strays is set, with or without an error, the store may have begun others at
// the same key whose ids never arrived.
func (s *Store) StartUpload(ctx context.Context, u *Upload, h Header) (strays bool, err error) {
	r := &request{verb: "begin an upload", method: http.MethodPost, bucket: u.Bucket, key: u.Key, query: url.Values{"uploads": {""}}}
	h.addTo(r)
	s.addProperties(r, h.Own)
	if u.Summed {
		r.set("X-Amz-Checksum-Algorithm", "CRC32")
	}
	u.ID, err = attempt(ctx, s, r, func(reply *http.Response) (string, error) {
		out, err := decode[struct {
			ID string `xml:"UploadId"`
		}](reply)
		if err == nil && out.ID == "" {
			err = errCutShort
		}
		return out.ID, err
	})
	return err != nil || r.tries > 1, err
}

func (u Upload) request(verb, method string) *request {
	return &request{verb: verb, method: method, bucket: u.Bucket, key: u.Key, query: url.Values{"uploadId": {u.ID}}}
}

func (u Upload) partRequest(verb string, index int) *request {
	r := u.request(verb, http.MethodPut)
	r.query.Set("partNumber", strconv.Itoa(index+1))
	return r
}

const crcHeader = "X-Amz-Checksum-Crc32"

func encodeCRC(sum uint32) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, sum))
}

// PutPart sends the part at index, counting from 0.
func (s *Store) PutPart(ctx context.Context, u Upload, index int, data []byte) (Part, error) {
	return s.putPart(ctx, u, index, data, crc32.ChecksumIEEE(data))
}

func (s *Store) putPart(ctx context.Context, u Upload, index int, data []byte, sum uint32) (p Part, err error) {
	if u.Summed {
		p.ChecksumCRC32 = encodeCRC(sum)
	}
	r := u.partRequest("upload a part", index)
	r.body, p.size = data, int64(len(data))
	if !u.Summed { // it cannot have a CRC, and a part that is cut short must not replace one that a retry has sent
		r.addMD5()
	}
	r.set(crcHeader, p.ChecksumCRC32)
	p.ETag, err = attempt(ctx, s, r, versionInHeader)
	return p, err
}

// CopyPart has the store fill the part at index with size bytes at offset of the version from.
func (s *Store) CopyPart(ctx context.Context, u Upload, index int, from Object, offset, size int64) (Part, error) {
	r := u.partRequest("copy a part", index)
	r.copyFrom(from)
	if r.moves = size; size < from.Size { // S3 takes no range of a small object, even one that covers it
		r.set("X-Amz-Copy-Source-Range", fmt.Sprintf("bytes=%d-%d", offset, offset+size-1))
	}
	etag, err := attempt(ctx, s, r, versionInBody)
	return Part{ETag: etag, size: size}, err
}

// Complete joins the parts, which have size bytes in all, and returns the object's version.
func (s *Store) Complete(ctx context.Context, u Upload, parts []Part, size int64, c Condition) (string, error) {
	type numbered struct {
		Part
		PartNumber int
	}
	list := make([]numbered, len(parts))
	for i, p := range parts {
		p.ETag = quote(p.ETag)
		list[i] = numbered{p, i + 1}
	}
	body, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ CompleteMultipartUpload"`
		Part    []numbered
	}{Part: list})
	if err != nil {
		return "", err
	}
	r := u.request("complete an upload", http.MethodPost)
	r.body, r.moves = body, size
	r.set("Content-Type", "application/xml")
	s.addCondition(r, c)
	etag, err := attempt(ctx, s, r, versionInBody)
	if errorCode(err) == "InvalidPart" && !equal(parts) {
		s.equalParts.Store(true)
		return "", errUnequalParts
	}
	return etag, err
}

var errUnequalParts = MarkUnexplained(&api.Error{
	Code: api.CodeUnavailable, Message: "the store wants an upload's parts to be of one size", Hint: "send the cut again",
})

// equal reports whether parts are of one size, but for a smaller last one.
func equal(parts []Part) bool {
	for i, p := range parts {
		if p.size > parts[0].size || p.size < parts[0].size && i < len(parts)-1 {
			return false
		}
	}
	return true
}

// WantsEqualParts reports whether an upload's parts must be of one size, but for a smaller last one.
func (s *Store) WantsEqualParts() bool { return s.equalParts.Load() }

// Abort drops an upload and its parts. One that has already ended is no error.
func (s *Store) Abort(ctx context.Context, u Upload) error {
	err := s.perform(ctx, u.request("abort an upload", http.MethodDelete))
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// Uploads returns the unfinished uploads, up to a page of them, whose keys start with prefix.
func (s *Store) Uploads(ctx context.Context, bucket, prefix string) ([]Upload, error) {
	r := &request{verb: "list uploads", method: http.MethodGet, bucket: bucket, query: url.Values{"uploads": {""}, "prefix": {prefix}}}
	return attempt(ctx, s, r, func(reply *http.Response) ([]Upload, error) {
		out, err := decode[struct {
			IsTruncated *bool
			Upload      []struct {
				Key       string
				ID        string `xml:"UploadId"`
				Initiated time.Time
			}
		}](reply)
		if err == nil && out.IsTruncated == nil {
			err = errCutShort
		}
		uploads := make([]Upload, len(out.Upload))
		for i, u := range out.Upload {
			uploads[i] = Upload{Bucket: bucket, Key: u.Key, ID: u.ID, Started: u.Initiated}
		}
		return uploads, err
	})
}
