package session

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/session/first"
)

const (
	// maxCalls leaves room on the connection for the shim's own.
	maxCalls = control.MaxStreams - 10
	// maxLoggedCommand bounds what one command adds to the receipt.
	maxLoggedCommand = 16 << 10
	// drainTimeout bounds the wait for the end of a connection whose process has died.
	drainTimeout = time.Second
	// exitTimeout is how long a container may take to exit after its first process has closed the connection.
	exitTimeout = time.Minute
)

// link is the connection to the first process, which is as untrusted as the rest of the sandbox.
type link struct {
	claimed atomic.Bool
	// attached is closed once client and proxy are set.
	attached chan struct{}
	client   control.Client
	proxy    *httputil.ReverseProxy
	slots    *semaphore.Weighted
	// closed ends when the first process has gone, and all that it reported is in the log.
	closed context.Context
	close  context.CancelFunc
}

func (l *link) init() {
	l.attached, l.slots = make(chan struct{}), semaphore.NewWeighted(maxCalls)
	l.closed, l.close = context.WithCancel(context.Background())
}

func (l *link) drain() {
	if l.claimed.Load() {
		select {
		case <-l.closed.Done():
		case <-time.After(drainTimeout):
		}
	}
	l.close()
}

// Attach takes over the connection of a request for first.AttachPath. Only the first one counts: nothing else runs in the
// sandbox before it.
func (s *Session) Attach(w http.ResponseWriter, _ *http.Request) {
	if s.link.claimed.Swap(true) {
		control.Fail(w, api.Errorf(api.CodeDenied, "the session has its first process"))
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	var exits io.ReadCloser
	if err == nil {
		exits, err = s.link.attach(conn)
	}
	s.follow(exits, err)
}

// Adopt is Attach for a first process that made its request before the session began, and so has yet to be set up.
func (s *Session) Adopt(ctx context.Context, conn net.Conn, setUp first.SetUpRequest) error {
	s.link.claimed.Store(true)
	exits, err := s.link.attach(conn)
	if err == nil {
		_, err = control.Call[struct{}](ctx, s.link.client, first.SetUpPath, setUp)
	}
	go s.follow(exits, err)
	return err
}

// follow opens the session to calls, unless attaching failed with err, and logs exits for as long as the first process lives.
func (s *Session) follow(exits io.ReadCloser, err error) {
	if err == nil {
		s.SetTimeout(s.opts.Timeout) // restoring may have taken long
		s.update(func() { s.active = time.Now() })
		close(s.link.attached)
		go s.keepTime()
		err = s.logExits(exits)
		_ = exits.Close() // it has ended
	}
	s.link.close()
	select {
	case <-s.life.Done():
		return
	case <-time.After(exitTimeout):
	}
	// Without the connection, nothing could reach the sandbox.
	if failure := s.opts.Container.Signal(syscall.SIGKILL); failure != nil {
		slog.Error("cannot kill a session that has lost its first process", "error", errors.Join(failure, err))
	}
}

// attach returns the stream of exits.
func (l *link) attach(conn net.Conn) (io.ReadCloser, error) {
	context.AfterFunc(l.closed, func() { _ = conn.Close() })
	if _, err := io.WriteString(conn, first.Attached); err != nil {
		return nil, err
	}
	// A frozen process answers no ping, so this transport sends none.
	transport := &http.Transport{DisableCompression: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	transport.Protocols, transport.HTTP2 = control.HTTP2()
	only, err := transport.NewClientConn(l.closed, "http", "sandbox:80")
	if err != nil {
		return nil, err
	}
	l.client = control.Client{Transport: only, URL: "http://sandbox"}
	l.proxy = &httputil.ReverseProxy{
		Transport: only, FlushInterval: -1, BufferPool: envd.Buffers, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			u := r.Out.URL
			u.Scheme, u.Host, u.Path, u.RawPath = "http", "sandbox", control.EnvdPath+u.Path, ""
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, _ error) {
			r.URL.Path = strings.TrimPrefix(r.URL.Path, control.EnvdPath)
			envd.WriteError(w, r, errEnded)
		},
	}
	resp, err := l.client.Send(l.closed, http.MethodPost, first.ExitsPath, nil)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// ServeHTTP passes a call of envd's protocol to the first process, once any command that it starts is in the log.
func (s *Session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, leave, err := s.Enter(r.Context())
	if err != nil {
		envd.WriteError(w, r, err)
		return
	}
	defer leave()
	if !s.link.slots.TryAcquire(1) {
		envd.WriteError(w, r, api.WithHint(api.Errorf(api.CodeBusy, "the sandbox has %d calls under way, which is the limit", maxCalls), "wait for some to end"))
		return
	}
	defer s.link.slots.Release(1)
	args, starts, err := envd.ReadStart(r)
	if err == nil && starts {
		err = s.logStart(args)
	}
	if err != nil {
		envd.WriteError(w, r, err)
		return
	}
	s.use()
	proxy := *s.link.proxy
	proxy.ModifyResponse = control.EndRequestFirst(r)
	proxy.ServeHTTP(w, r)
}

// logStart records a command, unless that is the session's own, which was recorded with its container.
func (s *Session) logStart(args []string) error {
	if s.opts.Role == api.CommandAttached && slices.Equal(args, s.opts.Command) && s.beginOwn() {
		s.update(func() { s.ownRuns = true })
		return nil
	}
	err := s.opts.Run.Log().Once(receipt.Event{Kind: receipt.Exec, Target: s.opts.ID, Process: &receipt.Process{Command: abridge(args)}})
	if err != nil {
		return fmt.Errorf("cannot start a command that the run's log has no room for: %w", err)
	}
	return nil
}

func (s *Session) logExits(stream io.Reader) error {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, 6*envd.MaxMessage) // JSON may spell one byte with six
	for lines.Scan() {
		var reported receipt.Process
		if err := json.Unmarshal(lines.Bytes(), &reported); err != nil {
			return err
		}
		own := false
		s.update(func() {
			own = s.ownRuns && slices.Equal(reported.Command, s.opts.Command)
			s.ownRuns, s.active = s.ownRuns && !own, time.Now()
		})
		if !own {
			process := &receipt.Process{Command: abridge(reported.Command), Status: reported.Status}
			_ = s.opts.Run.Log().Once(receipt.Event{Kind: receipt.Exited, Target: s.opts.ID, Process: process}) // it records no access
		}
	}
	return lines.Err()
}

// abridge returns a command as a receipt keeps it: in UTF-8, and ending in the digest of the whole if it is long.
func abridge(args []string) (kept []string) {
	left := maxLoggedCommand
	for _, arg := range args {
		kept = append(kept, strings.ToValidUTF8(arg[:min(len(arg), left)], "\uFFFD"))
		left -= len(arg) + 1
		if left < 0 {
			return append(kept, fmt.Sprintf("… (sha256 %x)", sha256.Sum256([]byte(strings.Join(args, "\x00")))))
		}
	}
	return kept
}
