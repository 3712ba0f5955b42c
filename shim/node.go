package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
)

// findProgram returns the path of the grantfs executable, which sandboxes and recovery need.
func findProgram() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	program := filepath.Join(filepath.Dir(self), "grantfs")
	if _, err := os.Stat(program); err != nil {
		return "", api.WithHint(fmt.Errorf("cannot find the grantfs program: %w", err),
			"install it in the same directory as "+filepath.Base(self))
	}
	return program, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// swapCounted reports whether the kernel accounts for swap. If it does not, runc fails on a limit for it.
func swapCounted() bool {
	return slices.ContainsFunc([]string{"memory/memory.memsw.limit_in_bytes", "*/memory.swap.max"}, func(pattern string) bool {
		found, _ := filepath.Glob(filepath.Join(cgroupRoot, pattern)) // the patterns are well formed
		return len(found) > 0
	})
}
