package memory

import (
	"math"
	"runtime"
	"testing"
)

const mib = 1 << 20

// limitOf returns a limit whose process has a heap of *heap bytes.
func limitOf(granted int64, heap *int64) *Limit {
	l := New(func() int64 { return granted })
	l.heap, l.collect = func() int64 { return *heap }, func() {}
	return l
}

func wantLeft(t *testing.T, l *Limit, want int64) {
	t.Helper()
	if got := l.Left(); got != want {
		t.Errorf("%d bytes are left, want %d", got, want)
	}
}

func TestParentAndChildShareOneLimit(t *testing.T) {
	parentHeap, childHeap := int64(100*mib), int64(50*mib)
	parent, child := limitOf(400*mib, &parentHeap), limitOf(400*mib, &childHeap)
	wantLeft(t, child, 250*mib)
	parent.Charge(child.Share(parent.Left()))
	child.Share(parent.Left())
	wantLeft(t, parent, 150*mib)
	wantLeft(t, child, 150*mib)
	childHeap += 151 * mib
	wantLeft(t, child, -mib)
}

func TestSmallAndLargeGrants(t *testing.T) {
	heap := int64(mib)
	wantLeft(t, limitOf(mib, &heap), 47*mib)
	unbounded := limitOf(math.MaxInt64, &heap)
	unbounded.Share(math.MaxInt64)
	if unbounded.Left() < math.MaxInt64/2 || unbounded.check() {
		t.Errorf("the largest grant has %d bytes left", unbounded.Left())
	}
}

func TestOnlyWhatIsStillKeptOverruns(t *testing.T) {
	l := New(func() int64 { return 0 })
	kept := make([]byte, 100*mib)
	runtime.GC()
	if !l.Watch(t.Context()) {
		t.Error("100 MiB did not overrun a limit of 64")
	}
	runtime.KeepAlive(kept)
	if l.check() || l.Left() < 0 {
		t.Errorf("once they were freed, %d bytes were left", l.Left())
	}
}
