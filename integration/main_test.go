// Package integration tests grantfs end to end, through its binaries.
package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestMain(m *testing.M) {
	rig.Enter("faults")
	m.Run()
}
