package main

import (
	"context"
	"encoding/base64"
	"io/fs"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/valyala/fasthttp"
	"github.com/versity/versitygw/backend"
	"github.com/versity/versitygw/backend/meta"
	"github.com/versity/versitygw/backend/posix"
	"github.com/versity/versitygw/s3err"
	"github.com/versity/versitygw/s3response"
)

// encodedListings honours encoding-type=url, which versitygw ignores. XML cannot carry control characters, so a key
// that has one would otherwise be listed under another name.
type encodedListings struct{ backend.Backend }

func (b encodedListings) ListObjectsV2(ctx context.Context, in *s3.ListObjectsV2Input) (s3response.ListObjectsV2Result, error) {
	// versitygw's continuation token is a bare key, and needs the same protection.
	after, err := base64.RawURLEncoding.DecodeString(*in.ContinuationToken)
	if err != nil {
		return s3response.ListObjectsV2Result{}, s3err.GetAPIError(s3err.ErrInvalidRequest)
	}
	in.ContinuationToken = new(string(after))
	out, err := b.Backend.ListObjectsV2(ctx, in)
	rewrite(func(key string) string { return base64.RawURLEncoding.EncodeToString([]byte(key)) },
		&out.ContinuationToken, &out.NextContinuationToken)

	if request, ok := ctx.(*fasthttp.RequestCtx); ok && string(request.QueryArgs().Peek("encoding-type")) == "url" {
		out.EncodingType = types.EncodingTypeUrl
		rewrite(escape, &out.Prefix, &out.Delimiter, &out.StartAfter)
		for i := range out.Contents {
			rewrite(escape, &out.Contents[i].Key)
		}
		for i := range out.CommonPrefixes {
			rewrite(escape, &out.CommonPrefixes[i].Prefix)
		}
	}
	return out, err
}

func escape(key string) string { return strings.ReplaceAll(url.QueryEscape(key), "%2F", "/") }

func rewrite(f func(string) string, fields ...**string) {
	for _, field := range fields {
		if *field != nil {
			*field = new(f(**field))
		}
	}
}

// quickListings reads one attribute of each listed file. versitygw reads three: also a delete marker, which a store without
// versions never has, and a checksum's algorithm, which a listing need not name.
type quickListings struct{ *posix.Posix }

func (b quickListings) ListObjectsV2(ctx context.Context, in *s3.ListObjectsV2Input) (s3response.ListObjectsV2Result, error) {
	return b.ListObjectsV2Parametrized(ctx, in, func(bucket string, withOwner bool) backend.GetObjFunc {
		thorough := b.FileToObj(bucket, withOwner)
		return func(key string, entry fs.DirEntry) (s3response.Object, error) {
			if withOwner || !entry.Type().IsRegular() {
				return thorough(key, entry)
			}
			etag, etagErr := meta.XattrMeta{}.RetrieveAttribute(nil, bucket, key, "etag")
			info, infoErr := entry.Info()
			if etagErr != nil || infoErr != nil { // as for a file that has just been deleted
				return thorough(key, entry)
			}
			return s3response.Object{
				Key: &key, ETag: new(string(etag)), Size: new(info.Size()), LastModified: new(info.ModTime()),
				StorageClass: types.ObjectStorageClassStandard,
			}, nil
		}
	})
}
