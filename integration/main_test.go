// Package integration tests grantfs end to end, through its binaries.
package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// longest lists the tests that take the most time, so that they start first.
var longest = []string{"TestKubernetesNodes", "TestKubernetes", "TestConsistency", "TestInstall", "TestReplicas", "TestManual", "TestModels"}

func TestMain(m *testing.M) {
	rig.EnterEach(longest, "faults")
	m.Run()
}
