package dircache

import (
	"context"
	"sync"
	"syscall"
	"time"
)

// waitTick is how often a waiting operation checks its deadlines, and whether its thread has been killed.
const waitTick = 50 * time.Millisecond

// Waiter is the thread on whose behalf an operation waits.
type Waiter interface {
	// Killed reports whether the thread has a fatal signal pending.
	Killed() bool
}

// Monitor is the lock of a whole tree, with a way to wait for progress.
type Monitor struct {
	sync.Mutex
	ctx    context.Context
	cancel context.CancelFunc
	// progress is closed and replaced by Broadcast.
	progress chan struct{}
}

func newMonitor() *Monitor {
	ctx, cancel := context.WithCancel(context.Background())
	return &Monitor{ctx: ctx, cancel: cancel, progress: make(chan struct{})}
}

// Context ends at Stop. It does not need the lock.
func (m *Monitor) Context() context.Context { return m.ctx }

// Err returns the error with which operations fail after Stop, and nil until then. It does not need the lock.
func (m *Monitor) Err() error {
	if m.ctx.Err() != nil {
		return syscall.EACCES
	}
	return nil
}

// Stop ends all requests, and fails all waits from now on.
func (m *Monitor) Stop() {
	m.cancel()
	m.Broadcast()
}

// Broadcast wakes everyone who waits.
func (m *Monitor) Broadcast() {
	close(m.progress)
	m.progress = make(chan struct{})
}

// Wait releases the lock until the next Broadcast, or for waitTick at most. w may be nil.
//
// Signals do not end a wait, because programs do not expect EINTR from a disk. A fatal one does, because the kernel
// cannot end a process until its request is answered.
func (m *Monitor) Wait(w Waiter) error {
	progress := m.progress
	m.Unlock()
	defer m.Lock()
	select {
	case <-progress:
	case <-time.After(waitTick):
		if w != nil && w.Killed() {
			return syscall.EINTR
		}
	}
	return m.Err()
}
