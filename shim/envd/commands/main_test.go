package commands_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"

	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/commands"
)

func TestMain(m *testing.M) {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			_ = reaper.Reap() // a failure shows as a command that does not end
		}
	}()
	m.Run()
}

type fixture struct {
	*envd.Client
	t      testing.TB
	server *httptest.Server
}

// serve starts a server, behind a proxy if there is one.
func serve(t testing.TB, opts commands.Options, proxy func(w http.ResponseWriter, r *http.Request, next http.Handler)) *fixture {
	mux := http.NewServeMux()
	s := commands.New(opts)
	s.Register(mux)
	var handler http.Handler = mux
	if proxy != nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { proxy(w, r, mux) })
	}
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		s.Signal(syscall.SIGKILL)
		server.Close()
	})
	return &fixture{envd.NewClient(server.Client(), server.URL), t, server}
}

func sh(script string) []string { return []string{"sh", "-c", script} }

type result struct {
	status         int
	stdout, stderr string
	err            error
}

func (f *fixture) run(cmd envd.Command) result {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	status, err := f.Run(f.t.Context(), cmd)
	return result{status, stdout.String(), stderr.String(), err}
}

// start runs a command in the background. line returns its next line of output.
func (f *fixture) start(ctx context.Context, cmd envd.Command) (line func() string, done <-chan result) {
	from, to := io.Pipe()
	cmd.Stdout = to
	results := make(chan result, 1)
	go func() {
		status, err := f.Run(ctx, cmd)
		to.Close()
		results <- result{status: status, err: err}
	}()
	lines := make(chan string, 100) // so that a line that no test expects holds nothing up
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(from); scanner.Scan(); {
			lines <- strings.TrimSpace(scanner.Text())
		}
	}()
	return func() string { return <-lines }, results
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func hasEnded(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err != nil || bytes.Contains(stat, []byte(") Z "))
}
