// Package heap keeps a large heap from doubling between collections, as Go would let it.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// minPercent is how much any heap may grow.
const minPercent = 20

// LimitGrowth lets the process's heap double only as far as small bytes, and beyond that grow by a fifth, unless the user
// has set GOGC. Call it once.
func LimitGrowth(small int64) { tuner{small, debug.SetGCPercent}.tune() }

type tuner struct {
	small      int64
	setPercent func(int) int
}

// tune sets the collector's next goal, now and after every collection.
func (t tuner) tune() {
	if os.Getenv("GOGC") != "" {
		return
	}
	runtime.AddCleanup(new(*byte), tuner.tune, t)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := 100*t.small/max(int64(live[0].Value.Uint64()), 1) - 100
	t.setPercent(int(max(minPercent, min(percent, 100))))
}
