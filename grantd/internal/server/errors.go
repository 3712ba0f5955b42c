package server

import (
	"context"
	"errors"
	"regexp"

	"github.com/grantfs/grantfs/grantd/api"
)

// statusError is an error for which HTTP has a more exact status than its code's.
type statusError struct {
	status int
	error
}

func (e *statusError) Unwrap() error { return e.error }

// explain returns what a client is told about an error. The text of an unexpected one goes only to the log, since it
// may name something that the client may not see.
func (c *call) explain(err error) (failure *api.Error, status int) {
	if cause := context.Cause(c.ctx); api.CodeOf(cause) != "" {
		err = cause
	}
	failure, ok := errors.AsType[*api.Error](err)
	switch {
	case ok && failure.Code != "":
	case c.ctx.Err() != nil, errors.Is(err, context.Canceled): // the second when a replica loses a lock
		failure = api.Errorf(api.CodeUnavailable, "the call was broken off")
	default:
		failure = api.WithHint(api.Errorf(api.CodeInternal, "grantd failed unexpectedly"), "see grantd's log")
	}
	if e, ok := errors.AsType[*statusError](err); ok {
		return failure, e.status
	}
	return failure, failure.Code.Status()
}

var (
	idPattern  = regexp.MustCompile(`^[0-9a-f]{20}$`)
	refPattern = regexp.MustCompile(`^[0-9a-f]{1,20}$`)
)

// checkID checks an id that a client chose. A run's becomes part of bucket keys.
func checkID(noun, id string) error {
	if !idPattern.MatchString(id) {
		return api.Errorf(api.CodeInvalid, "a %s's id must be 20 lower-case hex digits, not %.40q", noun, id)
	}
	return nil
}

// resolve returns the one record whose id starts with ref. One that the caller may not see counts as absent.
func resolve[T any](noun, ref string, find func() ([]T, error)) (*T, error) {
	var found []T
	if refPattern.MatchString(ref) {
		var err error
		found, err = find()
		if err != nil {
			return nil, err
		}
	}
	switch len(found) {
	case 0:
		return nil, api.Errorf(api.CodeNotFound, "there is no %s %.40q that you may see", noun, ref)
	case 1:
		return &found[0], nil
	}
	return nil, api.WithHint(api.Errorf(api.CodeInvalid, "more than one %s starts with %s", noun, ref), "give more of the id")
}
