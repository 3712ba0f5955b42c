package prompt

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// pollEvery is how often a read of the answer looks whether the question still stands.
const pollEvery = 50 * time.Millisecond

const (
	enterAlternate = "\x1b[?1049h"
	leaveAlternate = "\x1b[?1049l"
	// endSequences ends any sequence that the sandbox has left open, and the modes in which a terminal draws nothing or
	// takes other sequences: synchronized output, the printer's, Tektronix and VT52.
	endSequences = "\x18\x1b\\\x1b[?2026l\x1b[4i\x1b\x03\x1b<"
	// blank undoes the modes by which the sandbox could hide, garble or misplace a part of the question: attributes,
	// character sets, margins, origin, wrapping and insertion. It then clears the screen.
	blank = "\x1b[0m\x1b(B\x0f\x1b[?69l\x1b[r\x1b[?6l\x1b[?7h\x1b[4l\x1b[2J\x1b[H"
)

// Terminal is the user's terminal, which a sandbox has except while a question is open.
type Terminal struct {
	in, stdout, stderr *os.File
	// fd is that of in.
	fd int
	// initial is the terminal's state before the sandbox had it.
	initial *term.State

	// A question holds both locks. The sandbox holds one for each read or write.
	input, output sync.Mutex
	// alternate, which output guards, is whether the sandbox seems to be using the alternate screen.
	alternate bool
}

// Open returns nil unless these streams are a terminal on which the sandbox can be silenced. Standard output may also be
// a file, but not a pipe: the program at its other end could write the sandbox's bytes over a question.
func Open(stdin, stdout, stderr *os.File) *Terminal {
	initial, err := term.GetState(int(stdin.Fd()))
	if err != nil || !term.IsTerminal(int(stderr.Fd())) {
		return nil
	}
	if info, err := stdout.Stat(); err != nil || !info.Mode().IsRegular() && info.Mode()&os.ModeCharDevice == 0 {
		return nil
	}
	return &Terminal{in: stdin, fd: int(stdin.Fd()), stdout: stdout, stderr: stderr, initial: initial}
}

// Stream is one of the terminal's streams, for the sandbox. It waits while a question is open.
type Stream struct {
	t    *Terminal
	file *os.File
}

// Streams returns the streams to give the sandbox in place of those that Open was given.
func (t *Terminal) Streams() (stdin, stdout, stderr *Stream) {
	return &Stream{t, t.in}, &Stream{t, t.stdout}, &Stream{t, t.stderr}
}

// Fd returns the descriptor, for the terminal's mode and size.
func (s *Stream) Fd() uintptr { return s.file.Fd() }

func (s *Stream) Write(p []byte) (int, error) {
	s.t.output.Lock()
	defer s.t.output.Unlock()
	if on, off := bytes.LastIndex(p, []byte(enterAlternate)), bytes.LastIndex(p, []byte(leaveAlternate)); on != off {
		s.t.alternate = on > off
	}
	return s.file.Write(p)
}

// Read waits for input without the lock and reads it with the lock, so that it never takes a key of an answer.
func (s *Stream) Read(p []byte) (int, error) {
	for {
		s.t.readable(-time.Millisecond)
		s.t.input.Lock()
		if s.t.readable(0) {
			defer s.t.input.Unlock()
			return s.file.Read(p)
		}
		s.t.input.Unlock()
	}
}

// readable reports whether a read of the input would return at once, after waiting up to timeout, or for ever if that is negative.
func (t *Terminal) readable(timeout time.Duration) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(t.fd), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
	return n > 0 || err != nil && !errors.Is(err, unix.EINTR)
}

// inBackground reports whether the shell has given the terminal to another job. Using it would then stop this process.
func (t *Terminal) inBackground() bool {
	group, err := unix.IoctlGetInt(t.fd, unix.TIOCGPGRP)
	return err == nil && group != unix.Getpgrp()
}

// takeOver keeps the sandbox from the terminal while use runs, and gives that an empty screen and raw keys. Reading ends with ctx.
func (t *Terminal) takeOver(ctx context.Context, use func(io.ReadWriter) error) error {
	t.output.Lock()
	defer t.output.Unlock()
	t.input.Lock()
	defer t.input.Unlock()
	state, err := term.MakeRaw(t.fd)
	if err != nil {
		return err
	}
	enter, leave := enterAlternate, leaveAlternate
	if t.alternate {
		enter, leave = "", blank
	}
	_, err = io.WriteString(t.stderr, endSequences+enter+blank)
	if err == nil {
		err = use(screen{t.stderr, ctx, t})
	}
	_, leaveErr := io.WriteString(t.stderr, leave)
	// What is left of an answer is not for the sandbox.
	return errors.Join(err, leaveErr, t.discardInput(), term.Restore(t.fd, state))
}

func (t *Terminal) discardInput() error {
	return unix.IoctlSetInt(t.fd, unix.TCFLSH, unix.TCIFLUSH)
}

// screen is the terminal during a question.
type screen struct {
	io.Writer
	ctx context.Context
	t   *Terminal
}

func (s screen) Read(p []byte) (int, error) {
	for s.ctx.Err() == nil {
		if s.t.readable(pollEvery) {
			return s.t.in.Read(p)
		}
	}
	return 0, s.ctx.Err()
}
