package fusefs

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Garbage may reach minGarbage, or garbagePercent of the live heap if that is more. Go's default would let the heap
// double, though most of it is the tree, which stays.
const (
	minGarbage     = 6 << 20
	garbagePercent = 20
)

// paceCollector applies to the whole process, from its first call on.
var paceCollector = sync.OnceFunc(pace)

// pace sets the collector's next goal, and is called again after the next collection.
func pace() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	const minHeap = 4 << 20 // the runtime scales its own minimum by the percentage too
	debug.SetGCPercent(int(max(garbagePercent, 100*minGarbage/max(live[0].Value.Uint64(), minHeap))))
	runtime.AddCleanup(new(*byte), func(struct{}) { pace() }, struct{}{})
}
