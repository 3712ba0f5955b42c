package commands_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
	"weak"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/commands"
)

func TestRun(t *testing.T) {
	t.Setenv("INHERITED", "yes")
	t.Setenv("PATH", "/it's/the/image's:"+os.Getenv("PATH"))
	f := serve(t, commands.Options{}, nil)
	for name, c := range map[string]struct {
		cmd  envd.Command
		want result
	}{
		"status":    {envd.Command{Args: sh("echo out; echo err >&2; exit 3")}, result{status: 3, stdout: "out\n", stderr: "err\n"}},
		"signal":    {envd.Command{Args: sh("kill -9 $$")}, result{status: 137}},
		"no input":  {envd.Command{Args: []string{"cat"}}, result{}},
		"variables": {envd.Command{Args: sh("echo $INHERITED $A"), Env: []string{"A=1", "A=\xff="}}, result{stdout: "yes \xff=\n"}},
		"not UTF-8": {envd.Command{Args: []string{"printf", "%s|", "a\xffb", ""}}, result{stdout: "a\xffb||"}},
		"directory": {envd.Command{Args: []string{"pwd"}, Dir: "/usr"}, result{stdout: "/usr\n"}},
		"user":      {envd.Command{Args: sh("id -un >/dev/stdout"), User: "nobody", Dir: "/"}, result{stdout: "nobody\n"}},
		"login":     {envd.Command{Args: []string{"/bin/bash", "-l", "-c", "echo ${PATH%%:*}"}, Env: []string{"HOME=/nowhere"}}, result{stdout: "/it's/the/image's\n"}},
		"missing":   {envd.Command{Args: []string{"no-such"}}, result{status: 127, stderr: "grantfs: cannot run \"no-such\": no such file or directory\n"}},
		"not a program": {
			envd.Command{Args: []string{"/etc/passwd"}}, result{status: 126, stderr: "grantfs: cannot run \"/etc/passwd\": permission denied\n"},
		},
		"unread input": {envd.Command{Args: sh("head -c 1 >/dev/null"), Stdin: rand.Reader}, result{}},
		"end of input at a terminal": {
			envd.Command{Args: sh("cat >/dev/null"), Terminal: &envd.Size{}, Stdin: strings.NewReader("")}, result{},
		},
	} {
		if got := f.run(c.cmd); got != c.want {
			t.Errorf("%s: got %#v, want %#v", name, got, c.want)
		}
	}
	for want, cmd := range map[string]envd.Command{
		`cannot run a command in "/no/such": no such file`: {Args: sh(""), Dir: "/no/such"},
		`cannot act as "no-such"`:                          {Args: sh(""), User: "no-such"},
		`cannot set the variable "A"`:                      {Args: sh(""), Env: []string{"A"}},
		"NUL":                                              {Args: sh("\x00")},
		"no command":                                       {},
	} {
		if got := f.run(cmd); api.CodeOf(got.err) != api.CodeInvalid || !strings.Contains(got.err.Error(), want) {
			t.Errorf("got %v, want %q", got.err, want)
		}
	}
}

// breaking is a reply that breaks its connection in the middle of a write, after so many bytes.
type breaking struct {
	http.ResponseWriter
	left int
}

func (b *breaking) Write(data []byte) (int, error) {
	if b.left -= len(data); b.left < 0 {
		_, _ = b.ResponseWriter.Write(data[:len(data)/2]) // the connection is about to break anyway
		panic(http.ErrAbortHandler)
	}
	return b.ResponseWriter.Write(data)
}

func (b *breaking) Flush() { b.ResponseWriter.(http.Flusher).Flush() }

func TestBrokenConnectionsLoseNothing(t *testing.T) {
	var inputs, streams atomic.Int64
	f := serve(t, commands.Options{MaxAbsence: time.Hour}, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case r.URL.Path == envd.ProcessStart, r.URL.Path == envd.ProcessSendInput && inputs.Add(1)%2 == 1:
			w = &breaking{w, 0}
		case r.URL.Path == envd.ProcessConnect:
			streams.Add(1)
			w = &breaking{w, 700_000}
		}
		next.ServeHTTP(w, r)
	})
	data := make([]byte, 5*envd.Window)
	rand.Read(data)
	got := f.run(envd.Command{Args: sh("cat; exit 7"), Stdin: strings.NewReader(string(data))})
	if got.err != nil || got.status != 7 || got.stdout != string(data) || streams.Load() < 5 {
		t.Errorf("status %d, %v, %d of %d bytes, over %d streams", got.status, got.err, len(got.stdout), len(data), streams.Load())
	}
}

func TestTerminalAndSignals(t *testing.T) {
	f := serve(t, commands.Options{}, nil)
	sizes, signals := make(chan envd.Size), make(chan syscall.Signal)
	line, done := f.start(t.Context(), envd.Command{
		Args:     sh(`trap "stty size" WINCH; stty size </dev/tty; while :; do sleep 0.05; done`),
		Terminal: &envd.Size{Cols: 100, Rows: 30}, Resize: sizes, Signals: signals,
	})
	before := line()
	sizes <- envd.Size{Cols: 90, Rows: 20}
	after := line()
	signals <- syscall.SIGUSR1
	if got := <-done; before != "30 100" || after != "20 90" || got != (result{status: 128 + int(syscall.SIGUSR1)}) {
		t.Errorf("sizes %q and %q, then %+v", before, after, got)
	}
}

func TestTheEndOfTheContextKillsTheGroup(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	line, done := serve(t, commands.Options{}, nil).start(ctx, envd.Command{Args: sh("sleep 1000 & echo $!; wait")})
	child := line()
	cancel()
	if got := <-done; !errors.Is(got.err, context.Canceled) {
		t.Errorf("got %+v", got)
	}
	eventually(t, "the child ends", func() bool { return hasEnded(child) })
}

func TestFailedInputIsNotTheEndOfInput(t *testing.T) {
	got := serve(t, commands.Options{}, nil).run(envd.Command{Args: sh("cat; echo whole"), Stdin: iotest.ErrReader(io.ErrClosedPipe)})
	if !errors.Is(got.err, io.ErrClosedPipe) || got.stdout != "" {
		t.Errorf("got %+v", got)
	}
}

func TestACommandEndsWithoutItsOwner(t *testing.T) {
	gone := &api.Error{Code: api.CodeNotFound, Message: "no session dev", Hint: "start one"}
	statuses := make(chan int, 1)
	opts := commands.Options{MaxAbsence: time.Millisecond, Exited: func(_ []string, status int) { statuses <- status }}
	f := serve(t, opts, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path != envd.ProcessStart {
			envd.WriteError(w, r, gone)
			return
		}
		next.ServeHTTP(&breaking{w, 0}, r)
	})
	got := f.run(envd.Command{Args: []string{"yes"}})
	if e, ok := errors.AsType[*api.Error](got.err); !ok || *e != *gone {
		t.Errorf("got %#v, want %#v", got.err, gone)
	}
	if status := <-statuses; status != 137 {
		t.Errorf("status %d", status)
	}
}

func TestABackgroundChildNeitherDelaysTheEndNorDies(t *testing.T) {
	dir := t.TempDir()
	got := serve(t, commands.Options{}, nil).run(envd.Command{
		Args: sh("(until [ -e go ]; do sleep 0.02; done; head -c 300000 /dev/zero && touch done) & echo started"), Dir: dir,
	})
	if err := os.WriteFile(filepath.Join(dir, "go"), nil, 0o600); err != nil || got != (result{stdout: "started\n"}) {
		t.Fatalf("got %+v, %v", got, err)
	}
	eventually(t, "the child has written", func() bool {
		_, err := os.Stat(filepath.Join(dir, "done"))
		return err == nil
	})
}

func TestCommandsAreLimited(t *testing.T) {
	f := serve(t, commands.Options{MaxCommands: 1}, nil)
	input, endInput := io.Pipe()
	line, done := f.start(t.Context(), envd.Command{Args: sh("echo; cat"), Stdin: input})
	line()
	if got := f.run(envd.Command{Args: sh("")}); got.err == nil || !strings.Contains(got.err.Error(), "1 are running, which is the limit\n  hint:") {
		t.Errorf("got %+v", got)
	}
	endInput.Close()
	<-done
	if got := f.run(envd.Command{Args: sh("")}); got != (result{}) {
		t.Errorf("after the first has ended: %+v", got)
	}
}

func TestEndedCommandsDoNotPileUp(t *testing.T) {
	requests := make(chan weak.Pointer[envd.StartRequest], 10)
	f := serve(t, commands.Options{MaxAbsence: time.Hour, Prepare: func(req *envd.StartRequest, cmd *exec.Cmd) error {
		requests <- weak.Make(req)
		return commands.Prepare(req, cmd)
	}}, nil)
	large := []byte(`"` + strings.Repeat("x", envd.MaxMessage*3/4) + `"`)
	for _, dir := range []string{"/no/such", "/", "/", "/", "/"} {
		f.run(envd.Command{Args: []string{"true"}, Dir: dir, Extra: large})
	}
	refused, oldest := <-requests, <-requests
	eventually(t, "the server has let go of them", func() bool {
		runtime.GC()
		return refused.Value() == nil && oldest.Value() == nil
	})
}

func TestAProxySeesTheCommandAndPrepareReplacesIt(t *testing.T) {
	seen := make(chan []string, 2)
	opts := commands.Options{
		Prepare: func(req *envd.StartRequest, cmd *exec.Cmd) error {
			*cmd = *exec.Command("echo", string(req.Extra))
			return nil
		},
		Exited: func(args []string, _ int) { seen <- args },
	}
	f := serve(t, opts, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if args, ok, _ := envd.ReadStart(r); ok {
			seen <- args
		}
		next.ServeHTTP(w, r)
	})
	args := []string{"asked", "\xff"}
	if got := f.run(envd.Command{Args: args, User: "no-such", Dir: "/no/such", Extra: []byte(`{"a":1}`)}); got != (result{stdout: "{\"a\":1}\n"}) {
		t.Fatalf("got %+v", got)
	}
	if started, exited := <-seen, <-seen; !slices.Equal(started, args) || !slices.Equal(exited, args) {
		t.Errorf("started %q, exited %q", started, exited)
	}
}

func BenchmarkCommand(b *testing.B) {
	f := serve(b, commands.Options{}, nil)
	for b.Loop() {
		if got := f.run(envd.Command{Args: []string{"true"}}); got != (result{}) {
			b.Fatal(got)
		}
	}
}

func BenchmarkPipe(b *testing.B) {
	f := serve(b, commands.Options{}, nil)
	data := strings.Repeat("x", 32<<20)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if status, err := f.Run(b.Context(), envd.Command{Args: []string{"cat"}, Stdin: strings.NewReader(data)}); status != 0 || err != nil {
			b.Fatal(status, err)
		}
	}
}
