// Package buffers reuses the buffers through which proxies and file transfers copy.
package buffers

import "sync"

// Pool has buffers of one size. It implements httputil.BufferPool.
type Pool struct{ pool sync.Pool }

// New returns a pool of buffers of size bytes.
func New(size int) *Pool {
	return &Pool{sync.Pool{New: func() any { return new(make([]byte, size)) }}}
}

// Get returns a buffer, whose content is arbitrary.
func (p *Pool) Get() []byte { return *p.pool.Get().(*[]byte) }

// Put takes back a buffer that Get has returned.
func (p *Pool) Put(b []byte) { p.pool.Put(&b) }
