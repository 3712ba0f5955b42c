package fusefs

import (
	"sync"

	"github.com/grantfs/grantfs/grantd/heap"
)

// Most of a large heap here is the tree, at about 1 KiB for each file, which seldom becomes garbage.
const smallHeap = 24 << 20

// limitHeapGrowth applies to the whole process, from its first call on.
var limitHeapGrowth = sync.OnceFunc(func() { heap.LimitGrowth(smallHeap) })
