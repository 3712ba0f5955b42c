package vm

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// TestSuite runs every end-to-end test in each system.
func TestSuite(t *testing.T) {
	for _, system := range systems {
		t.Run(system.Name, func(t *testing.T) {
			suite := rig.NewSuite(t, system, "integration")
			for _, name := range suite.Tests() {
				t.Run(name, func(t *testing.T) { suite.Run(t, name) })
			}
		})
	}
}
