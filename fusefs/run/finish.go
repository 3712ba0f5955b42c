package run

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// reportTimeout is how long an exit waits for grantd when only the log is left to send. Recovery does the rest.
	reportTimeout = 5 * time.Second
	// replyTimeout is how long the socket's last answers have to get out.
	replyTimeout = time.Second
)

// Serve keeps a host mount going until it is unmounted, ctx ends or the machine goes down, and then finishes the run. When
// the grant stops, the run ends at once but the mount stays and fails requests, so that programs do not write to the
// directory beneath it.
func (r *Run) Serve(ctx context.Context) receipt.Exit {
	for stopped := r.stopped; ; stopped = nil {
		select {
		case <-stopped:
			r.endOnce(ending{})
			if r.unfinished != nil {
				r.monitors.start(r.recoverInPlace)
			}
			continue
		case <-ctx.Done():
			r.awaitIdle()
		case <-r.ShuttingDown():
			r.awaitIdle()
		case <-r.unmounted:
		case <-r.mount.Done():
		}
		return r.Finish(receipt.Exit{})
	}
}

// recoverInPlace does the work of a recovery, which cannot take over a stopped run before it is unmounted.
func (r *Run) recoverInPlace(ctx context.Context) { r.unfinished = r.recover(ctx) }

// FinishContainer captures a container that has exited while the run goes on, and publishes the workspace.
func (r *Run) FinishContainer(id string, workload receipt.Exit) receipt.Exit {
	r.roots.forget(id)
	r.ending.RLock()
	defer r.ending.RUnlock()
	if r.ended {
		return receipt.Exit{Workload: workload.Workload, Stop: r.exit.Stop, Unpublished: r.exit.Unpublished}
	}
	r.mount.AwaitWriteBack(context.Background())
	end := r.withStop(ending{Exit: workload})
	own := slices.DeleteFunc(r.record.unfinished(), func(c captureState) bool { return c.ID != id })
	exit, _ := r.publishInTime(end, own) // Finish tries again
	return exit
}

// Finish unmounts, captures the remaining containers, publishes and cleans up. What cannot be published by the deadline
// is left to a detached recovery. Finish may be repeated, and then returns the same. workload is how the last container
// ended, with a Stop if the kernel killed it at a limit.
func (r *Run) Finish(workload receipt.Exit) receipt.Exit {
	r.finishOnce.Do(func() {
		fault.Point("run-exited")
		r.monitors.end()
		interrupted := r.detach()
		r.endOnce(ending{Exit: workload, Interrupted: interrupted})
		if err := r.cleanUp(); err != nil {
			slog.Error("cannot clean up", "run", r.ID, "error", err)
		}
	})
	return r.exit
}

// withStop adds to end the reason for which the run was stopped, if it was.
func (r *Run) withStop(end ending) ending {
	if end.Stop == "" && closed(r.ShuttingDown()) {
		end.Stop = receipt.Shutdown
	}
	if reason := r.stopReason(); reason != "" {
		end.Stop, end.Interrupted = reason, true
	} else if end.Stop != "" {
		r.logStop(end.Stop, "")
	}
	return end
}

// endOnce makes the run's last cut and reports its exit, once.
func (r *Run) endOnce(end ending) {
	r.ending.Lock()
	defer r.ending.Unlock()
	if r.ended {
		return
	}
	r.ended = true
	end = r.withStop(end)
	// Without this note a recovery takes the run for crashed, which is safe.
	_ = r.record.append(note{Ending: &end})
	fault.Point("run-ending")
	_ = r.log.Append(r.tree.Transients()...) // they record no access
	exit, unfinished := r.publishInTime(end, r.record.unfinished())
	fault.Point("run-published")
	if exit.Stop != end.Stop {
		end.Stop = exit.Stop
		_ = r.record.append(note{Ending: &end})
	}
	r.workers.end()
	r.output.Close()

	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	if unfinished != nil {
		// Name in the log what is still staged, and make it survive a power cut.
		unfinished = errors.Join(unfinished, r.publisher.LogStaged(r.log), r.area.SyncClosed())
	}
	r.exit = exit
	r.unfinished = errors.Join(unfinished, r.report(ctx, exit))
}

func (r *Run) publishInTime(end ending, captures []captureState) (exit receipt.Exit, err error) {
	ctx, cancel := r.progress.withTimeout(context.Background(), r.record.Node.PublishDeadline)
	defer cancel()
	ctx, stop := r.untilShutdownStalls(ctx)
	defer stop()
	exit = end.Exit
	exit.Unpublished, err = r.publishAll(ctx, end.kind(), captures)
	if err != nil {
		slog.Error("cannot publish", "run", r.ID, "error", err)
	}
	// A stop that comes after the workload has ended matters only if it kept changes back.
	if exit.Unpublished {
		exit.Stop = cmp.Or(r.stopReason(), exit.Stop)
	}
	return exit, err
}

func (r *Run) cleanUp() error {
	err := errors.Join(r.close(), r.cache.Close())
	if r.unfinished == nil {
		r.unfinished = r.dir.remove()
		err = errors.Join(err, r.unfinished)
	}
	if r.unfinished != nil && r.record.Kind != api.KindMount { // a mount's recovery is waiting already
		_, failure := r.record.startRecovery(r.ID)
		err = errors.Join(err, failure)
	}
	close(r.finished)
	ctx, cancel := context.WithTimeout(context.Background(), replyTimeout)
	defer cancel()
	if r.server.Shutdown(ctx) != nil {
		_ = r.server.Close()
	}
	r.dir.unlock()
	return err
}
