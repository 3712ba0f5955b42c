package api

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Code classifies an error.
type Code string

// The error codes.
const (
	CodeInvalid     Code = "invalid"     // the request is malformed or past a limit
	CodeDenied      Code = "denied"      // the caller or the grant lacks the authority
	CodeNotFound    Code = "not_found"   // absent, or hidden
	CodeStale       Code = "stale"       // that version no longer exists
	CodeConflict    Code = "conflict"    // a condition failed
	CodeRevoked     Code = "revoked"     // the grant was revoked
	CodeExpired     Code = "expired"     // the grant ran out
	CodeUnavailable Code = "unavailable" // grantd or the store is away; trying again may work
	CodeInternal    Code = "internal"

	CodeBusy          Code = "busy"           // the caller has too many sandboxes, or too many calls under way
	CodeUnknownCaller Code = "unknown_caller" // a call about sessions has no valid credential
)

// Error is the one error type that has a hint. Message names the thing and the cause, and Hint the way out. Only an
// Error with a Code is fit for a client: one without describes the process's own trouble.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// cause is the error that WithHint was given. It does not cross the wire.
	cause error
}

// Errorf returns an Error without a hint.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithHint wraps err with a hint. It keeps err's text and code.
func WithHint(err error, hint string) *Error {
	return &Error{Code: CodeOf(err), Message: err.Error(), Hint: hint, cause: err}
}

// Denied explains why a grant does not allow an action, and which flags would.
func Denied(claims *grant.Claims, action grant.Action, target string, d grant.Decision) *Error {
	message, hint := claims.Refusal(action, target, d)
	return &Error{Code: CodeDenied, Message: message, Hint: hint}
}

// Error puts the hint on a line of its own, as a terminal shows it.
func (e *Error) Error() string {
	if e.Hint == "" {
		return e.Message
	}
	return e.Message + "\n  hint: " + e.Hint
}

func (e *Error) Unwrap() error { return e.cause }

// Flatten returns any error as a new Error, for a caller that shows the hint in its own way. The code and the hint are
// those of the first Error in err's chain, and the message has all that err's wrappers added.
func Flatten(err error) *Error {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return &Error{Message: err.Error()}
	}
	return &Error{Code: e.Code, Message: strings.Replace(err.Error(), e.Error(), e.Message, 1), Hint: e.Hint}
}

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}

// Status returns the HTTP status that goes with a code.
func (c Code) Status() int {
	switch c {
	case CodeInvalid:
		return http.StatusBadRequest
	case CodeDenied, CodeRevoked, CodeExpired:
		return http.StatusForbidden
	case CodeNotFound:
		return http.StatusNotFound
	case CodeStale:
		return http.StatusGone
	case CodeConflict:
		return http.StatusConflict
	case CodeUnavailable:
		return http.StatusServiceUnavailable
	case CodeBusy:
		return http.StatusTooManyRequests
	case CodeUnknownCaller:
		return http.StatusUnauthorized
	}
	return http.StatusInternalServerError
}
