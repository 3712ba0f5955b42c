package heap

import (
	"runtime"
	"testing"
)

const smallHeap = 24 << 20

func TestTheCollectorsGoalFollowsTheLiveHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	percents := make(chan int, 100)
	tuner{smallHeap, func(percent int) int {
		select {
		case percents <- percent:
		default: // the calls go on after the test
		}
		return 0
	}}.tune()
	for _, c := range []struct{ live, least, most int }{{2 * smallHeap, 20, 20}, {smallHeap * 2 / 3, 21, 50}, {0, 100, 100}} {
		heap := make([]byte, c.live)
		// Calls for earlier collections may come first.
		for calls, got := 0, 0; got < c.least || got > c.most; calls++ {
			if calls == 20 {
				t.Fatalf("with %d bytes live, the heap may grow by %d%%", c.live, got)
			}
			runtime.GC()
			got = <-percents
		}
		runtime.KeepAlive(heap)
	}
}

func TestTheUsersGOGCStands(t *testing.T) {
	t.Setenv("GOGC", "400")
	tuner{smallHeap, func(percent int) int {
		t.Errorf("the goal was set to %d%%", percent)
		return 0
	}}.tune()
}
