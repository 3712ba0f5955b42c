// Package memory limits what a sandbox can make its shim, and the shims of its children, keep in memory.
//
// A cgroup cannot do this. At its limit the kernel would kill the one process that can publish the sandbox's work, and a
// shim may not make cgroups where systemd or the kubelet owns them. So the shim measures itself, and refuses to grow.
package memory

import (
	"context"
	"math"
	"runtime"
	"runtime/metrics"
	"sync/atomic"
	"time"
)

const (
	// least is the limit under a grant with less memory. The shim's buffers and listings need it in any run.
	least = 64 << 20
	// CheckEvery is how often the limit is checked, and a parent and its child tell each other what they use.
	CheckEvery = 250 * time.Millisecond
	// idleFactor keeps the collections that a full shim forces to a tenth of its time.
	idleFactor = 10
)

// Limit counts the process's live heap, and what has been charged for children. It is safe for concurrent use.
type Limit struct {
	granted func() int64
	// heap and collect are the runtime's, except in tests.
	heap    func() int64
	collect func()

	charged atomic.Int64
	// ceiling is the use at which the parent has nothing left.
	ceiling atomic.Int64
}

// New returns a limit of as many bytes as granted returns at any time.
func New(granted func() int64) *Limit {
	l := &Limit{granted: granted, heap: liveHeap, collect: runtime.GC}
	l.ceiling.Store(math.MaxInt64)
	return l
}

func liveHeap() int64 {
	live := [1]metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live[:])
	return int64(live[0].Value.Uint64())
}

// Size returns the limit in bytes.
func (l *Limit) Size() int64 { return max(least, l.granted()) }

// usable leaves a quarter of the limit for garbage, and for publishing.
func (l *Limit) usable() int64 { return l.Size() / 4 * 3 }

func (l *Limit) used() int64 { return l.heap() + l.charged.Load() }

// Left returns how many more bytes may be kept. If it is negative, the caller refuses what would keep more.
func (l *Limit) Left() int64 { return min(l.usable(), l.ceiling.Load()) - l.used() }

// Charge counts bytes that other processes use, or if it is negative no longer use.
func (l *Limit) Charge(bytes int64) { l.charged.Add(bytes) }

// Share makes the limit part of a parent's, which has left bytes left. It returns what the parent should charge.
func (l *Limit) Share(left int64) (used int64) {
	used = l.used()
	l.ceiling.Store(used + min(left, math.MaxInt64-used))
	return used
}

// Watch returns true once twice the usable bytes are in use, which takes growth of a kind that nothing refuses. It returns
// false when ctx ends.
func (l *Limit) Watch(ctx context.Context) (overrun bool) {
	for pause := CheckEvery; !overrun; {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
		began := time.Now()
		overrun = l.check()
		pause = max(CheckEvery, idleFactor*time.Since(began))
	}
	return true
}

func (l *Limit) check() (overrun bool) {
	if l.Left() >= 0 {
		return false
	}
	// Only a collection shows what has been freed, and a shim that refuses to grow may never start one.
	l.collect()
	return l.used()/2 > l.usable()
}
