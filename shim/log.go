package shim

import (
	"log/slog"
	"sync/atomic"

	"github.com/containerd/log"
)

// runHook puts the id of the shim's latest run on each line of containerd's logger. A shim has one run at a time.
type runHook struct{ id atomic.Pointer[string] }

var logged runHook

// joinLogs sends the run's log lines to containerd's log, like the shim's own.
func joinLogs() {
	slog.SetDefault(slog.New(slog.NewTextHandler(log.L.Logger.Out, nil)))
	log.L.Logger.AddHook(&logged)
}

func (*runHook) Levels() []log.Level {
	return []log.Level{log.PanicLevel, log.FatalLevel, log.ErrorLevel, log.WarnLevel, log.InfoLevel, log.DebugLevel}
}

func (h *runHook) Fire(e *log.Entry) error {
	if id := h.id.Load(); id != nil {
		e.Data["run"] = *id
	}
	return nil
}
