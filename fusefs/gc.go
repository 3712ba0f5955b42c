package fusefs

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Go lets the heap double between collections. Most of a large heap here is the tree, at about 1 KiB for each file, which
// never becomes garbage. So the heap may double only as far as smallHeap, and beyond that grows by minGCPercent.
const (
	smallHeap    = 24 << 20
	minGCPercent = 20
)

// limitHeapGrowth applies to the whole process, from its first call on.
var limitHeapGrowth = sync.OnceFunc(func() { tuneGC(debug.SetGCPercent) })

// tuneGC sets the collector's next goal, now and after every collection, unless the user has set one.
func tuneGC(setPercent func(int) int) {
	if os.Getenv("GOGC") != "" {
		return
	}
	runtime.AddCleanup(new(*byte), tuneGC, setPercent)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := 100*smallHeap/max(int64(live[0].Value.Uint64()), 1) - 100
	setPercent(int(max(minGCPercent, min(percent, 100))))
}
