package server

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/spool"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// These bound how long a client may make no progress.
const (
	readTimeout  = 60 * time.Second
	writeTimeout = 30 * time.Second
)

const (
	// maxCalls bounds the calls on files that one tenant has under way, and so the memory that they take outside the pools.
	maxCalls = 256
	// maxSlowCuts bounds the cuts that are under way while they wait for their bytes, since each keeps some in memory for a pack.
	maxSlowCuts = 8
	// rememberedRuns bounds clients.gaveWay. A run that is forgotten may have to give way once more.
	rememberedRuns = 4096
)

// clients is what keeps the calls of one client from holding up those of others.
type clients struct {
	disk  *spool.Disk
	pacer *fair.Pacer
	// calls is for calls on files, and delegations for comparing grants, which patterns can make slow.
	calls, delegations *fair.Limit
	// gaveWay has the runs that were too slow in sending content to keep what others needed.
	gaveWay  *lru.Cache[string, struct{}]
	slowCuts atomic.Int64
}

func newClients(dir string) *clients {
	c := &clients{disk: spool.NewDisk(dir), pacer: fair.NewPacer(), calls: fair.NewLimit(maxCalls), delegations: fair.NewCores()}
	c.gaveWay, _ = lru.New[string, struct{}](rememberedRuns) // fails only for a size below 1
	return c
}

// conn is a call's connection. Only the call's client uses it.
type conn struct{ c *call }

func (n conn) Read(p []byte) (int, error) {
	_ = n.c.control.SetReadDeadline(time.Now().Add(readTimeout)) // fails only if the read does
	size, err := n.c.r.Body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return size, api.Errorf(api.CodeUnavailable, "the request was cut short: %v", err)
	}
	_ = n.c.control.SetReadDeadline(time.Time{})
	return size, err
}

func (n conn) Interrupt() {
	n.c.clients.gaveWay.Add(n.c.run, struct{}{})
	n.c.failure.CompareAndSwap(nil, new(error(spool.ErrGaveWay)))
	_ = n.c.control.SetReadDeadline(time.Now()) // fails only if the read does
}

func (n conn) Write(p []byte) (int, error) {
	_ = n.c.control.SetWriteDeadline(time.Now().Add(writeTimeout)) // fails only if the write does
	size, err := n.c.w.Write(p)
	return size, replyError(err)
}

func (n conn) Flush() error { return replyError(n.c.control.Flush()) }

func replyError(err error) error {
	if err == nil {
		return nil
	}
	return api.Errorf(api.CodeUnavailable, "the reply was cut short: %v", err)
}

// receive waits for the rest of the request, or for as much as there is room for on the disk, and returns a reader of it.
func (c *call) receive(rest io.Reader) (io.Reader, error) {
	body, _, err := c.client.Receive(rest)
	if errors.Is(err, spool.ErrNoRoom) {
		return body, nil
	}
	return body, err
}

// content returns a reader of the rest of the request, which is about size bytes at most. They are stored as they arrive,
// unless the run has had to give way: then they are received first, so that it need not again.
func (c *call) content(rest io.Reader, size int64) (io.Reader, error) {
	if !c.clients.gaveWay.Contains(c.run) {
		return rest, nil
	}
	body, err := c.receive(io.LimitReader(rest, size+1))
	return io.MultiReader(body, rest), err
}

// boundSlowCuts makes a cut of many small files give way if its bytes are slow to arrive and too many others' are too.
func (c *call) boundSlowCuts(cut *api.Cut) (release func()) {
	var packed int64
	for i := range cut.Changes {
		if size := cut.Changes[i].Size(); size <= index.MaxPacked {
			packed += size
		}
	}
	if packed <= index.MaxPacked || c.clients.gaveWay.Contains(c.run) { // on a disk with no room it would never finish
		return func() {}
	}
	place := sync.OnceValue(func() int64 { return c.clients.slowCuts.Add(1) })
	unhold := spool.Hold(c.ctx, func() bool { return place() > maxSlowCuts })
	return func() {
		unhold()
		place()
		c.clients.slowCuts.Add(-1)
	}
}

// bounded makes a call wait while its tenant has maxCalls such under way.
func bounded(next runHandler) runHandler {
	return func(c *call, r *run) error {
		return c.clients.calls.Do(c.ctx, func() error { return next(c, r) })
	}
}
