package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// maxSkew is how far apart two clocks may be. The attribute index allows the store this much, and a node stops a run
// by its own clock.
const maxSkew = 10 * time.Second

func examineGrantd(ctx context.Context, dial func() (*api.Client, error), ws grant.Workspace) []Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	client, err := dial()
	if err != nil {
		return after(failed("grantd", err, "correct the node's configuration"), "clock", "store", "store-clock")
	}
	asked := time.Now()
	d, err := client.Diagnose(ctx, api.DiagnoseRequest{})
	if err != nil {
		const fix = "check grantd and credential_file in the node's configuration, and read grantd's log"
		return after(failed("grantd", err, fix), "clock", "store", "store-clock")
	}
	// grantd read its clock at some moment of the call, so only a time outside the call shows a difference.
	ahead := max(asked.Sub(d.Time), min(time.Since(d.Time), 0))
	findings := []Finding{passed("grantd", "%s, which knows you as %s", d.Version, d.Caller), checkClock("clock", "this machine", ahead)}
	return append(findings, examineStore(ctx, client, ws)...)
}

func checkClock(check, whose string, ahead time.Duration) Finding {
	if ahead.Abs() <= maxSkew {
		return passed(check, "%s is within %v of grantd", whose, maxSkew)
	}
	side := "ahead of"
	if ahead < 0 {
		side = "behind"
	}
	return failed(check, fmt.Errorf("%s is %v %s grantd", whose, ahead.Abs().Round(time.Second), side),
		"set both clocks by NTP, as with `timedatectl set-ntp true`")
}

func examineStore(ctx context.Context, client *api.Client, ws grant.Workspace) []Finding {
	named := ws.Bucket != ""
	if !named {
		last, err := client.FindRun(ctx, "last")
		if err != nil {
			return after(Finding{"store", Skipped, err.Error(), "name a place to probe with --workspace"}, "store-clock")
		}
		ws = last.Workspace
	}
	d, err := client.Diagnose(ctx, api.DiagnoseRequest{Workspace: ws})
	if err != nil {
		f := failed("store", err, "check grantd's store, credentials and kms_key, and read its log")
		if !named && api.CodeOf(err) == api.CodeDenied { // a node's own credential is not meant to be enough
			f.Status = Skipped
		}
		return after(f, "store-clock")
	}
	clock := Finding{Check: "store-clock", Status: Skipped, Detail: "the store's replies have no Date"}
	if ahead := d.Store.Ahead; ahead != nil {
		clock = checkClock(clock.Check, "the store", time.Duration(*ahead*float64(time.Second)))
	}
	return []Finding{checkConditions(ws, d.Store), clock}
}

func checkConditions(ws grant.Workspace, s *api.StoreDiagnosis) Finding {
	switch {
	case !s.Conditional && !s.SoleWriter:
		return failed("store", errors.New(ws.String()+" ignores conditions on writes, so grantd will not publish there"),
			"use a store with conditional writes or, if only grantd writes to the bucket, set sole_writer in grantd's configuration")
	case !s.Conditional:
		return passed("store", "%s ignores conditions on writes, which sole_writer allows", ws)
	case len(s.Ignored) > 0:
		return passed("store", "%s enforces conditions on writes; grantd does without those on %s", ws, strings.Join(s.Ignored, ", "))
	}
	return passed("store", "%s enforces every condition", ws)
}
