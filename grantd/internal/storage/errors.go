package storage

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"

	"github.com/grantfs/grantfs/grantd/api"
)

// Callers act on these two classes of failure. Every other is an *api.Error, or the context's error.
var (
	// ErrNotFound means that the key does not exist.
	ErrNotFound = errors.New("no such object")
	// ErrChanged means that a condition failed: the key does not hold the version that the caller named.
	ErrChanged = errors.New("the object has changed")
)

var (
	errStalled       = errors.New("the request stalled")
	errCutShort      = errors.New("the reply was cut short")
	errNoCredentials = errors.New("grantd has no credentials")
)

// Gone reports whether err says that a key no longer holds the version that was asked for.
func Gone(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrChanged) }

// refusal is the store's own account of a failure. Its methods are those by which the SDK knows what to try again.
type refusal struct {
	Code, Message string
	status        int
}

func (r *refusal) ErrorCode() string   { return r.Code }
func (r *refusal) HTTPStatusCode() int { return r.status }

func (r *refusal) Error() string {
	if r.Message == "" {
		return cmp.Or(r.Code, fmt.Sprint("status ", r.status, " ", http.StatusText(r.status)))
	}
	return r.Code + ": " + r.Message
}

func refusalIn(reply *http.Response) error {
	const longest = 64 << 10
	r := &refusal{status: reply.StatusCode}
	body, _ := io.ReadAll(io.LimitReader(reply.Body, longest))
	_ = xml.Unmarshal(body, r) // the status is enough, and all that HEAD or a proxy gives
	return r
}

// late gives a refusal that came inside a 200 the status that it would have had on its own. Like the SDK, it takes an
// unknown one for the store's fault.
func (r *refusal) late() error {
	r.status = cmp.Or(lateStatus[r.Code], http.StatusInternalServerError)
	return r
}

var lateStatus = map[string]int{
	"AccessDenied":       http.StatusForbidden,
	"NoSuchKey":          http.StatusNotFound,
	"NoSuchUpload":       http.StatusNotFound,
	"NotImplemented":     http.StatusNotImplemented,
	"PreconditionFailed": http.StatusPreconditionFailed,
}

// Barred reports whether the store turned a request away for a reason that only a person can mend: there is no such
// bucket, it is in another region, or grantd lacks the right.
func Barred(err error) bool {
	code := errorCode(err)
	return code == "NoSuchBucket" || code == "InvalidBucketName" || elsewhere(err) || statusOf(err) == http.StatusForbidden
}

// elsewhere recognises the three ways in which S3 says that a bucket is in another region.
func elsewhere(err error) bool {
	status := statusOf(err)
	return status == http.StatusMovedPermanently || status == http.StatusTemporaryRedirect || errorCode(err) == "AuthorizationHeaderMalformed"
}

// damaged reports whether the store found that a request's bytes do not have their checksum.
func damaged(err error) bool {
	code := errorCode(err)
	return code == "BadDigest" || code == "XAmzContentChecksumMismatch" // which is MinIO's word
}

// errorCode returns the S3 error code in err, or "".
func errorCode(err error) string {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.Code
	}
	return ""
}

// statusOf returns the HTTP status in err, or 0.
func statusOf(err error) int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.status
	}
	return 0
}

// transient reports whether the same request may succeed if it is made again.
func transient(err error) bool {
	return errors.Is(err, errStalled) || errors.Is(err, errCutShort) || statusOf(err) == http.StatusTooManyRequests ||
		errorCode(err) == "ConditionalRequestConflict" ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary
}

// classify turns the last failure of a request into what callers see. It leaves out the key, which may be one that
// the client is not to know of. The cause stays in the chain.
func classify(err error, verb, bucket string) error {
	cause := err
	for next := err; next != nil; next = errors.Unwrap(next) {
		cause = next
	}
	e := &api.Error{Code: api.CodeInternal, Message: fmt.Sprintf("cannot %s in bucket %s: %v", verb, bucket, cause)}
	switch status := statusOf(err); {
	case Gone(err), errors.Is(err, ErrRange), api.CodeOf(err) != "":
		return err
	case clashes(err):
		return &classified{ErrClash, err}
	case transient(err):
		e.Code, e.Hint = api.CodeUnavailable, "check that grantd can reach the store"
	case damaged(err):
		e.Code, e.Hint = api.CodeUnavailable, "if this recurs, check the network between grantd and the store"
	case errorCode(err) == "NoSuchBucket":
		e.Code, e.Message = api.CodeInvalid, fmt.Sprintf("the store has no bucket %s", bucket)
		e.Hint = "create the bucket, or correct the workspace's URL"
	case errorCode(err) == "InvalidBucketName":
		e.Code, e.Hint = api.CodeInvalid, "a bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens"
	case status == http.StatusNotFound:
		return &classified{ErrNotFound, err}
	case status == http.StatusPreconditionFailed:
		return &classified{ErrChanged, err}
	case errorCode(err) == "RequestTimeTooSkewed":
		e.Hint = "synchronise the clocks of grantd and the store with NTP"
	case status == http.StatusForbidden:
		e.Hint = "check grantd's credentials and their rights on the bucket"
	case elsewhere(err):
		e.Hint = "set AWS_REGION to the bucket's region where grantd runs"
	}
	if errors.Is(err, errNoCredentials) {
		e.Hint = "start grantd with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or a role"
	}
	return &classified{e, err}
}

// classified reads as its class, and keeps its cause for errorCode and statusOf.
type classified struct{ class, cause error }

func (c *classified) Error() string   { return c.class.Error() }
func (c *classified) Unwrap() []error { return []error{c.class, c.cause} }
