package spec

import (
	"cmp"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// The kernel's default and bounds for CPU bandwidth, in microseconds.
const (
	defaultPeriod = 100_000
	maxPeriod     = 1_000_000
	minQuota      = 1_000
)

// Limits are the most that a container may use.
type Limits struct {
	memory, pids int64
	cpus         float64
	swapCounted  bool
}

// LimitsOf returns the limits of a grant. swapCounted says whether the node's kernel accounts for swap.
func LimitsOf(c *grant.Claims, swapCounted bool) (Limits, error) {
	var lacks, flag string
	switch {
	case c.Memory <= 0:
		lacks, flag = "memory", "--memory"
	case c.Pids <= 0:
		lacks, flag = "processes", "--pids"
	case c.CPUs*maxPeriod < minQuota:
		lacks, flag = "CPU time that the kernel can measure out", "--cpus"
	default:
		return Limits{memory: c.Memory, pids: c.Pids, cpus: c.CPUs, swapCounted: swapCounted}, nil
	}
	return Limits{}, api.WithHint(fmt.Errorf("the grant allows no %s", lacks), "mint with a larger "+flag)
}

// Bound lowers to the limits whatever r leaves unlimited or sets higher. runc translates the result for either version
// of cgroups.
func (l Limits) Bound(r *specs.LinuxResources) error {
	r.Memory = cmp.Or(r.Memory, &specs.LinuxMemory{})
	r.Memory.Limit = atMost(r.Memory.Limit, l.memory)
	if l.swapCounted {
		// Swap is the limit for memory and swap together.
		r.Memory.Swap = new(max(*atMost(r.Memory.Swap, l.memory), *r.Memory.Limit))
	}

	r.Pids = cmp.Or(r.Pids, &specs.LinuxPids{})
	r.Pids.Limit = atMost(r.Pids.Limit, l.pids)

	r.CPU = cmp.Or(r.CPU, &specs.LinuxCPU{})
	period := uint64(defaultPeriod)
	if r.CPU.Period != nil {
		period = cmp.Or(*r.CPU.Period, period)
	}
	quota := *atMost(r.CPU.Quota, int64(l.cpus*float64(period)))
	if l.cpus*float64(period) < minQuota {
		period, quota = maxPeriod, int64(l.cpus*maxPeriod)
	}
	r.CPU.Period, r.CPU.Quota = &period, &quota
	return checkUnified(r)
}

// atMost returns the smaller of two limits. To runc, one that is absent, zero or negative is no limit.
func atMost(asked *int64, limit int64) *int64 {
	if asked != nil && *asked > 0 {
		limit = min(limit, *asked)
	}
	return &limit
}

// checkUnified refuses raw cgroup settings that runc would write over the limits.
func checkUnified(r *specs.LinuxResources) error {
	if r == nil {
		return nil
	}
	for _, file := range []string{"memory.max", "memory.swap.max", "cpu.max", "pids.max"} {
		// On cgroup v2 the kubelet forbids swap in this way.
		if value, set := r.Unified[file]; set && (file != "memory.swap.max" || value != "0") {
			return voids("setting "+file+" directly", "--cgroup-conf; use --memory, --cpus or --pids-limit")
		}
	}
	return nil
}
