package fusefs

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// countingHandover counts the readers that it starts. Tests play those themselves, on a synctest clock.
type countingHandover struct {
	handover
	started atomic.Int32
}

func withHandover(t *testing.T, test func(t *testing.T, h *countingHandover)) {
	synctest.Test(t, func(t *testing.T) {
		h := new(countingHandover)
		h.startReader = func() { h.started.Add(1) }
		test(t, h)
	})
}

// answer takes that long over a request, and reports whether the reader stayed the same.
func (h *countingHandover) answer(e expectation, takes time.Duration) bool {
	turn := h.begin(e)
	time.Sleep(takes)
	return h.end(turn)
}

func TestQuickRequestsKeepTheirReaderAndLeaveNoTimer(t *testing.T) {
	withHandover(t, func(t *testing.T, h *countingHandover) {
		for i := range uint32(1000) {
			h.answer(expectation{thread: i}, handoverAfter/3)
		}
		time.Sleep(2 * handoverAfter)
		if h.started.Load() != 0 || h.timerSet.Load() {
			t.Errorf("%d readers were started, and a timer is set: %v", h.started.Load(), h.timerSet.Load())
		}
	})
}

func TestAStuckReaderIsReplacedAndSoIsEachOneWhileItIsStuck(t *testing.T) {
	withHandover(t, func(t *testing.T, h *countingHandover) {
		h.answer(expectation{}, time.Microsecond) // the timer is set for this request, not for the next
		stuck := h.begin(expectation{})
		time.Sleep(2 * handoverAfter)
		if n := h.started.Load(); n != 1 {
			t.Fatalf("%d readers were started", n)
		}
		if h.answer(expectation{}, 0) || h.started.Load() != 2 {
			t.Error("a request that might get stuck too was begun with no other reader")
		}
		if !h.answer(expectation{noReply: true}, 0) {
			t.Error("a request that nobody waits for got a goroutine of its own")
		}
		if h.end(stuck) {
			t.Error("the stuck reader goes on reading")
		}
		if !h.answer(expectation{}, 0) {
			t.Error("handovers go on with nobody stuck")
		}
	})
}

func TestASlowRequestIsHandedOverAtOnceUnlessNobodyCouldBeWaiting(t *testing.T) {
	withHandover(t, func(t *testing.T, h *countingHandover) {
		for i := 1; i <= aloneAfter; i++ {
			if kept := h.answer(expectation{thread: 1, slow: true}, 0); kept != (i == aloneAfter) {
				t.Errorf("request %d of one thread kept its reader: %v", i, kept)
			}
		}
		h.answer(expectation{}, 0) // the kernel's own requests do not count as another user's
		if !h.answer(expectation{thread: 1, slow: true}, 0) {
			t.Error("a lone thread's request was handed over")
		}
		if h.answer(expectation{thread: 1, slow: true, async: true}, 0) {
			t.Error("read-ahead keeps the next request waiting")
		}
		if h.answer(expectation{thread: 2, slow: true}, 0) {
			t.Error("a second thread keeps the first waiting")
		}
	})
}

func TestThereIsAlwaysOneReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h handover
		var readers sync.WaitGroup
		var reading, taken, finished atomic.Int32
		const requests = 5000
		read := func() {
			for {
				if reading.Add(1) > 1 {
					t.Error("two goroutines read at once")
				}
				time.Sleep(time.Microsecond)
				reading.Add(-1)
				if taken.Add(1) > requests {
					finished.Add(1)
					return
				}
				turn := h.begin(expectation{thread: rand.Uint32N(2), slow: rand.N(10) == 0, noReply: rand.N(3) == 0})
				time.Sleep(time.Duration(rand.IntN(3)) * handoverAfter) // so that answers race the timer
				if !h.end(turn) {
					return
				}
			}
		}
		h.startReader = func() { readers.Go(read) }
		h.startReader()
		time.Sleep(time.Hour)
		readers.Wait()
		if finished.Load() != 1 || h.formerReaders.Load() != 0 {
			t.Errorf("%d readers reached the end, and %d count as still answering", finished.Load(), h.formerReaders.Load())
		}
	})
}
