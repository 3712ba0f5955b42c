// Package tee copies a container's standard output and error on their way to the client that asked for them.
//
// runc's service is given FIFOs in the bundle in place of the client's destinations. The tee reads those, and writes
// each byte to its keeper and then to the client, which sets the pace as it would without the tee.
package tee

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// keepTimeout bounds the wait for the end of an exited container's streams, which another in its pod may hold open.
	keepTimeout = 5 * time.Second
	// deliverTimeout is how long runc's service also waits for a client to take the last output.
	deliverTimeout = 10 * time.Second
	// maxTail is more than the pipes between an exited container and the tee can hold.
	maxTail = 4 << 20
)

// Tee is the copying of one container's output. The methods of a nil Tee do nothing.
type Tee struct {
	// stdin, stdout and stderr are what the client asked for.
	stdin, stdout, stderr string
	streams               []*stream
	client                *client
	// kept counts the streams that have yet to reach their keepers in full, and delivered those that have yet to reach the client.
	kept, delivered sync.WaitGroup
}

type stream struct {
	name api.Stream
	from *os.File
	// to is nil if the client wants no output.
	to *os.File
}

// Open changes a request so that the container's output passes through the tee. It must be followed by Close.
func Open(ctx context.Context, r *taskapi.CreateTaskRequest) (_ *Tee, err error) {
	t := &Tee{stdin: r.GetStdin(), stdout: r.GetStdout(), stderr: r.GetStderr()}
	t.client, err = openClient(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("cannot open the container's output: %w", err)
	}
	if t.client.logger != nil && !r.GetTerminal() {
		r.Stdin = "" // as runc's service has it
	}
	r.Stdout, err = t.addStream(r.GetBundle(), api.Stdout, t.client.stdout)
	if err == nil && !r.GetTerminal() {
		r.Stderr, err = t.addStream(r.GetBundle(), api.Stderr, t.client.stderr)
	}
	if err != nil {
		t.Close()
		return nil, fmt.Errorf("cannot make a FIFO for the container's output: %w", err)
	}
	return t, nil
}

func (t *Tee) addStream(bundle string, name api.Stream, to *os.File) (path string, _ error) {
	path = filepath.Join(bundle, "grantfs-"+string(name))
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return "", err
	}
	from, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err == nil {
		t.streams = append(t.streams, &stream{name, from, to})
	}
	return path, err
}

// Start begins to copy each stream to the writer that keeper returns, and closes that at the stream's end. runc's
// service must have created the container, since a FIFO that it has not opened seems to have ended.
func (t *Tee) Start(keeper func(api.Stream) io.WriteCloser) {
	for _, s := range t.streams {
		keep := keeper(s.name)
		t.kept.Add(1)
		t.delivered.Go(func() {
			tail := s.copy(keep)
			_ = keep.Close() // a keeper does not fail
			t.kept.Done()
			s.deliver(tail)
		})
	}
}

// copy passes the stream on until it ends. Once Drain has interrupted the client's side, it reads the rest for the keeper
// alone, and returns what the client still lacks.
func (s *stream) copy(keep io.Writer) (tail []byte) {
	from, buf := io.TeeReader(s.from, keep), make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buf)
		if readErr != nil {
			return nil
		}
		if s.to == nil {
			continue
		}
		// After any other failure the client has gone, and the container goes on without it.
		if written, err := s.to.Write(buf[:n]); errors.Is(err, os.ErrDeadlineExceeded) {
			rest, _ := io.ReadAll(io.LimitReader(from, maxTail)) // a failure ends the stream
			return append(buf[written:n], rest...)
		}
	}
}

// deliver gives the client the last of the stream, and then its end.
func (s *stream) deliver(tail []byte) {
	if len(tail) > 0 {
		_ = s.to.SetWriteDeadline(time.Time{}) // these fail only if the client has gone
		_, _ = s.to.Write(tail)
	}
	_ = s.to.Close()
}

// Drain returns once the keepers have all that an exited container wrote, even if the client has stopped reading.
func (t *Tee) Drain() {
	if t == nil {
		return
	}
	for _, s := range t.streams {
		_ = s.to.SetWriteDeadline(time.Now()) // fails for a plain file, which never blocks, and for a stream that has ended
	}
	wait(&t.kept, keepTimeout)
}

// Describe puts the client's own streams in a container's state, from which a client that attaches takes them.
func (t *Tee) Describe(state *taskapi.StateResponse) {
	if t != nil {
		state.Stdin, state.Stdout, state.Stderr = t.stdin, t.stdout, t.stderr
	}
}

// Close lets the client take what is left, and closes its side.
func (t *Tee) Close() {
	if t == nil {
		return
	}
	wait(&t.delivered, deliverTimeout)
	for _, s := range t.streams {
		_ = s.from.Close() // it was only read
	}
	t.client.close()
}

func wait(group *sync.WaitGroup, timeout time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}
