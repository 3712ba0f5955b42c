package envd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/grantfs/grantfs/grantd/api"
)

// errorHeader carries an api.Error beside the message for the SDKs, so that Client can return it as it was.
const errorHeader = "Grantfs-Error-Bin"

var connectCodes = map[api.Code]connect.Code{
	api.CodeInvalid:     connect.CodeInvalidArgument,
	api.CodeDenied:      connect.CodePermissionDenied,
	api.CodeRevoked:     connect.CodePermissionDenied,
	api.CodeExpired:     connect.CodePermissionDenied,
	api.CodeNotFound:    connect.CodeNotFound,
	api.CodeStale:       connect.CodeFailedPrecondition,
	api.CodeConflict:    connect.CodeFailedPrecondition,
	api.CodeUnavailable: connect.CodeUnavailable,

	api.CodeBusy:          connect.CodeResourceExhausted,
	api.CodeUnknownCaller: connect.CodeUnauthenticated,
}

// Busy is the refusal of a request past a limit on how many there may be at once. The SDKs take it for a rate limit.
func Busy(message, hint string) error {
	return &api.Error{Code: api.CodeBusy, Message: message, Hint: hint}
}

// toConnect gives err a Connect code, unless it has one, and attaches the api.Error in it.
func toConnect(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	wire, ok := errors.AsType[*connect.Error](err)
	if !ok {
		wire = connect.NewError(cmp.Or(connectCodes[api.CodeOf(err)], connect.CodeInternal), err)
	}
	if cause := wire.Unwrap(); cause != nil {
		attach(wire, api.Flatten(cause))
	}
	return wire
}

func attach(wire *connect.Error, e *api.Error) {
	short := api.Error{Code: cmp.Or(e.Code, api.CodeInternal), Message: fmt.Sprintf("%.2000s", e.Message), Hint: fmt.Sprintf("%.1000s", e.Hint)}
	if data, err := jsonCodec.Marshal(short); err == nil {
		wire.Meta().Set(errorHeader, connect.EncodeBinaryHeader(data))
	}
}

// refusal returns the error that a server or a proxy answered with. It is nil if err is a failure of the connection.
func refusal(err error) *api.Error {
	wire, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return nil
	}
	var e api.Error
	if data, err := connect.DecodeBinaryHeader(wire.Meta().Get(errorHeader)); err == nil && jsonCodec.Unmarshal(data, &e) == nil {
		return &e
	}
	switch code := wire.Code(); {
	case code == connect.CodeUnauthenticated, code == connect.CodePermissionDenied:
		return api.Errorf(api.CodeDenied, "%s", wire.Message())
	case connect.IsWireError(err) && code != connect.CodeUnavailable, code == connect.CodeUnimplemented:
		return api.Errorf(api.CodeInvalid, "%s", wire.Message())
	}
	return nil
}

// finalRefusal is refusal, but nil also if trying again may help.
func finalRefusal(err error) *api.Error {
	if e := refusal(err); e != nil && e.Code != api.CodeUnavailable && e.Code != api.CodeBusy {
		return e
	}
	return nil
}

var errorWriter = connect.NewErrorWriter(handlerOptions)

// WriteError answers a request that cannot be passed on to a session, in the shape that its client expects. The code
// not_found means that the session is gone: the SDKs must not take that for a missing file or command.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	e := api.Flatten(err)
	code, status, message := cmp.Or(connectCodes[e.Code], connect.CodeInternal), e.Code.Status(), e.Error()
	if e.Code == api.CodeNotFound {
		// The SDKs look for these words.
		code, status, message = connect.CodeUnavailable, http.StatusBadGateway, "The sandbox was not found: "+message
	}
	if !strings.HasPrefix(r.URL.Path, ProcessService) && !strings.HasPrefix(r.URL.Path, FilesystemService) {
		WriteStatus(w, status, message)
		return
	}
	wire := connect.NewError(code, errors.New(message))
	attach(wire, e)
	_ = errorWriter.Write(w, r, wire) // fails only if the client has gone
}

// WriteStatus writes an error of the parts of E2B's API that are not Connect RPC.
func WriteStatus(w http.ResponseWriter, status int, message string) {
	WriteJSON(w, status, struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}{status, message})
}

// WriteJSON writes a reply of the parts of E2B's API that are not Connect RPC.
func WriteJSON[T any](w http.ResponseWriter, status int, reply T) {
	data, err := jsonCodec.Marshal(reply)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(data) // fails only if the client has gone
}
