package run

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// Background prepares a process that outlives its parent and its terminal. It logs to the state directory. The caller
// closes the returned file once the process has started.
func Background(stateDir, program string, args ...string) (*exec.Cmd, *os.File, error) {
	if _, err := makeStateDir(stateDir); err != nil {
		return nil, nil, err
	}
	log, err := os.OpenFile(LogFile(stateDir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = "/", log, &syscall.SysProcAttr{Setsid: true}
	return cmd, log, nil
}

// LogFile returns where background mounts and recoveries report their failures.
func LogFile(stateDir string) string { return filepath.Join(stateDir, "grantfs.log") }

// startRecovery starts a process that waits for the lock of the node's run id, and recovers that run if its directory is
// still there.
func (h *header) startRecovery(id string) (*exec.Cmd, error) {
	cmd, log, err := Background(h.Node.StateDir, h.Program, "recover", "--await", runDir(h.Node.StateDir, id))
	if err == nil {
		defer log.Close()
		err = cmd.Start()
	}
	if err != nil {
		return nil, api.WithHint(fmt.Errorf("cannot start the recovery of run %s: %w", id, err), "run `grantfs recover`")
	}
	return cmd, nil
}

// recoverOrphans starts a recovery for each of the node's runs that has none and no process of its own, as after a reboot
// or when a recovery was killed.
func (h *header) recoverOrphans() {
	runs, _ := os.ReadDir(runDir(h.Node.StateDir, "")) // the next run tries again
	for _, e := range runs {
		if !orphaned(runDir(h.Node.StateDir, e.Name())) {
			continue
		}
		recovery, err := h.startRecovery(e.Name())
		if err != nil {
			slog.Error("cannot adopt a run", "run", e.Name(), "error", err)
			return
		}
		go func() { _ = recovery.Wait() }() // it logs its own failures
	}
}

// orphaned reports whether a run has neither a process nor a recovery. Those lock its directory, and a recovery that is
// between attempts locks its record.
func orphaned(path string) bool {
	d, err := lockDir(path, false)
	if err != nil {
		return false
	}
	defer d.unlock()
	record, err := os.Open(d.join(recordName))
	if err != nil {
		return false
	}
	defer record.Close()
	return syscall.Flock(int(record.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

// keepRecovery starts another recovery whenever the one that waits for this mount to die is killed first.
func (h *header) keepRecovery(ctx context.Context, waiting *exec.Cmd) {
	for {
		_ = waiting.Wait()
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		var err error
		waiting, err = h.startRecovery(h.ID)
		if err != nil {
			slog.Error("the mount will not be recovered unaided", "run", h.ID, "error", err)
			return
		}
	}
}
