package tee

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/process"
	"github.com/containerd/fifo"
)

// client is where a client wants a container's output: in FIFOs, in a file, or passed to a logging program.
type client struct {
	// stdout and stderr are nil if that stream is not wanted.
	stdout, stderr *os.File
	logger         io.Closer
}

// openClient opens a request's destinations as runc's service would.
func openClient(ctx context.Context, r *taskapi.CreateTaskRequest) (*client, error) {
	uri, err := url.Parse(r.GetStdout())
	if err != nil {
		return nil, err
	}
	stdout, stderr := r.GetStdout(), r.GetStderr()
	switch uri.Scheme {
	case "", "fifo":
	case "binary", "binary-v2":
		return startLogger(ctx, r.GetID(), uri)
	case "file":
		stdout, stderr = uri.Path, uri.Path
		if err := createFile(uri.Path); err != nil {
			return nil, err
		}
	default:
		return nil, fmt.Errorf("the scheme %q is not fifo, file or binary", uri.Scheme)
	}
	c := new(client)
	c.stdout, err = openDestination(ctx, stdout)
	if err == nil && !r.GetTerminal() {
		c.stderr, err = openDestination(ctx, stderr)
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func startLogger(ctx context.Context, id string, uri *url.URL) (*client, error) {
	logger, err := process.NewBinaryIO(ctx, id, uri)
	if err != nil {
		return nil, err
	}
	// The logger shows its pipes only by attaching them to a command.
	var attached exec.Cmd
	logger.Set(&attached)
	c := &client{logger: logger}
	c.stdout, _ = attached.Stdout.(*os.File)
	c.stderr, _ = attached.Stderr.(*os.File)
	// Without its own copies of their other ends, the shim is not blocked by a logger that has died.
	if closer, ok := logger.(interface{ CloseAfterStart() error }); ok {
		err = closer.CloseAfterStart()
	}
	if err != nil || c.stdout == nil || c.stderr == nil {
		c.close()
		return nil, errors.Join(errors.New("cannot connect to the logging program"), err)
	}
	return c, nil
}

func createFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}

// openDestination opens a FIFO or a file for writing, or returns nil for no path. It opens a FIFO for reading too, so
// that output waits there for a client that has detached or is restarting.
func openDestination(ctx context.Context, path string) (*os.File, error) {
	if path == "" {
		return nil, nil
	}
	if isFIFO, err := fifo.IsFifo(path); err != nil {
		return nil, err
	} else if !isFIFO {
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	// This waits for the client to open its side, which it could not do after a short stream had ended.
	first, err := fifo.OpenFifo(ctx, path, syscall.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer first.Close()
	return os.OpenFile(path, os.O_RDWR, 0)
}

// close ignores failures: a stream that has ended is closed already.
func (c *client) close() {
	_, _ = c.stdout.Close(), c.stderr.Close()
	if c.logger != nil {
		_ = c.logger.Close()
	}
}
