package commands

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/shim/envd"
)

const (
	// lingerTime is how long output is awaited after a command's exit, if a child of it has its pipes. It lets a filter
	// such as `> >(tee log)` finish.
	lingerTime = 200 * time.Millisecond
	// maxPipe is the most that a pipe or a terminal can hold.
	maxPipe = 1 << 20
)

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// stdio is the server's ends of a command's pipes, or of its terminal. Those that it lacks are nil.
type stdio struct {
	stdin, stdout, stderr, terminal *os.File
	// theirs are the command's ends.
	theirs []*os.File
}

func (s *stdio) openPipes(cmd *exec.Cmd, withInput bool) (err error) {
	var stdin, stdout, stderr *os.File
	defer func() { s.theirs = []*os.File{stdin, stdout, stderr} }()
	if s.stdout, stdout, err = os.Pipe(); err != nil {
		return err
	}
	if s.stderr, stderr, err = os.Pipe(); err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if withInput {
		stdin, s.stdin, err = os.Pipe()
		cmd.Stdin = stdin
	}
	return err
}

// openTerminal opens the terminal itself, because libraries leave it in blocking mode, where deadlines do not work.
func (s *stdio) openTerminal(cmd *exec.Cmd, size envd.Size) (err error) {
	if s.terminal, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return err
	}
	var number uint32
	err = control(s.terminal, func(fd int) (err error) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		return errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	})
	if err != nil {
		return err
	}
	name := fmt.Sprintf("/dev/pts/%d", number)
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(fd), name)
	s.theirs = []*os.File{theirs}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, theirs
	cmd.SysProcAttr.Setctty = true
	return s.resize(size)
}

// giveTo lets another user open the command's ends again, as /dev/stdout does.
func (s *stdio) giveTo(uid uint32) {
	for _, f := range s.theirs {
		_ = f.Chown(int(uid), -1) // the command can do without
	}
}

func (s *stdio) resize(size envd.Size) error {
	return control(s.terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}

func control(f *os.File, do func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) { failure = do(int(fd)) })
	return errors.Join(err, failure)
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // it may be nil, or closed already
	}
}

// pass copies the command's output to out. The function that it returns is for when the command has exited: it waits
// until all that the command wrote is in out.
func (s *stdio) pass(out *output) (finish func()) {
	var readers sync.WaitGroup
	if s.terminal != nil {
		readers.Go(func() { read(s.terminal, func(b []byte) { out.add(&envd.DataEvent{PTY: b}) }) })
	} else {
		readers.Go(func() { readPipe(s.stdout, func(b []byte) { out.add(&envd.DataEvent{Stdout: b}) }) })
		readers.Go(func() { readPipe(s.stderr, func(b []byte) { out.add(&envd.DataEvent{Stderr: b}) }) })
	}
	return func() {
		for _, f := range []*os.File{s.stdout, s.stderr, s.terminal} {
			_ = f.SetReadDeadline(time.Now().Add(lingerTime)) // it may be nil, or closed already
		}
		readers.Wait()
		closeAll(s.stdin, s.terminal)
	}
}

// readPipe discards what comes after read has returned. Closing the pipe would kill a background child that writes to it.
func readPipe(f *os.File, emit func([]byte)) {
	if ended := read(f, emit); ended {
		closeAll(f)
		return
	}
	go func() {
		defer f.Close()
		_, _ = io.Copy(io.Discard, f) // nobody waits for this
	}()
}

// read passes on what f gives until it ends. At f's deadline, it passes on what f holds by then, and stops.
func read(f *os.File, emit func([]byte)) (ended bool) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := f.Read(buffer[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return true
		}
		emit(slices.Clone(buffer[:n]))
	}
	if f.SetReadDeadline(time.Time{}) != nil {
		return true
	}
	for left := maxPipe; left > 0; {
		var n int
		err := control(f, func(fd int) (err error) {
			n, err = unix.Read(fd, buffer[:])
			return err
		})
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			break
		}
		emit(slices.Clone(buffer[:n]))
		left -= n
	}
	return false
}
