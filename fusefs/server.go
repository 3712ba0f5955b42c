package fusefs

import (
	"errors"
	"log/slog"
	"sync"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These are the opcodes that the server tells apart. go-fuse does not export them.
const (
	opForget      = 2
	opRead        = 15
	opWrite       = 16
	opFsync       = 20
	opGetXAttr    = 22
	opListXAttr   = 23
	opReadDir     = 28
	opFsyncDir    = 30
	opInterrupt   = 36
	opIoctl       = 39
	opBatchForget = 42
	opReadDirPlus = 44
)

// largeIO is the size from which copying a request's bytes takes longer than starting another reader.
const largeIO = 128 << 10

// server answers the kernel. It takes the place of go-fuse's own loop, in which most of a request's time goes into
// waking threads.
type server struct {
	device   *device
	log      *slog.Logger
	protocol *fuse.ProtocolServer
	handover handover
	inbox    *buffer // has room for any request, and belongs to the reader
	// answering keeps the device open for those who have yet to reply.
	answering sync.RWMutex
	// done is closed when the mount is gone and every request has been dealt with.
	done chan struct{}
}

func newServer(device *device, protocol *fuse.ProtocolServer, log *slog.Logger) *server {
	s := &server{device: device, log: log, protocol: protocol, inbox: newBuffer(maxIO), done: make(chan struct{})}
	s.handover.startReader = func() { go s.read() }
	return s
}

// handshake answers the kernel's first request, in which the two sides agree on what they can do.
func (s *server) handshake() error {
	if err := unix.SetNonblock(s.device.fd, true); err != nil {
		return err
	}
	in, out := make([]byte, headroom), make([]byte, headroom)
	n, err := s.device.read(in)
	if err == nil {
		n, _ = s.protocol.HandleRequest([][]byte{in[:n]}, [][]byte{out})
		_, err = s.device.file.Write(out[:n])
	}
	return err
}

// read takes requests until it has handed over, or the mount is gone.
func (s *server) read() {
	for reader := true; reader; {
		request, n, err := s.next()
		if err != nil {
			if !errors.Is(err, unix.ENODEV) {
				s.log.Error("cannot read the kernel's requests", "error", err)
			}
			s.answering.Lock()
			defer s.answering.Unlock()
			_ = s.device.file.Close()
			close(s.done)
			return
		}
		reader = s.answer(request.bytes[:n])
		request.free()
	}
}

// next returns a request in a buffer of its own.
func (s *server) next() (*buffer, int, error) {
	n, err := s.device.read(s.inbox.bytes)
	if err != nil {
		return nil, 0, err
	}
	if n >= largeIO {
		request := s.inbox
		s.inbox = newBuffer(maxIO)
		return request, n, nil
	}
	request := newBuffer(n)
	copy(request.bytes, s.inbox.bytes[:n])
	return request, n, nil
}

// answer replies to a request, and reports whether the caller is still the reader.
func (s *server) answer(request []byte) bool {
	header := (*fuse.InHeader)(unsafe.Pointer(&request[0]))
	op, payload := header.Opcode, replySize(header)
	if op == opInterrupt { // signals do not end a wait; see dircache.Monitor.Wait
		return true
	}
	if isWriteBack(request) {
		defer s.device.unanswered.Add(-1)
	}
	s.answering.RLock()
	defer s.answering.RUnlock()
	turn := s.handover.begin(expectation{
		thread:  header.Pid,
		slow:    op == opFsync || op == opFsyncDir || len(request)+payload >= largeIO,
		async:   op == opRead || isWriteBack(request),
		noReply: op == opForget || op == opBatchForget,
	})

	out := newBuffer(payload)
	defer out.free()
	n, failure := s.protocol.HandleRequest([][]byte{request}, [][]byte{out.bytes})
	if !failure.Ok() { // with no reply, the caller could not even be killed
		n = int(unsafe.Sizeof(fuse.OutHeader{}))
		*(*fuse.OutHeader)(unsafe.Pointer(&out.bytes[0])) = fuse.OutHeader{Length: uint32(n), Status: -int32(failure), Unique: header.Unique}
	}
	reader := s.handover.end(turn)
	if n == 0 {
		return reader
	}
	// ENOENT means that the request was aborted.
	if _, errno := s.device.transfer(unix.SYS_WRITE, out.bytes[:n]); errno != 0 && errno != unix.ENOENT && errno != unix.ENODEV {
		s.log.Error("cannot answer the kernel", "opcode", op, "error", errno)
	}
	return reader
}

// replySize returns how many bytes of data the request that begins with h asks for. The library needs room for them even
// to refuse it.
func replySize(h *fuse.InHeader) int {
	switch request := unsafe.Pointer(h); h.Opcode {
	case opRead, opReadDir, opReadDirPlus:
		return int((*fuse.ReadIn)(request).Size)
	case opGetXAttr, opListXAttr:
		return int((*fuse.GetXAttrIn)(request).Size)
	case opIoctl:
		return int((*fuse.IoctlIn)(request).OutSize)
	}
	return 0
}
