package main

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
)

// touchMemory takes and frees as much memory as the row may need. A hypervisor can take free pages back, and using one
// again then costs many times as much, so a peer that ran just after another would otherwise seem faster than the first.
func touchMemory(r *rig.Rig, w row) {
	size := largeSize / 2
	if strings.Contains(w.name, "-large") || strings.HasSuffix(w.name, "-10x") {
		size = 8 * largeSize
	}
	pages, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	r.Check(err)
	_ = unix.Madvise(pages, unix.MADV_HUGEPAGE) // this only makes it quicker
	r.Check(unix.Madvise(pages, unix.MADV_POPULATE_WRITE))
	r.Check(unix.Munmap(pages))
}
