package spec

import (
	"math"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestGVisorLimitsProcesses(t *testing.T) {
	for _, c := range []struct {
		granted     int64
		asked, want uint64
	}{{20, math.MaxUint64, 20}, {20, 5, 5}, {math.MaxInt64, 100, 100}} {
		s := ordinary(t)
		s.Linux.Resources.Pids = &specs.LinuxPids{Limit: &c.granted}
		s.Process.Rlimits = []specs.POSIXRlimit{{Type: processLimit, Soft: c.asked, Hard: c.asked}}
		ForGVisor(s, 2)
		if want := []specs.POSIXRlimit{{Type: processLimit, Soft: c.want, Hard: c.want}}; !slices.Equal(s.Process.Rlimits, want) {
			t.Errorf("%+v: the workload has the limits %+v", c, s.Process.Rlimits)
		}
		if outer := *s.Linux.Resources.Pids.Limit; outer < spareThreads || outer > maxThreads {
			t.Errorf("%+v: the cgroup has the limit %d", c, outer)
		}
	}
}
