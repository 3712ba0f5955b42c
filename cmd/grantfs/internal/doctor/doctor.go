// Package doctor checks what a node needs, and says how to fix what it lacks.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// checkTimeout bounds each group of checks. It outlasts grantd's own retries, so that grantd's explanation of a failure
// arrives.
const checkTimeout = 30 * time.Second

// Status is how a check ended.
type Status string

// The statuses.
const (
	OK      Status = "ok"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is what to do about a check that failed or was skipped.
	Fix string `json:"fix,omitempty"`
}

// Examine makes every check. The store is probed in ws or, if that is zero, where the last run worked.
func Examine(ctx context.Context, dial func() (*api.Client, error), ws grant.Workspace) []Finding {
	return slices.Concat(examineKernel(), examineContainerd(ctx), examineGrantd(ctx, dial, ws))
}

func passed(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: OK, Detail: fmt.Sprintf(format, args...)}
}

// failed makes a finding of an error. Its hint, if it has one, is a better fix than the general one.
func failed(check string, err error, fix string) Finding {
	e := api.Flatten(err)
	return Finding{Check: check, Status: Failed, Detail: e.Message, Fix: cmp.Or(e.Hint, fix)}
}

// after returns f, and the checks that its failure rules out.
func after(f Finding, checks ...string) []Finding {
	all := []Finding{f}
	for _, check := range checks {
		all = append(all, Finding{Check: check, Status: Skipped, Detail: "it needs the check " + f.Check + " to pass"})
	}
	return all
}
