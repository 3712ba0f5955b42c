// Package first is a session's first process, `grantfs init`. It runs inside the sandbox, with no more rights than any
// command there, and serves commands and file calls to the shim.
package first

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/commands"
	"github.com/grantfs/grantfs/shim/envd/files"
)

// Attached is the shim's whole reply to a request for AttachPath.
const Attached = "HTTP/1.1 101 Switching Protocols\r\n\r\n"

// process is the state of the first process.
type process struct {
	// ended gets the status of the session's main command, if it has one.
	ended   chan int
	hasMain atomic.Bool
	// hasOwn is set once the session's own command, main or not, has the container's output.
	hasOwn atomic.Bool

	mu sync.Mutex
	// report, if it is set, tells the shim of a command's end.
	report func(receipt.Process)
}

// Run serves the shim at the run's socket until the session's main command ends, or all processes have after a SIGTERM.
// It returns the session's status.
func Run(socket string) (int, error) {
	if os.Getpid() != 1 {
		return 0, errors.New("init is the first process of a session, and only the shim starts it")
	}
	// Each thread counts against the grant's processes.
	runtime.GOMAXPROCS(min(2, runtime.GOMAXPROCS(0)))
	// Commands of the same user must not take over the connection, or their own would go unrecorded.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return 0, err
	}
	// A signal that is caught, unlike one that is ignored, has its usual effect on commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGPIPE)
	children, terminate := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	signal.Notify(terminate, syscall.SIGTERM)
	go func() {
		for range children {
			_ = reaper.Reap() // it fails only if there is no child
		}
	}()
	conn, err := attach(socket)
	if err != nil {
		return 0, fmt.Errorf("cannot reach the shim: %w", err)
	}
	p := &process{ended: make(chan int, 1)}
	go p.serve(conn)
	select {
	case status := <-p.ended:
		return status, nil
	case <-terminate:
	}
	// The shim kills what takes too long.
	_ = syscall.Kill(-1, syscall.SIGTERM) // it fails if there is nobody
	for busy() {
		select {
		case status := <-p.ended:
			return status, nil
		case <-time.After(10 * time.Millisecond):
		}
	}
	return p.mainStatus(), nil
}

// busy reports whether the sandbox has any process but this one.
func busy() bool { return !errors.Is(syscall.Kill(-1, 0), syscall.ESRCH) }

// mainStatus waits for the status of a main command that has ended. Without one it is 0.
func (p *process) mainStatus() int {
	if !p.hasMain.Load() {
		return 0
	}
	return <-p.ended
}

func attach(socket string) (net.Conn, error) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return nil, err
	}
	reply := make([]byte, len(Attached))
	_, err = io.WriteString(conn, "POST "+AttachPath+" HTTP/1.1\r\nHost: shim\r\nContent-Length: 0\r\n\r\n")
	if err == nil {
		_, err = io.ReadFull(conn, reply)
	}
	if err == nil && string(reply) != Attached {
		err = fmt.Errorf("it answered %q", reply)
	}
	return conn, err
}

func (p *process) serve(conn net.Conn) {
	procedures, mux := http.NewServeMux(), http.NewServeMux()
	commands.New(commands.Options{Exited: p.exited, Output: p.keepOutput}).Register(procedures)
	files.Register(procedures)
	mux.Handle(control.EnvdPath+"/", http.StripPrefix(control.EnvdPath, procedures))
	mux.Handle(SetUpPath, control.Handler(setUp))
	mux.Handle(BeginPath, control.Handler(p.begin))
	mux.Handle(BusyPath, control.Handler(func(context.Context, struct{}) (bool, error) { return busy(), nil }))
	mux.HandleFunc(ExitsPath, p.streamExits)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Hour}
	server.Protocols, server.HTTP2 = control.HTTP2()
	_ = server.Serve(control.Accepted(conn)) // the connection is served on after this returns
}

func setUp(_ context.Context, req SetUpRequest) (struct{}, error) {
	home := os.Getenv("HOME") // runc sets it from the image, if the spec does not
	os.Clearenv()
	for _, variable := range append([]string{"HOME=" + home}, req.Env...) {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return struct{}{}, fmt.Errorf("cannot set $%s: %w", name, err)
		}
	}
	return struct{}{}, cmp.Or(os.MkdirAll(req.Dir, 0o755), os.Chdir(req.Dir))
}

// begin starts the session's own command, whose output is the container's.
func (p *process) begin(_ context.Context, req BeginRequest) (struct{}, error) {
	cmd := exec.Command(req.Args[0], req.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: true}
	exits, err := reaper.Default.Start(cmd)
	if err != nil {
		return struct{}{}, api.Errorf(api.CodeInvalid, "cannot start the command: %v", err)
	}
	p.hasMain.Store(req.Main)
	p.hasOwn.Store(true)
	go func() {
		status, _ := reaper.Default.Wait(cmd, exits) // it fails only if the reaper is closed
		if req.Main {
			p.ended <- status
		}
	}()
	return struct{}{}, nil
}

// keepOutput makes commands' output the container's, which grantd keeps, unless the session has a command of its own.
func (p *process) keepOutput(e *envd.DataEvent) {
	if p.hasOwn.Load() {
		return
	}
	// A client gets the output whether or not this fails.
	switch {
	case len(e.Stderr) > 0:
		_, _ = os.Stderr.Write(e.Stderr)
	case len(e.PTY) > 0:
		_, _ = os.Stdout.Write(e.PTY)
	default:
		_, _ = os.Stdout.Write(e.Stdout)
	}
}

func (p *process) streamExits(w http.ResponseWriter, r *http.Request) {
	stream := http.NewResponseController(w)
	p.mu.Lock()
	_ = stream.Flush() // these fail only if the shim has died, and the sandbox with it
	p.report = func(process receipt.Process) {
		_ = json.NewEncoder(w).Encode(process)
		_ = stream.Flush()
	}
	p.mu.Unlock()
	<-r.Context().Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report = nil
}

func (p *process) exited(args []string, status int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.report != nil {
		p.report(receipt.Process{Command: args, Status: status})
	}
}
