// Package spool keeps grantd from holding what others need while it waits for a client. A call reads its request and
// writes its reply through a Client, which waits only with small buffers of its own.
//
// When a client is slow, the bytes in shared buffers move to a file and the buffers are released. What cannot move, such
// as the locks of a cut whose bytes are still arriving, the call keeps only until someone else wants it. Then it fails as
// unavailable.
package spool

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/fair"
)

const (
	// patience is how long a call waits for its client before that counts as slow. It is longer than a busy machine keeps a
	// local client from running, and than a fast network takes over a buffer.
	patience = 100 * time.Millisecond
	// pieceSize is the most that is read from a connection at once, or gathered of small writes.
	pieceSize = 64 << 10
)

// ErrGaveWay ends a call that kept others waiting for its client.
var ErrGaveWay = &api.Error{
	Code:    api.CodeUnavailable,
	Message: "the call was broken off, because others needed what it held while grantd waited for the connection",
	Hint:    "make it again",
}

var pieces = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// Conn is the connection of one call.
type Conn interface {
	io.ReadWriter
	Flush() error
	// Interrupt makes a Read that is under way fail.
	Interrupt()
}

// Client is the far end of one call. Its Read is for one goroutine at a time, as are its Write and Flush.
type Client struct {
	request
	reply
	share *share
}

// share is what the two directions of a call have in common.
type share struct {
	disk   *Disk
	tenant atomic.Pointer[fair.Tenant]
	// buffers is the pool from which the call last acquired.
	buffers atomic.Pointer[fair.Pool]
}

func (s *share) newFile() *file { return &file{disk: s.disk, tenant: *s.tenant.Load()} }

func (s *share) buffersWanted() bool {
	pool := s.buffers.Load()
	return pool != nil && pool.Wanted(*s.tenant.Load())
}

type clientKey struct{}

// Open returns a client, which must be closed, and the context for its call.
func (d *Disk) Open(ctx context.Context, conn Conn) (context.Context, *Client) {
	s := &share{disk: d}
	s.tenant.Store(new(fair.Of(ctx)))
	c := &Client{request: request{share: s, conn: conn}, reply: reply{share: s, conn: conn}, share: s}
	c.changed.L = &c.reply.mu
	return context.WithValue(ctx, clientKey{}, c), c
}

// For is fair.For, and also makes the client's spools count against the tenant.
func (c *Client) For(ctx context.Context, t fair.Tenant) context.Context {
	c.share.tenant.Store(&t)
	return fair.For(ctx, t)
}

// Close sends what remains of the reply, unless the client has gone, and removes the spools.
func (c *Client) Close() {
	c.request.close()
	c.reply.close()
}

func clientOf(ctx context.Context) *Client {
	c, _ := ctx.Value(clientKey{}).(*Client)
	return c
}

// Acquire takes size bytes of a pool of buffers for the call that ctx belongs to. It first waits until the client has read
// most of the reply so far, so that the call does not run ahead of it.
func Acquire(ctx context.Context, buffers *fair.Pool, size int64) (release func(), err error) {
	if c := clientOf(ctx); c != nil {
		c.share.buffers.Store(buffers)
		if err := c.await(ctx, maxAhead); err != nil {
			return nil, err
		}
	}
	if err := fair.Step(ctx, int(size/fair.StepBytes)); err != nil {
		return nil, err
	}
	return buffers.Acquire(ctx, size)
}

// Hold notes that the call that ctx belongs to has something that others may want. Until release, the call fails with
// ErrGaveWay if wanted returns true while its request is slow to arrive.
func Hold(ctx context.Context, wanted func() bool) (release func()) {
	if c := clientOf(ctx); c != nil {
		return c.hold(wanted)
	}
	return func() {}
}
