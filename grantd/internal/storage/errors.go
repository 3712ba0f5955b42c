package storage

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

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
	errStalled  = errors.New("the request stalled")
	errCutShort = errors.New("the reply was cut short")
)

// Gone reports whether err says that a key no longer holds the version that was asked for.
func Gone(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrChanged) }

// errorCode returns the S3 error code in err, or "".
func errorCode(err error) string {
	if e, ok := errors.AsType[smithy.APIError](err); ok {
		return e.ErrorCode()
	}
	return ""
}

// statusOf returns the HTTP status in err, or 0.
func statusOf(err error) int {
	if e, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		return e.HTTPStatusCode()
	}
	return 0
}

// transient reports whether the same request may succeed if it is made again.
func transient(err error) bool {
	status := statusOf(err)
	_, garbled := errors.AsType[*smithy.DeserializationError](err)
	return errors.Is(err, errStalled) || errors.Is(err, errCutShort) || garbled && status == http.StatusOK ||
		status == http.StatusTooManyRequests || errorCode(err) == "ConditionalRequestConflict" ||
		errorCode(err) == "InternalError" || // copies can fail inside a 200
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary
}

// classify turns the last failure of a request into what callers see. It leaves out the key, which may be one that
// the client is not to know of. The SDK's error stays in the chain.
func classify(err error, verb, bucket string) error {
	cause := err
	for next := err; next != nil; next = errors.Unwrap(next) {
		cause = next
	}
	e := &api.Error{Code: api.CodeInternal, Message: fmt.Sprintf("cannot %s in bucket %s: %v", verb, bucket, cause)}
	switch status := statusOf(err); {
	case Gone(err), errors.Is(err, ErrRange), api.CodeOf(err) != "":
		return err
	case transient(err):
		e.Code, e.Hint = api.CodeUnavailable, "check that grantd can reach the store"
	case errorCode(err) == "NoSuchBucket":
		e.Code, e.Message = api.CodeInvalid, fmt.Sprintf("the store has no bucket %s", bucket)
		e.Hint = "create the bucket, or correct the workspace's URL"
	case errorCode(err) == "InvalidBucketName":
		e.Code, e.Hint = api.CodeInvalid, "a bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens"
	case status == http.StatusNotFound:
		return &classified{ErrNotFound, err}
	case status == http.StatusPreconditionFailed:
		return &classified{ErrChanged, err}
	case status == http.StatusForbidden:
		e.Hint = "check grantd's credentials and their rights on the bucket"
	case status == http.StatusMovedPermanently:
		e.Hint = "set AWS_REGION to the bucket's region where grantd runs"
	}
	return &classified{e, err}
}

// classified reads as its class, and keeps its cause for errorCode and statusOf.
type classified struct{ class, cause error }

func (c *classified) Error() string   { return c.class.Error() }
func (c *classified) Unwrap() []error { return []error{c.class, c.cause} }
