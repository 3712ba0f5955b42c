// Package git runs git's plumbing, and reads and writes the streams of fast-export and fast-import.
package git

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Repo says where and how git runs.
type Repo struct {
	// Dir is the working directory.
	Dir string
	// Owner is who git runs as.
	Owner Owner
	env   []string
}

// overrides keep git from running hooks or daemons, and keep an index in one plain file that every git reads.
var overrides = []string{
	"core.hooksPath=/dev/null", "core.fsmonitor=false", "core.quotePath=true", "core.safecrlf=false", "core.ignoreStat=false",
	"core.splitIndex=false", "core.untrackedCache=false", "core.sparseCheckout=false",
	"index.sparse=false", "index.skipHash=false", "index.version=2", "index.threads=1",
}

// With returns r with more variables, each of the form NAME=VALUE.
func (r Repo) With(env ...string) Repo {
	r.env = slices.Concat(r.env, env)
	return r
}

// Private returns the bare repository at dir, in which git heeds no configuration of the user's or the system's.
func Private(dir string, owner Owner) Repo {
	return Repo{Dir: dir, Owner: owner}.With("GIT_DIR="+dir,
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_COUNT=0", "GIT_CONFIG_PARAMETERS=")
}

// Init makes the private repository r, unless it exists. format is sha1 or sha256.
func (r Repo) Init(ctx context.Context, format string) error {
	if _, err := os.Stat(filepath.Join(r.Dir, "objects")); err == nil {
		return nil // git makes that last
	}
	if err := r.Owner.MkdirAll(r.Dir); err != nil {
		return err
	}
	_, err := r.Text(ctx, "init", "--quiet", "--bare", "--template=", "--object-format="+format)
	return err
}

// Borrow lets the private repository r read the objects of the git directory lender, as far back as that has history.
// The link is relative, so that both can move together.
func (r Repo) Borrow(lender string) error {
	shallow, err := Shallow(lender)
	if err == nil && shallow != "" {
		err = r.Owner.Replace(filepath.Join(r.Dir, "shallow"), shallow)
	}
	if err != nil {
		return err
	}
	link, err := filepath.Rel(filepath.Join(r.Dir, "objects"), filepath.Join(lender, "objects"))
	if err != nil {
		return err
	}
	return r.Owner.Replace(filepath.Join(r.Dir, "objects", "info", "alternates"), link+"\n")
}

// Shallow returns the list of commits whose parents a git directory lacks. It is empty unless that is a shallow clone.
func Shallow(dir string) (string, error) {
	list, err := os.ReadFile(filepath.Join(dir, "shallow"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(list), err
}

// redirects reports whether a variable could lead git to another repository, as it does when a hook starts grantfs.
func redirects(variable string) bool {
	return strings.HasPrefix(variable, "GIT_") && !strings.HasPrefix(variable, "GIT_CONFIG_") && !strings.HasPrefix(variable, "GIT_EXEC_PATH=")
}

// Error is a git command that failed.
type Error struct {
	Command, Stderr string
	Status          int
}

func (e *Error) Error() string {
	return fmt.Sprintf("git %s failed: %s", e.Command, cmp.Or(e.Stderr, fmt.Sprint("status ", e.Status)))
}

// SaidNo reports whether err is the status 1 with which many commands answer a question.
func SaidNo(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Status == 1
}

// Run runs a command to its end. in and out may be nil.
func (r Repo) Run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	var all []string
	for _, setting := range overrides {
		all = append(all, "-c", setting)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", append(all, args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = r.Dir, in, out, &stderr
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), redirects), []string{"GIT_OPTIONAL_LOCKS=0"}, r.Owner.env, r.env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: r.Owner.credential}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that git removes its lock files
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return &Error{Command: args[0], Stderr: strings.TrimSpace(stderr.String()), Status: exit.ExitCode()}
	}
	return err
}

// Text returns a command's output without its last newline.
func (r Repo) Text(ctx context.Context, args ...string) (string, error) {
	return r.Filter(ctx, "", args...)
}

// Filter is Text for a command that reads input.
func (r Repo) Filter(ctx context.Context, input string, args ...string) (string, error) {
	var out strings.Builder
	err := r.Run(ctx, strings.NewReader(input), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// Paths passes paths to a command and returns those that it prints. args must make it end each with a NUL.
func (r Repo) Paths(ctx context.Context, paths []string, args ...string) ([]string, error) {
	var in, out strings.Builder
	for _, path := range paths {
		in.WriteString(path + "\x00")
	}
	err := r.Run(ctx, strings.NewReader(in.String()), &out, args...)
	return strings.FieldsFunc(out.String(), func(c rune) bool { return c == 0 }), err
}

// Setting returns the value of a configuration key, or "" if it is not set.
func (r Repo) Setting(ctx context.Context, key string) (string, error) {
	value, err := r.Text(ctx, "config", "--get", key)
	if SaidNo(err) {
		return "", nil
	}
	return value, err
}

// read passes a command's output to consume, which reads all of it unless it fails.
func (r Repo) read(ctx context.Context, consume func(*bufio.Reader) error, args ...string) error {
	output, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(r.Run(ctx, nil, w, args...))
	}()
	err := consume(bufio.NewReaderSize(output, pipeSize))
	output.Close()
	<-done
	return err
}

// write gives a command the input that produce writes.
func (r Repo) write(ctx context.Context, produce func(*bufio.Writer) error, out io.Writer, args ...string) error {
	input, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- r.Run(ctx, input, out, args...)
		input.Close()
	}()
	buffered := bufio.NewWriterSize(w, pipeSize)
	err := produce(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	w.Close()
	if failure := <-done; err == nil || errors.Is(err, io.ErrClosedPipe) {
		return cmp.Or(failure, err)
	}
	return err
}

// pipeSize is what Linux buffers in a pipe.
const pipeSize = 64 << 10
