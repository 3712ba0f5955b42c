package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Check records and returns the grant's refusal of an action, if it has one.
func (b *Broker) Check(ctx context.Context, run *Run, action grant.Action, target string) error {
	d := run.Rules.Check(action, target, false)
	if d.Allowed {
		return nil
	}
	return b.Refuse(ctx, run, receipt.Event{Action: action, Target: target, Reason: d.Rule.String(), Hint: d.Hint(action, target)},
		api.Denied(run.Claims, action, target, d))
}

// Refuse records e as a refusal, and returns the error for the sandbox.
func (b *Broker) Refuse(ctx context.Context, run *Run, e receipt.Event, refusal error) error {
	e.Kind, e.Target = receipt.Refused, fmt.Sprintf("%.*s", grant.MaxRequestPath, e.Target) // the sandbox chose it
	return errors.Join(refusal, b.Record(ctx, run, e))
}

// Record adds an event to a run's log.
func (b *Broker) Record(ctx context.Context, run *Run, e receipt.Event) error {
	return b.Ledger.Append(ctx, run.ID, []receipt.Event{e})
}
