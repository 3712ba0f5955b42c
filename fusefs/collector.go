package fusefs

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Go lets the heap double between collections, though most of a large one is the tree, which stays. So it may do that
// only up to roomyHeap, and beyond that grows by tightPercent.
const (
	roomyHeap    = 24 << 20
	tightPercent = 20
)

// paceCollector applies to the whole process, from its first call on, unless the user has chosen a pace.
var paceCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		pace()
	}
})

// pace sets the collector's next goal, and is called again after the next collection.
func pace() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := 100*roomyHeap/max(int64(live[0].Value.Uint64()), 1) - 100
	debug.SetGCPercent(int(max(tightPercent, min(percent, 100))))
	runtime.AddCleanup(new(*byte), func(struct{}) { pace() }, struct{}{})
}
