package s3proxy

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Op names an S3 operation.
type Op string

// The operations that the proxy tells apart.
const (
	Get        Op = "GetObject"
	Head       Op = "HeadObject"
	List       Op = "ListObjects"
	Put        Op = "PutObject"
	Copy       Op = "CopyObject"
	Delete     Op = "DeleteObject"
	DeleteMany Op = "DeleteObjects"
	Create     Op = "CreateMultipartUpload"
	Part       Op = "UploadPart"
	PartCopy   Op = "UploadPartCopy"
	Complete   Op = "CompleteMultipartUpload"
	Abort      Op = "AbortMultipartUpload"
	Uploads    Op = "ListMultipartUploads"
	Tags       Op = "GetObjectTagging"
	ACL        Op = "GetObjectAcl"
	Encryption Op = "GetBucketEncryption"
	Other      Op = "Other"
)

// Request describes a path-style S3 request.
type Request struct {
	Op          Op
	Bucket, Key string
	Header      http.Header
	// Size is the length of the request's body, or -1 if the client did not say.
	Size int64
}

func (r Request) String() string { return string(r.Op) + " " + r.Bucket + "/" + r.Key }

func describe(r *http.Request) Request {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return Request{Op: operation(r, bucket, key), Bucket: bucket, Key: key, Header: r.Header.Clone(), Size: r.ContentLength}
}

func operation(r *http.Request, bucket, key string) Op {
	query := r.URL.Query()
	copies := r.Header.Get("X-Amz-Copy-Source") != ""
	var ops map[string]Op
	switch {
	case bucket == "":
	case query.Has("uploads"):
		ops = map[string]Op{http.MethodPost: Create, http.MethodGet: Uploads}
	case query.Has("uploadId") && copies:
		ops = map[string]Op{http.MethodPut: PartCopy}
	case query.Has("uploadId"):
		ops = map[string]Op{http.MethodPut: Part, http.MethodPost: Complete, http.MethodDelete: Abort}
	case query.Has("tagging"):
		ops = map[string]Op{http.MethodGet: Tags}
	case query.Has("acl"):
		ops = map[string]Op{http.MethodGet: ACL}
	case query.Has("encryption"):
		ops = map[string]Op{http.MethodGet: Encryption}
	case key == "":
		ops = map[string]Op{http.MethodGet: List, http.MethodPost: DeleteMany}
	case copies:
		ops = map[string]Op{http.MethodPut: Copy}
	default:
		ops = map[string]Op{http.MethodGet: Get, http.MethodHead: Head, http.MethodPut: Put, http.MethodDelete: Delete}
	}
	if op, ok := ops[r.Method]; ok {
		return op
	}
	return Other
}

// Match selects requests. In a list of matches all must hold; each is asked only about the requests that passed those
// before it, and never concurrently. An empty list selects every request.
type Match func(Request) bool

func matches(r Request, all []Match) bool {
	return !slices.ContainsFunc(all, func(m Match) bool { return !m(r) })
}

// Is selects requests for any of ops.
func Is(ops ...Op) Match { return func(r Request) bool { return slices.Contains(ops, r.Op) } }

// Key selects requests whose key contains text.
func Key(text string) Match { return func(r Request) bool { return strings.Contains(r.Key, text) } }

// Reads selects the requests that read the bytes of the object at key, or have the store copy them.
func Reads(key string) Match {
	return func(r Request) bool {
		source, _ := url.PathUnescape(r.Header.Get("X-Amz-Copy-Source")) // what is malformed names no key
		return r.Op == Get && r.Key == key || source == r.Bucket+"/"+key
	}
}

// Not selects what m does not.
func Not(m Match) Match { return func(r Request) bool { return !m(r) } }

// Nth selects only the nth request, counting from 1.
func Nth(n int) Match { return counting(func(seen int) bool { return seen == n }) }

// First selects the first n requests.
func First(n int) Match { return counting(func(seen int) bool { return seen <= n }) }

// Every selects every nth request.
func Every(n int) Match { return counting(func(seen int) bool { return seen%n == 0 }) }

// Once selects the first request for each operation, key and range, so that every call fails and every retry works.
func Once() Match {
	seen := map[string]bool{}
	return func(r Request) bool {
		id := r.String() + " " + r.Header.Get("Range")
		first := !seen[id]
		seen[id] = true
		return first
	}
}

func counting(selects func(seen int) bool) Match {
	seen := 0
	return func(Request) bool {
		seen++
		return selects(seen)
	}
}
