package launch

import (
	"fmt"
	"io"
	"sync"

	"github.com/containerd/containerd/v2/pkg/cio"
	"golang.org/x/term"
)

// descriptor is a file, or what stands in front of one.
type descriptor interface{ Fd() uintptr }

// Input is where a sandbox's input comes from.
type Input interface {
	io.Reader
	descriptor
}

// streams joins a sandbox's standard streams to this process's, and tells when one of those has ended.
type streams struct {
	box        Sandbox
	inputEnded chan struct{}
	// abandoned is closed, by abandon, once nobody wants the sandbox's output any more.
	abandoned chan struct{}
	abandon   func()
}

func newStreams(box Sandbox) *streams {
	s := &streams{box: box, inputEnded: make(chan struct{}), abandoned: make(chan struct{})}
	s.abandon = sync.OnceFunc(func() { close(s.abandoned) })
	return s
}

func (s *streams) isAbandoned() bool {
	select {
	case <-s.abandoned:
		return true
	default:
		return false
	}
}

func (s *streams) creator() cio.Creator {
	var in io.Reader
	if s.box.Stdin != nil {
		in = input{s.box.Stdin, sync.OnceFunc(func() { close(s.inputEnded) })}
	}
	options := []cio.Opt{cio.WithStreams(in, output{s.box.Stdout, s.abandon}, output{s.box.Stderr, s.abandon})}
	if s.box.Terminal {
		options = append(options, cio.WithTerminal)
	}
	return cio.NewCreator(options...)
}

type input struct {
	from  io.Reader
	ended func()
}

func (in input) Read(p []byte) (int, error) {
	n, err := in.from.Read(p)
	if err != nil {
		in.ended()
	}
	return n, err
}

// output keeps accepting bytes after a failure, because the shim cannot finish until it has copied all output.
type output struct {
	to     io.Writer
	failed func()
}

func (out output) Write(p []byte) (int, error) {
	if _, err := out.to.Write(p); err != nil {
		out.failed()
	}
	return len(p), nil
}

// makeRaw hands every key, Ctrl-C included, to the sandbox's terminal.
func makeRaw(box Sandbox) (restore func(), err error) {
	if !box.Terminal || box.Stdin == nil {
		return func() {}, nil
	}
	fd := int(box.Stdin.Fd())
	state, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("cannot take over the terminal: %w", err)
	}
	return func() { _ = term.Restore(fd, state) }, nil // it fails only if the terminal has gone
}

// terminalSize returns the size that the sandbox's terminal should have, if it has one and the user has too.
func terminalSize(box Sandbox) (width, height int, ok bool) {
	stdout, _ := box.Stdout.(descriptor)
	for _, f := range []descriptor{stdout, box.Stdin} {
		if f == nil {
			continue
		}
		if width, height, err := term.GetSize(int(f.Fd())); box.Terminal && err == nil {
			return width, height, true
		}
	}
	return 0, 0, false
}
