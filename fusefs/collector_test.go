package fusefs

import (
	"runtime/debug"
	"testing"
)

func TestTheUsersGOGCStands(t *testing.T) {
	t.Setenv("GOGC", "400")
	before := debug.SetGCPercent(400)
	paceCollector()
	if got := debug.SetGCPercent(before); got != 400 {
		t.Errorf("the collector runs at %d%%", got)
	}
}
