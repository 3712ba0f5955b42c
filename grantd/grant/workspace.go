package grant

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// Reserved is the path segment under which grantfs keeps its own objects. No grant reaches it, at any depth.
const Reserved = ".grantfs"

// Why a path cannot be stored.
var (
	ErrBadName = errors.New("bad name")
	ErrTooLong = errors.New("name too long")
)

const (
	scheme     = "s3://"
	maxKey     = 1024
	maxSegment = 255
)

// bucketName is as lax as the oldest S3 buckets need.
var bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// Workspace is the part of a bucket that a grant's paths are relative to. As text it is s3://BUCKET[/PREFIX].
type Workspace struct {
	Bucket string
	// Prefix has no slash at either end.
	Prefix string
}

// ParseWorkspace reads s3://BUCKET[/PREFIX]. The prefix is taken literally: it is not percent-decoded.
func ParseWorkspace(url string) (Workspace, error) {
	rest, ok := strings.CutPrefix(url, scheme)
	bucket, prefix, _ := strings.Cut(strings.TrimRight(rest, "/"), "/")
	if !ok || len(bucket) > maxSegment || !bucketName.MatchString(bucket) {
		return Workspace{}, fmt.Errorf("workspace %.100q is not of the form s3://BUCKET[/PREFIX]", url)
	}
	if prefix != "" {
		if err := checkGrantable(prefix); err != nil {
			return Workspace{}, fmt.Errorf("workspace %.100q: %w", url, err)
		}
	}
	return Workspace{bucket, prefix}, nil
}

// String returns the workspace's URL, or "" for the zero Workspace.
func (w Workspace) String() string {
	if w == (Workspace{}) {
		return ""
	}
	return strings.TrimSuffix(scheme+w.Bucket+"/"+w.Prefix, "/")
}

// MarshalText implements encoding.TextMarshaler.
func (w Workspace) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the zero Workspace.
func (w *Workspace) UnmarshalText(text []byte) (err error) {
	*w = Workspace{}
	if len(text) > 0 {
		*w, err = ParseWorkspace(string(text))
	}
	return err
}

// Key returns the bucket key of a path. For "" it is what all the workspace's keys start with: "" or "PREFIX/".
func (w Workspace) Key(path string) string {
	if w.Prefix == "" {
		return path
	}
	return w.Prefix + "/" + path
}

// CheckPath is like the function CheckPath, and also checks that the path's key, as a directory marker, fits in S3.
func (w Workspace) CheckPath(path string) error {
	if n := len(w.Key("")) + len(path) + 1; n > maxKey {
		return fmt.Errorf("%w: the key of %.60q… would take %d bytes, and S3 allows %d", ErrTooLong, path, n, maxKey)
	}
	return CheckPath(path)
}

// CheckPath reports why path is not a clean, relative, UTF-8 path. The error wraps ErrBadName or ErrTooLong.
func CheckPath(path string) error {
	if len(path) > maxKey {
		return fmt.Errorf("%w: %.60q… has more than %d bytes", ErrTooLong, path, maxKey)
	}
	if !utf8.ValidString(path) || strings.IndexByte(path, 0) >= 0 {
		return fmt.Errorf("%w: %q is not UTF-8 text", ErrBadName, path)
	}
	for segment := range strings.SplitSeq(path, "/") {
		switch {
		case segment == "" || segment == "." || segment == "..":
			return fmt.Errorf(`%w: %q has an empty, "." or ".." segment`, ErrBadName, path)
		case len(segment) > maxSegment:
			return fmt.Errorf("%w: %.60q… has more than %d bytes", ErrTooLong, segment, maxSegment)
		}
	}
	return nil
}

// checkGrantable is CheckPath for a path that a grant names.
func checkGrantable(path string) error {
	if strings.Contains("/"+path+"/", "/"+Reserved+"/") {
		return fmt.Errorf("%w: %s is reserved for grantfs", ErrBadName, Reserved)
	}
	return CheckPath(path)
}
