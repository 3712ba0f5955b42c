package server

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/auth"
)

// ClientFor returns a client that calls the API as id without leaving this process. Each call is checked as any other is.
func (s *Server) ClientFor(id auth.Identity) *api.Client { return api.Through(inProcess{s, id}) }

// inProcess is a transport that calls the server's handler.
type inProcess struct {
	server *Server
	id     auth.Identity
}

func (t inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	identify := func() (auth.Identity, error) { return t.id, nil }
	ctx, cancel := context.WithCancel(context.WithValue(req.Context(), peerKey{}, identify))
	req = req.WithContext(ctx)
	if req.Body == nil {
		req.Body = http.NoBody
	}
	body, out := io.Pipe()
	w := &pipedReply{PipeWriter: out, header: http.Header{}, begun: make(chan int, 1)}
	context.AfterFunc(ctx, func() { out.CloseWithError(ctx.Err()) })
	go func() {
		defer cancel()
		defer req.Body.Close()
		defer func() {
			if cause := recover(); cause != nil { // as net/http does, so that one call cannot end grantd
				t.server.Log.Error("a call failed", "path", req.URL.Path, "error", fmt.Sprint(cause, string(debug.Stack())))
				w.WriteHeader(http.StatusInternalServerError)
			}
		}()
		t.server.ServeHTTP(w, req)
		w.WriteHeader(http.StatusOK)
		out.Close()
	}()
	return &http.Response{StatusCode: <-w.begun, Header: w.header, Body: body, Request: req}, nil
}

// pipedReply is an http.ResponseWriter whose body is read as it is written.
type pipedReply struct {
	*io.PipeWriter
	header http.Header
	once   sync.Once
	// begun receives the status.
	begun chan int
}

func (w *pipedReply) Header() http.Header { return w.header }

func (w *pipedReply) WriteHeader(status int) { w.once.Do(func() { w.begun <- status }) }

func (w *pipedReply) Flush() { w.WriteHeader(http.StatusOK) }

func (w *pipedReply) Write(p []byte) (int, error) {
	w.Flush()
	return w.PipeWriter.Write(p)
}
