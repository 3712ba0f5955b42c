// Package integration tests grantfs end to end, through its binaries.
package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// longest are the tests that take the most time.
var longest = []string{"TestKubernetes", "TestInstall", "TestManual"}

func TestMain(m *testing.M) {
	rig.EnterEach(longest, "faults")
	m.Run()
}
