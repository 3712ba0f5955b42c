package run

import (
	"context"
	"time"

	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// ShutdownGrace is how long programs have to end by themselves when the machine goes down.
	ShutdownGrace = 10 * time.Second
	// signalGrace is how long a mount that is told to end waits for its users. A session's end signals them all at once.
	signalGrace = 2 * time.Second
	// shutdownTimeout is how long a publish that makes no progress keeps the machine up. The next boot's recovery does the rest.
	shutdownTimeout = 30 * time.Second
	idlePoll        = 100 * time.Millisecond
)

// ShuttingDown is closed when the machine is going down, which then waits for Finish. The caller asks its containers to
// end, and calls StopForShutdown if they do not.
func (r *Run) ShuttingDown() <-chan struct{} { return r.delay.Asked() }

// StopForShutdown stops the run as a revocation does, but its changes are still published.
func (r *Run) StopForShutdown() { r.stop(receipt.Shutdown, "") }

// awaitIdle gives the users of a host mount time to close their files, and removes it if they do.
func (r *Run) awaitIdle() {
	began := time.Now()
	for r.unmountIdle() != nil && !closed(r.mount.Done()) {
		grace := signalGrace
		if closed(r.ShuttingDown()) {
			grace = ShutdownGrace
		}
		if time.Since(began) > grace {
			return
		}
		time.Sleep(idlePoll)
	}
}

// untilShutdownStalls returns a context that also ends once the machine is going down and a publish has stalled.
func (r *Run) untilShutdownStalls(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-ctx.Done():
		case <-r.ShuttingDown():
			stalled, stop := r.progress.withTimeout(ctx, shutdownTimeout)
			defer stop()
			<-stalled.Done()
			cancel(context.Cause(stalled))
		}
	}()
	return ctx, func() { cancel(nil) }
}
