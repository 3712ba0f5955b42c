package control

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/envd"
)

// maxRequest is more than a session's description and its token need.
const maxRequest = 1 << 20

// Sandbox is what the endpoint needs of any sandbox. Its methods are those of Client.
type Sandbox interface {
	Stop(context.Context, StopRequest) (receipt.Exit, error)
	DialPort(ctx context.Context, port uint16) (*net.TCPConn, error)
	Sync(context.Context) (api.Synced, error)
	Usage() Usage
	ShareMemory(left int64) (used int64)
}

// Session is what it needs of a session besides. As a handler, it serves the paths below EnvdPath.
type Session interface {
	http.Handler
	// Enter keeps the session from being idle until leave is called. Its context ends with the session.
	Enter(context.Context) (ctx context.Context, leave func(), err error)
	Begin(context.Context) error
	Command() []string
	Pause(context.Context) error
	Snapshot(context.Context, SnapshotRequest) error
	SetTimeout(time.Duration)
	ApplyLayer(context.Context, io.Reader) error
}

// NewServer returns the endpoint of a sandbox. session is nil if it is none.
func NewServer(box Sandbox, session Session) *http.Server {
	mux := http.NewServeMux()
	// inside counts a call as a session's activity.
	inside := func(next http.Handler) http.Handler {
		if session == nil {
			return next
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, leave, err := session.Enter(r.Context())
			if err != nil {
				Fail(w, err)
				return
			}
			defer leave()
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
	mux.Handle("POST "+stopPath, Handler(box.Stop))
	mux.Handle("POST "+UsagePath, Handler(func(context.Context, struct{}) (Usage, error) { return box.Usage(), nil }))
	mux.Handle("POST "+memoryPath, Handler(func(_ context.Context, left int64) (int64, error) { return box.ShareMemory(left), nil }))
	mux.Handle("POST "+wakePath, inside(action(func(context.Context, struct{}) error { return nil })))
	mux.Handle("POST "+SyncPath, inside(Handler(func(ctx context.Context, _ struct{}) (api.Synced, error) { return box.Sync(ctx) })))
	mux.Handle("POST "+PortsPath+"{port}", inside(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { connect(w, r, box) })))
	if session == nil {
		notSession := api.WithHint(api.Errorf(api.CodeInvalid, "the sandbox is not a session"), "start one with `grantfs run -d`")
		mux.HandleFunc(EnvdPath+"/", func(w http.ResponseWriter, r *http.Request) {
			r.URL.Path = r.URL.Path[len(EnvdPath):]
			envd.WriteError(w, r, notSession)
		})
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { Fail(w, notSession) })
	} else {
		mux.Handle(EnvdPath+"/", http.StripPrefix(EnvdPath, session))
		mux.Handle("POST "+beginPath, inside(action(func(ctx context.Context, _ struct{}) error { return session.Begin(ctx) })))
		mux.Handle("POST "+CommandPath, Handler(func(context.Context, struct{}) ([]string, error) { return session.Command(), nil }))
		mux.Handle("POST "+HoldPath, inside(action(func(ctx context.Context, _ struct{}) error {
			<-ctx.Done()
			return nil
		})))
		mux.Handle("POST "+pausePath, action(func(ctx context.Context, _ struct{}) error { return session.Pause(ctx) }))
		mux.Handle("POST "+snapshotPath, inside(action(session.Snapshot)))
		mux.Handle("POST "+timeoutPath, inside(action(func(_ context.Context, timeout time.Duration) error {
			session.SetTimeout(timeout)
			return nil
		})))
		mux.Handle("POST "+LayerPath, inside(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			Reply(w, struct{}{}, session.ApplyLayer(r.Context(), r.Body))
		})))
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	server.Protocols, server.HTTP2 = HTTP2()
	server.HTTP2.SendPingTimeout, server.HTTP2.PingTimeout = pingAfter, time.Minute
	return server
}

// Handler serves a call whose request and reply are JSON. An empty request is the zero value.
func Handler[In, Out any](serve func(context.Context, In) (Out, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var in In
		request := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		request.DisallowUnknownFields()
		if err := request.Decode(&in); err != nil && !errors.Is(err, io.EOF) {
			Fail(w, api.Errorf(api.CodeInvalid, "cannot read the request: %.300s", err))
			return
		}
		out, err := serve(r.Context(), in)
		Reply(w, out, err)
	})
}

func action[In any](act func(context.Context, In) error) http.Handler {
	return Handler(func(ctx context.Context, in In) (struct{}, error) { return struct{}{}, act(ctx, in) })
}

// Reply writes out, or else err.
func Reply[Out any](w http.ResponseWriter, out Out, err error) {
	if err != nil {
		Fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(out) // fails only if the caller has gone
}

// Fail writes an error as Client reads it.
func Fail(w http.ResponseWriter, err error) {
	failure := api.Flatten(err)
	if failure.Code == "" {
		failure.Code = api.CodeInternal
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(failure.Code.Status())
	_ = json.NewEncoder(w).Encode(failure) // fails only if the caller has gone
}

// connect joins a request's two bodies to a port.
func connect(w http.ResponseWriter, r *http.Request, box Sandbox) {
	port, err := grant.ParsePort(r.PathValue("port"))
	if err != nil {
		Fail(w, api.Errorf(api.CodeInvalid, "%v", err))
		return
	}
	conn, err := box.DialPort(r.Context(), port)
	if err != nil {
		Fail(w, err)
		return
	}
	defer conn.Close()
	defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
	go func() {
		if _, err := io.Copy(conn, r.Body); err == nil {
			_ = conn.CloseWrite() // the server may have closed already
		}
	}()
	out := flusher{w}
	if _, err := out.Write(nil); err == nil {
		_, _ = io.Copy(out, conn) // either side may end the connection in any way
	}
}

type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}

// EndRequestFirst is the ModifyResponse of a reverse proxy for r. Without it, a reply does not end until the caller has
// ended its request, which on a connection to a port may be waiting for just that.
func EndRequestFirst(r *http.Request) func(*http.Response) error {
	return func(resp *http.Response) error {
		if r.ProtoMajor == 2 { // the body of an HTTP/1 request cannot be closed while it is being read
			resp.Body = replyBody{resp.Body, r.Body}
		}
		return nil
	}
}

type replyBody struct {
	io.ReadCloser
	request io.Closer
}

func (b replyBody) Close() error { return errors.Join(b.request.Close(), b.ReadCloser.Close()) }
