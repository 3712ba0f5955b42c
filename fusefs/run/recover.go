package run

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// lockPoll is how often Recover looks at a run that another process owns.
	lockPoll = 25 * time.Millisecond
	// awaitTimeout is how long an unattended recovery repeats a failure other than an outage.
	awaitTimeout = 24 * time.Hour
	statusKilled = 128 + int(syscall.SIGKILL)
)

// Abandon hands a run whose process has died to a detached recovery, and returns at once. The run's containers must be
// dead. It does nothing if the run has finished.
func Abandon(node conf.Node, id string) error {
	path := runDir(node.StateDir, id)
	rec, err := readRecord(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Recover(context.Background(), node.StateDir, id) // removes what is left of its directory
	} else if err != nil {
		return err
	}
	_, err = rec.startRecovery(id)
	return err
}

// Abandoned returns the ids of the runs in a state directory whose own process has gone.
func Abandoned(stateDir string) ([]string, error) {
	entries, err := os.ReadDir(runDir(stateDir, ""))
	var ids []string
	for _, e := range entries {
		if e.IsDir() && !alive(runDir(stateDir, e.Name())) {
			ids = append(ids, e.Name())
		}
	}
	return ids, ignore(err, fs.ErrNotExist)
}

// Recover finishes an abandoned run, or waits while another process does. It keeps trying until ctx ends while grantd
// or the store is away. It leaves alone a run that turns out to be alive.
func Recover(ctx context.Context, stateDir, id string) error {
	path := runDir(stateDir, id)
	for {
		d, err := lockDir(path, false)
		if err == nil {
			defer d.unlock()
			return d.recover(ctx)
		}
		if !errors.Is(err, errBusy) || alive(path) {
			return ignore(err, errBusy, fs.ErrNotExist)
		}
		select {
		case <-ctx.Done():
			return errors.New("another recovery is still trying; grantd or the store may be away")
		case <-time.After(lockPoll):
		}
	}
}

// Await waits until no process owns the run whose directory is path, and then recovers it unless it has finished. It
// reports whether it did.
func Await(ctx context.Context, path string) (recovered bool, err error) {
	// This lock keeps new runs from starting further recoveries. If it fails, there is merely one too many.
	if record, err := os.Open(filepath.Join(path, recordName)); err == nil {
		defer record.Close()
		_ = syscall.Flock(int(record.Fd()), syscall.LOCK_SH)
	}
	pause := backoff.NewExponentialBackOff()
	pause.MaxInterval = 5 * time.Minute
	return backoff.Retry(ctx, func() (bool, error) {
		d, err := lockDir(path, true)
		if err != nil {
			return false, ignore(err, fs.ErrNotExist)
		}
		defer d.unlock()
		err = d.recover(ctx)
		if err != nil {
			slog.Error("cannot recover", "run", filepath.Base(path), "error", err)
		}
		return err == nil, err
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(awaitTimeout))
}

// alive reports whether the run's own process is there: only that listens on its socket.
func alive(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	conn, err := net.Dial("unix", socketPath(dir))
	if err != nil {
		return errors.Is(err, syscall.EAGAIN)
	}
	_ = conn.Close()
	return true
}

func (d *dir) recover(ctx context.Context) error {
	rec, err := readRecord(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return d.remove()
	} else if err != nil {
		return err
	}
	if err := rec.removeMount(); err != nil {
		return err
	}
	client, err := rec.Node.Dial()
	if err != nil {
		return err
	}
	s, err := openState(d, rec, client.As(rec.ID), nil)
	if err != nil {
		return err
	}
	fault.Point("recover-opened")
	if err := errors.Join(s.recover(ctx), s.close()); err != nil {
		return err
	}
	return d.remove()
}

func (s *state) recover(ctx context.Context) (err error) {
	crash := ending{Exit: receipt.Exit{Stop: receipt.Crashed}, Interrupted: true}
	if s.record.Kind == api.KindSandbox {
		crash.Workload = statusKilled
	}
	end := cmp.Or(s.record.ending, &crash)
	end.Unpublished, err = s.publishAll(ctx, end.kind(), s.record.unfinished())
	if err != nil {
		return err
	}
	fault.Point("recover-published")
	for _, c := range s.record.captures { // a crash may have come between a capture's last note and its release
		if err := c.release(s.record.ID); err != nil {
			return err
		}
	}
	return s.report(ctx, end.Exit)
}

// ignore returns err unless it is one of expected.
func ignore(err error, expected ...error) error {
	for _, e := range expected {
		if errors.Is(err, e) {
			return nil
		}
	}
	return err
}
