// Package process looks at a container's processes from the node, and finds the user that they run as.
package process

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Unhandled reports whether a process leaves a signal to its default action, which the kernel spares a container's
// first process.
func Unhandled(pid int, sig syscall.Signal) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	for line := range strings.Lines(string(status)) {
		if name, value, _ := strings.Cut(line, ":"); name == "SigCgt" || name == "SigIgn" || name == "SigBlk" {
			if mask, _ := strconv.ParseUint(strings.TrimSpace(value), 16, 64); mask&(1<<(sig-1)) != 0 {
				return false
			}
		}
	}
	return err == nil
}
