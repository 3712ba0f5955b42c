package storage

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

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
	errNotRenewed    = errors.New("grantd cannot renew its credentials")
	errUnexplained   = errors.New("no outage explains the failure")
)

// Gone reports whether err says that a key no longer holds the version that was asked for.
func Gone(err error) bool { return errors.Is(err, ErrNotFound) || errors.Is(err, ErrChanged) }

// refusal is an error reply from the store. ErrorCode and HTTPStatusCode let the SDK judge whether it is transient.
type refusal struct {
	code, message string
	// region is the bucket's region, if the reply names it.
	region string
	status int
}

func (r *refusal) ErrorCode() string   { return r.code }
func (r *refusal) HTTPStatusCode() int { return r.status }

func (r *refusal) Error() string {
	if r.message == "" {
		return cmp.Or(r.code, fmt.Sprint("status ", r.status, " ", http.StatusText(r.status)))
	}
	return r.code + ": " + r.message
}

// inside200 gives a refusal that came in the body of a 200 the status that it would have had on its own. A store answers
// a slow operation with 200 at once, and may fail it later. Like the SDK, this treats an unknown code as a server error.
func (r *refusal) inside200() error {
	r.status = cmp.Or(statusOfCode[r.code], http.StatusInternalServerError)
	return r
}

var statusOfCode = map[string]int{
	"AccessDenied":       http.StatusForbidden,
	"EntityTooLarge":     http.StatusBadRequest,
	"EntityTooSmall":     http.StatusBadRequest,
	"InvalidArgument":    http.StatusBadRequest,
	"InvalidObjectState": http.StatusForbidden,
	"InvalidPart":        http.StatusBadRequest,
	"InvalidRequest":     http.StatusBadRequest,
	"SlowDown":           http.StatusServiceUnavailable,
	"NoSuchKey":          http.StatusNotFound,
	"NoSuchUpload":       http.StatusNotFound,
	"NotImplemented":     http.StatusNotImplemented,
	"PreconditionFailed": http.StatusPreconditionFailed,
}

// Barred reports whether the store turned a request away for a reason that only an operator can fix: there is no such
// bucket, it is in another region, or grantd lacks the right.
func Barred(err error) bool {
	code := errorCode(err)
	return code == "NoSuchBucket" || code == "InvalidBucketName" || wrongRegion(err) || statusOf(err) == http.StatusForbidden
}

// Refused reports whether the store has turned a request away for good, for a reason that may concern only its key.
func Refused(err error) bool {
	switch errorCode(err) {
	case "NoSuchBucket", "InvalidBucketName", "RequestTimeTooSkewed":
		return false
	}
	status := statusOf(err)
	return (status/100 == 4 || status == http.StatusNotImplemented) && api.CodeOf(err) == api.CodeInternal && !wrongRegion(err) && !badCredentials(err)
}

// Unexplained reports whether err is an api.CodeUnavailable with no sign of an outage or of throttling, so that
// retrying may never help.
func Unexplained(err error) bool { return errors.Is(err, errUnexplained) }

// MarkUnexplained returns e as such a failure.
func MarkUnexplained(e *api.Error) error { return &classified{e, errUnexplained} }

// BadName reports whether the store can have no object under the name that a request gave.
func BadName(err error) bool {
	switch errorCode(err) {
	case "KeyTooLongError", "InvalidObjectName", "InvalidURI", "XMinioInvalidObjectName", "XMinioInvalidResourceName":
		return true
	}
	return false
}

// Cause returns the code and the message of the store's error reply, if there was one. The message may name any key of the request.
func Cause(err error) (code, message string) {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		return "", ""
	}
	return (&refusal{code: r.code, status: r.status}).Error(), r.message
}

func expired(err error) bool {
	code := errorCode(err)
	return code == "ExpiredToken" || code == "TokenRefreshRequired"
}

// badCredentials reports whether the store does not accept grantd's credentials at all.
func badCredentials(err error) bool {
	switch errorCode(err) {
	case "InvalidAccessKeyId", "InvalidToken", "InvalidTokenId", "SignatureDoesNotMatch":
		return true
	}
	return expired(err) || statusOf(err) == http.StatusUnauthorized
}

// wrongRegion recognises the three ways in which S3 says that a bucket is in another region.
func wrongRegion(err error) bool {
	status := statusOf(err)
	return status == http.StatusMovedPermanently || status == http.StatusTemporaryRedirect || errorCode(err) == "AuthorizationHeaderMalformed"
}

// damaged reports whether the store found that a request's bytes do not have their checksum.
func damaged(err error) bool {
	switch errorCode(err) {
	case "BadDigest", "XAmzContentChecksumMismatch", "InvalidDigest": // as AWS, MinIO and Garage say it
		return true
	}
	return false
}

// errorCode returns the S3 error code in err, or "".
func errorCode(err error) string {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.code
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
	if errors.Is(err, errNoCredentials) || misconfigured(err) {
		return false
	}
	switch errorCode(err) {
	case "ConditionalRequestConflict", "OperationAborted", "KMS.ThrottlingException":
		return true
	}
	return errors.Is(err, errStalled) || errors.Is(err, errCutShort) || statusOf(err) == http.StatusTooManyRequests ||
		statusOf(err) == http.StatusRequestTimeout ||
		retry.IsErrorRetryables(retry.DefaultRetryables).IsErrorRetryable(err) == aws.TrueTernary
}

// misconfigured reports whether what answers at the store's address is not a server that grantd trusts.
func misconfigured(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	return untrusted || plain
}

// outage reports whether a transient failure says that the store is unreachable or busy, rather than that this request broke.
func outage(err error) bool {
	switch statusOf(err) {
	case 0:
		return !errors.Is(err, errCutShort)
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return strings.Contains(errorCode(err), "Throttl")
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
		if !outage(err) {
			return &classified{MarkUnexplained(e), err}
		}
	case damaged(err):
		e.Code, e.Hint = api.CodeUnavailable, "if this recurs, check the network between grantd and the store"
		return &classified{MarkUnexplained(e), err}
	case errorCode(err) == "NoSuchBucket":
		e.Code, e.Message = api.CodeInvalid, fmt.Sprintf("the store has no bucket %s", bucket)
		e.Hint = "create the bucket, or correct the workspace's URL"
	case errorCode(err) == "InvalidBucketName":
		e.Code, e.Hint = api.CodeInvalid, "a bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens"
	case status == http.StatusNotFound:
		return &classified{ErrNotFound, err}
	case status == http.StatusPreconditionFailed:
		return &classified{ErrChanged, err}
	default:
		e.Hint = remedy(err)
	}
	return &classified{e, err}
}

// remedy returns the hint for a permanent failure, if one is known.
func remedy(err error) string {
	code, message := Cause(err)
	said := strings.ToLower(code + " " + message)
	switch {
	case errors.Is(err, errNoCredentials):
		return "start grantd with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or a role"
	case errors.Is(err, errNotRenewed), badCredentials(err):
		return "check grantd's credentials"
	case misconfigured(err):
		return "check the store's URL, or name its certificate's authority in AWS_CA_BUNDLE where grantd runs"
	case code == "RequestTimeTooSkewed":
		return "synchronise the clocks of grantd and the store with NTP"
	case wrongRegion(err):
		return "set AWS_REGION to the bucket's region where grantd runs"
	case code == "InvalidObjectState":
		return "the object is archived: restore it first"
	case BadName(err):
		return "give the file another name"
	case strings.Contains(said, "object lock"), strings.Contains(said, "worm protected"):
		return "the object is locked: lift its legal hold, or wait until its retention ends"
	case strings.Contains(said, "kms:"), strings.HasPrefix(code, "KMS."):
		return "check that the KMS key is enabled, and that its policy admits grantd"
	case statusOf(err) == http.StatusForbidden:
		return "check grantd's rights on the bucket, and the bucket's policy"
	}
	return ""
}

// classified has the message of its class, and keeps its cause for errorCode and statusOf.
type classified struct{ class, cause error }

func (c *classified) Error() string   { return c.class.Error() }
func (c *classified) Unwrap() []error { return []error{c.class, c.cause} }
