package fusefs

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// The requests that the loop tells apart.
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

const (
	// relieveAfter is how often the reader is checked for being stuck in one request.
	relieveAfter = time.Millisecond
	// bulk is the size from which copying a request's bytes takes longer than finding another reader.
	bulk = 128 << 10
	// aloneAfter is how many requests in a row make a thread count as the mount's only user.
	aloneAfter = 8
)

// server answers the kernel. One goroutine, the reader, takes requests and answers them itself, because most take less
// time than waking another thread would. It is relieved by a new one before a slow request that might keep others
// waiting, in the middle of one that turns out slow, and before every request for as long as an earlier one is unanswered.
type server struct {
	device   *device
	log      *slog.Logger
	protocol *fuse.ProtocolServer
	inbox    *buffer // has room for any request, and belongs to the reader
	// caller is the thread that has made the last streak requests. Both belong to the reader.
	caller uint32
	streak int
	// answering keeps the device open for those who have yet to reply.
	answering sync.RWMutex
	// done is closed when the mount is gone and every request has been dealt with.
	done chan struct{}

	// turn is odd while the reader answers a request. Whoever makes it even again decides who reads next.
	turn atomic.Uint64
	// aside counts the requests that former readers are answering.
	aside    atomic.Int32
	watching atomic.Bool
}

// greet answers the kernel's first request, which settles what the two sides can do.
func (s *server) greet() error {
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

// read takes requests until it is relieved or the mount is gone.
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
	if n >= bulk {
		request := s.inbox
		s.inbox = newBuffer(maxIO)
		return request, n, nil
	}
	request := newBuffer(n)
	copy(request.bytes, s.inbox.bytes[:n])
	return request, n, nil
}

// answer reports whether the caller is still the reader.
func (s *server) answer(request []byte) bool {
	header := (*fuse.InHeader)(unsafe.Pointer(&request[0]))
	op, payload := header.Opcode, wanted(header)
	if op == opInterrupt { // see Tree.wait
		return true
	}
	if isWriteBack(request) {
		defer s.device.unanswered.Add(-1)
	}
	s.answering.RLock()
	defer s.answering.RUnlock()
	slow := op == opFsync || op == opFsyncDir || len(request)+payload >= bulk
	// Only read-ahead and write-back bring several requests of one thread at once.
	alone := s.alone(header.Pid) && op != opRead && !isWriteBack(request)
	turn := s.turn.Add(1)
	switch {
	case op == opForget || op == opBatchForget: // nobody waits for these, so nothing else would bound their number
		s.watch(turn)
	case slow && !alone || s.aside.Load() > 0:
		s.relieve(turn)
	default:
		s.watch(turn)
	}

	out := newBuffer(payload)
	defer out.free()
	n, failure := s.protocol.HandleRequest([][]byte{request}, [][]byte{out.bytes})
	if !failure.Ok() { // with no reply, the caller could not even be killed
		n = int(unsafe.Sizeof(fuse.OutHeader{}))
		*(*fuse.OutHeader)(unsafe.Pointer(&out.bytes[0])) = fuse.OutHeader{Length: uint32(n), Status: -int32(failure), Unique: header.Unique}
	}
	reader := s.turn.CompareAndSwap(turn, turn+1)
	if !reader {
		s.aside.Add(-1)
	}
	if n == 0 {
		return reader
	}
	// ENOENT means that the request was aborted.
	if _, errno := s.device.transfer(unix.SYS_WRITE, out.bytes[:n]); errno != 0 && errno != unix.ENOENT && errno != unix.ENODEV {
		s.log.Error("cannot answer the kernel", "opcode", op, "error", errno)
	}
	return reader
}

// alone notes who has made a request, and reports whether nobody else has lately.
func (s *server) alone(pid uint32) bool {
	if pid != 0 && pid != s.caller { // 0 is the kernel's own
		s.caller, s.streak = pid, 0
	}
	s.streak = min(s.streak+1, aloneAfter)
	return s.streak == aloneAfter
}

// wanted returns how many bytes of data the request that begins with h asks for. The library needs room for them even
// to refuse it.
func wanted(h *fuse.InHeader) int {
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

// relieve starts another reader, if the present one is still in that turn.
func (s *server) relieve(turn uint64) {
	if s.turn.CompareAndSwap(turn, turn+1) {
		s.aside.Add(1)
		go s.read()
	}
}

// watch sees to it that the reader is relieved if it stays in one request. An idle mount has no timer.
func (s *server) watch(turn uint64) {
	if s.watching.Swap(true) {
		return
	}
	time.AfterFunc(relieveAfter, func() {
		s.relieve(turn)
		s.watching.Store(false)
		if now := s.turn.Load(); now%2 == 1 {
			s.watch(now)
		}
	})
}
