package transfer

import (
	"io"
	"sync"
)

// Progress is told, one call at a time, how many bytes of a transfer are done. It may be nil. done goes back when
// bytes have to be sent again.
type Progress func(done, total int64)

type meter struct {
	progress    Progress
	mu          sync.Mutex
	done, total int64
}

func newMeter(progress Progress) *meter { return &meter{progress: progress} }

func (m *meter) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += n
	if m.progress != nil {
		m.progress(m.done, m.total)
	}
}

// meteredWriter counts what is written as progress.
type meteredWriter struct {
	w     io.Writer
	meter *meter
	moved func(int64)
}

func (w meteredWriter) Write(p []byte) (int, error) {
	n, err := w.w.Write(p)
	w.meter.add(int64(n))
	w.moved(int64(n))
	return n, err
}
