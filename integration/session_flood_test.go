package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/shim/envd"
)

// floodRig returns root, who floods the service, and another user of it.
func floodRig(t rig.T, timeout time.Duration) (flooder, neighbour *serviceClient) {
	r := rig.New(t, rig.Options{Grantd: "policy: " + policyFile, Files: map[string]string{policyFile: ""}, Timeout: timeout})
	admit(r, "app", fmt.Sprintf("access: [{names: app, mint: {write: s3://demo, images: %q}}]\n", r.Busybox()))
	r.Grantd.Restart()
	flooder = newServiceClient(r)
	return flooder, flooder.as(strings.TrimSpace(r.ReadFile(credentialFile)))
}

func TestServiceFloods(t *testing.T) {
	flooder, neighbour := floodRig(t, 0)
	for name, test := range map[string]func(*testing.T, *serviceClient, func()){"creates": floodCreates, "commands": floodCommands, "output": floodOutput} {
		t.Run(name, func(t *testing.T) {
			flooder.Rig, neighbour.Rig = flooder.For(t), neighbour.For(t)
			test(t, flooder, func() {
				id := neighbour.create()
				neighbour.Check(neighbour.run(t.Context(), id, "sh", "-c", "mkdir -p outputs; echo served > outputs/"+name))
				neighbour.stop(id)
				neighbour.Holds("outputs/"+name, "served\n")
			})
		})
	}
	flooder.Rig = flooder.For(t)
	flooder.service.Stop()
	awaitNoSandbox(flooder.Rig)
}

// flood makes calls at once, and returns where their results arrive.
func flood(calls int, call func() error) <-chan error {
	results := make(chan error, calls)
	for range calls {
		go func() { results <- call() }()
	}
	return results
}

// wantResults takes results, each of which must have a code and a text.
func wantResults(t *testing.T, results <-chan error, count int, code api.Code, text string) {
	t.Helper()
	for i := range count {
		if err := <-results; api.CodeOf(err) != code || !strings.Contains(fmt.Sprint(err), text) {
			t.Fatalf("result %d of %d is %v, want %q with %q", i, count, err, code, text)
		}
	}
}

func floodCreates(t *testing.T, c *serviceClient, serveNeighbour func()) {
	const admitted, beyond = 256, 50
	// The registry keeps the starts waiting, so that their number does not depend on the machine's speed.
	waiting, answer := context.WithCancel(t.Context())
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-waiting.Done()
		http.NotFound(w, r)
	}))
	defer registry.Close()
	defer answer()
	results := flood(admitted+beyond, func() error {
		_, err := c.start(t.Context(), strings.TrimPrefix(registry.URL, "http://")+"/slow")
		return err
	})
	wantResults(t, results, beyond, api.CodeBusy, "256 of the caller's sandboxes are starting")
	serveNeighbour()
	answer()
	wantResults(t, results, admitted, api.CodeInvalid, "cannot pull")
	c.stop(c.create())
}

func floodCommands(t *testing.T, c *serviceClient, serveNeighbour func()) {
	const admitted, beyond = 100, 300
	id := c.create()
	results := flood(admitted+beyond, func() error { return c.run(t.Context(), id, "sleep", "601") })
	wantResults(t, results, beyond, api.CodeBusy, "which is the limit")
	c.Eventually("the others to run", func() bool { return len(c.PIDs("sleep", "601")) == admitted })
	serveNeighbour()
	c.stop(id)
	for range admitted {
		if <-results == nil {
			t.Error("a command that was killed ended well")
		}
	}
}

var bytesWritten = regexp.MustCompile(`wchar: (\d+)`)

func floodOutput(t *testing.T, c *serviceClient, serveNeighbour func()) {
	const total, buffered = 32 << 20, 8 << 20
	id := c.create()
	printed, stdout := io.Pipe()
	go func() {
		_, err := c.commands(id).Run(t.Context(), envd.Command{Args: []string{"head", "-c", strconv.Itoa(total), "/dev/zero"}, Stdout: stdout, Stderr: stdout})
		stdout.CloseWithError(err)
	}()
	written := func() (bytes int) {
		for _, pid := range c.PIDs("head", "/dev/zero") {
			bytes, _ = strconv.Atoi(bytesWritten.FindStringSubmatch(c.ReadFile(fmt.Sprintf("/proc/%d/io", pid)))[1])
		}
		return bytes
	}
	c.Eventually("the output to pile up", func() bool { return written() >= envd.Window/2 })
	serveNeighbour()
	c.Check(c.run(t.Context(), id, "true"))
	if bytes := written(); bytes == 0 || bytes > buffered {
		t.Errorf("with nobody reading, the command has ended or written %d bytes", bytes)
	}
	read, err := io.Copy(io.Discard, printed)
	c.Check(err)
	wantEqual(t, "the bytes that arrived", read, total)
	c.stop(id)
}

// BenchmarkServiceFloods times a user's command, and their create with a first command, alone and beside another's floods.
func BenchmarkServiceFloods(b *testing.B) {
	flooder, neighbour := floodRig(b, time.Hour)
	flooder.Rig.Proxy.SetDelay(20 * time.Millisecond)
	image, loud, quiet, m := flooder.Busybox(), flooder.create(), neighbour.create(), medians{}
	create := func(ctx context.Context) error {
		id, err := flooder.start(context.WithoutCancel(ctx), image)
		if err == nil {
			flooder.stop(id)
		}
		return err
	}
	floods := []struct {
		name    string
		callers int
		call    func(context.Context) error
	}{
		{"alone", 0, nil},
		{"output", 4, func(ctx context.Context) error { return flooder.run(ctx, loud, "yes") }},
		{"commands", 300, func(ctx context.Context) error { return flooder.run(ctx, loud, "true") }},
		{"creates", 32, create},
	}
	for b.Loop() {
		for _, f := range floods {
			ctx, stop := context.WithCancel(b.Context())
			var callers sync.WaitGroup
			for range f.callers {
				callers.Go(func() {
					for ctx.Err() == nil {
						if err := f.call(ctx); err != nil && api.CodeOf(err) != api.CodeBusy && !errors.Is(err, context.Canceled) {
							b.Errorf("the flood of %s: %v", f.name, err)
						}
					}
				})
			}
			for range 5 {
				time.Sleep(700 * time.Millisecond) // for the flood to build up, and a spare to start
				var id string
				m.time("create-"+f.name, func() {
					id = neighbour.create()
					neighbour.Check(neighbour.run(b.Context(), id, "true"))
				})
				neighbour.stop(id)
				for range 5 {
					m.time("command-"+f.name, func() { neighbour.Check(neighbour.run(b.Context(), quiet, "true")) })
				}
			}
			stop()
			callers.Wait()
		}
	}
	flooder.stop(loud)
	neighbour.stop(quiet)
	flooder.service.Stop()
	awaitNoSandbox(flooder.Rig)
	m.report(b)
}
