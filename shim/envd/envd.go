// Package envd is the protocol that a session's first process serves: E2B's, with additions for grantfs's own client.
// Calls are Connect RPC in JSON. This package has the messages, the errors and a client; the packages below it serve.
package envd

import (
	"bytes"
	"context"
	"math"
	"net/http"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/grantfs/grantfs/shim/buffers"
)

const (
	// Version is the version of E2B's envd whose features are served. The SDKs choose what to send by it.
	Version = "0.6.4"
	// Port is the port by which the SDKs address envd.
	Port = 49983
	// MaxMessage is the size of the largest request, as JSON.
	MaxMessage = 4 << 20
	// KeepAliveInterval is how often a stream says that it is still there, so that proxies leave it open.
	KeepAliveInterval = 30 * time.Second
	// PieceSize is how much of a file or of output is passed on at once. Each piece wakes every process on its way, which
	// costs more than copying it does.
	PieceSize = 256 << 10
)

// Buffers has buffers of PieceSize.
var Buffers = buffers.New(PieceSize)

// Empty is a message without fields.
type Empty struct{}

// Text is a string that crosses the wire whole even if it is not UTF-8, as arguments and file names need not be. Such a
// string is sent as an object, which only grantfs reads.
type Text string

type rawText struct {
	Bytes []byte `json:"bytes"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(rawText{[]byte(t)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if jsontext.Value(data).Kind() != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var raw rawText
	err := json.Unmarshal(data, &raw)
	*t = Text(raw.Bytes)
	return err
}

// codec reads and writes plain structs as Protobuf's JSON. Its value is the name in the content type.
type codec string

const jsonCodec codec = "json"

func (c codec) Name() string { return string(c) }

func (c codec) Marshal(message any) ([]byte, error) { return c.MarshalAppend(nil, message) }

// MarshalAppend lets Connect reuse its buffers.
func (codec) MarshalAppend(to []byte, message any) ([]byte, error) {
	text := bytes.NewBuffer(to)
	err := json.MarshalWrite(text, message, jsontext.AllowInvalidUTF8(true))
	return text.Bytes(), err
}

// Unmarshal accepts a field as exitCode or exit_code, as Protobuf does.
func (codec) Unmarshal(data []byte, message any) error {
	return json.Unmarshal(data, message, json.MatchCaseInsensitiveNames(true))
}

var handlerOptions = connect.WithHandlerOptions(
	connect.WithCodec(jsonCodec),
	connect.WithCodec(jsonCodec+"; charset=utf-8"),
	connect.WithReadMaxBytes(MaxMessage),
	connect.WithCompressMinBytes(math.MaxInt), // compressing replies would cost more time than it saves
)

type userKey struct{}

// User returns the account that a handler's request asks to act as, or "".
func User(ctx context.Context) string {
	name, _ := ctx.Value(userKey{}).(string)
	return name
}

func handle(mux *http.ServeMux, procedure string, h http.Handler) {
	mux.HandleFunc(procedure, func(w http.ResponseWriter, r *http.Request) {
		name, _, _ := r.BasicAuth()
		h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, name)))
	})
}

// HandleCall serves a procedure with one request and one reply.
func HandleCall[Req, Res any](mux *http.ServeMux, procedure string, serve func(context.Context, *Req) (*Res, error)) {
	handle(mux, procedure, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, req *Req) (*Res, error) {
		res, err := serve(ctx, req)
		return res, toConnect(err)
	}, handlerOptions))
}

// HandleReplies serves a procedure with one request and a stream of replies.
func HandleReplies[Req, Res any](mux *http.ServeMux, procedure string, serve func(context.Context, *Req, func(*Res) error) error) {
	handle(mux, procedure, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, req *Req, s *connect.ServerStream[Res]) error {
		return toConnect(serve(ctx, req, s.Send))
	}, handlerOptions))
}

// HandleRequests serves a procedure with a stream of requests and an empty reply.
func HandleRequests[Req any](mux *http.ServeMux, procedure string, serve func(context.Context, *connect.ClientStream[Req]) error) {
	handle(mux, procedure, connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, s *connect.ClientStream[Req]) (*Empty, error) {
		return &Empty{}, toConnect(serve(ctx, s))
	}, handlerOptions))
}
