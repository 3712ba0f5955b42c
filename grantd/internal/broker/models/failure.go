package models

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
)

// failure is an error that the client is told of in its provider's own shape.
type failure struct {
	status        int
	message, hint string
	// wait is how soon the same call may succeed, or 0 if a client should not try it again.
	wait time.Duration
}

func failf(status int, hint, format string, args ...any) *failure {
	return &failure{status: status, message: fmt.Sprintf(format, args...), hint: hint}
}

func (f *failure) Error() string { return f.message }

// errorTypes are Anthropic's names. OpenAI's clients go by the status.
var errorTypes = map[int]string{
	http.StatusBadRequest: "invalid_request_error", http.StatusPaymentRequired: "billing_error",
	http.StatusForbidden: "permission_error", http.StatusNotFound: "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large", http.StatusTooManyRequests: "rate_limit_error",
}

func (f *failure) write(w http.ResponseWriter, r *http.Request) {
	type detail struct {
		Type string `json:"type"`
		// Code is a name at OpenAI, and the status at Google.
		Code    jsontext.Value `json:"code,omitzero"`
		Message string         `json:"message"`
	}
	var reply struct {
		Type  string `json:"type,omitempty"`
		Error detail `json:"error"`
	}
	reply.Error = detail{Type: cmp.Or(errorTypes[f.status], "api_error"), Message: "grantfs: " + f.message}
	if f.hint != "" {
		reply.Error.Message += "; hint: " + f.hint
	}
	switch apiOf(r) {
	case wire.Anthropic:
		reply.Type = "error"
	case wire.Gemini:
		reply.Error.Code = strconv.AppendInt(nil, int64(f.status), 10)
	default:
		reply.Error.Code = strconv.AppendQuote(nil, reply.Error.Type)
	}
	w.Header().Set("X-Should-Retry", strconv.FormatBool(f.wait > 0))
	if f.wait > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int((f.wait+time.Second-1)/time.Second)))
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(f.status)
	_ = json.MarshalWrite(w, reply, wire.AllowInvalidUTF8) // fails only if the client has gone
}
