package fusefs

import (
	"sync/atomic"
	"time"
)

const (
	// handoverAfter is how long the reader may stay in one request before another takes over. It is checked at that
	// interval, so the longest delay is twice as much.
	handoverAfter = time.Millisecond
	// aloneAfter is how many requests in a row make a thread count as the mount's only user.
	aloneAfter = 8
)

// expectation is what is known of a request before it is answered.
type expectation struct {
	thread uint32 // 0 for the kernel's own requests
	slow   bool   // it takes longer than starting another reader does
	// async is set if its thread may send more before it is answered, as in read-ahead and write-back.
	async bool
	// noReply is set if nobody waits for it, so that only the reader's pace bounds the number of such requests.
	noReply bool
}

// handover decides which goroutine reads the kernel's requests.
//
// There is one reader at a time, and it answers requests itself, because most take less time than waking another thread
// would. It hands over to a new reader before a slow request that might keep others waiting, in the middle of one that
// turns out slow, and before every request for as long as a former reader is still answering one.
type handover struct {
	// startReader starts a goroutine that reads requests.
	startReader func()

	// thread has made the last streak requests. Both belong to the reader.
	thread uint32
	streak int

	// turn is odd while the reader answers a request. Whoever makes it even again decides who reads next: the reader
	// itself when it has finished, or a new one.
	turn atomic.Uint64
	// formerReaders counts those that are still answering their last request.
	formerReaders atomic.Int32
	timerSet      atomic.Bool
}

// begin is called by the reader before it answers a request. It returns the turn to pass to end.
func (h *handover) begin(e expectation) uint64 {
	alone := h.alone(e.thread) && !e.async
	turn := h.turn.Add(1)
	if !e.noReply && (e.slow && !alone || h.formerReaders.Load() > 0) {
		h.handOver(turn)
	} else {
		h.setTimer(turn)
	}
	return turn
}

// end is called when the answer is ready. It reports whether the caller is still the reader.
func (h *handover) end(turn uint64) bool {
	if h.turn.CompareAndSwap(turn, turn+1) {
		return true
	}
	h.formerReaders.Add(-1)
	return false
}

// alone notes who has made a request, and reports whether nobody else has lately.
func (h *handover) alone(thread uint32) bool {
	if thread != 0 && thread != h.thread {
		h.thread, h.streak = thread, 0
	}
	h.streak = min(h.streak+1, aloneAfter)
	return h.streak == aloneAfter
}

// handOver starts another reader, if the present one is still in that turn.
func (h *handover) handOver(turn uint64) {
	if h.turn.CompareAndSwap(turn, turn+1) {
		h.formerReaders.Add(1)
		h.startReader()
	}
}

// setTimer makes sure of a handover if the reader stays in one request. A busy mount sets one timer for each
// handoverAfter, not for each request, and an idle one has none.
func (h *handover) setTimer(turn uint64) {
	if h.timerSet.Swap(true) {
		return
	}
	time.AfterFunc(handoverAfter, func() {
		h.handOver(turn)
		h.timerSet.Store(false)
		if now := h.turn.Load(); now%2 == 1 {
			h.setTimer(now)
		}
	})
}
