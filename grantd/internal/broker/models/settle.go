package models

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxToolUses is far above what a call can make, and keeps their cost from overflowing.
const maxToolUses = 10_000

// event describes the call as far as it has got, at an estimated cost.
func (c *call) event(cost grant.Money) receipt.Event {
	detail := &receipt.Call{
		Provider: c.Name, Payer: c.payer.String(), Status: c.reply.status, Request: c.Digest, Cost: int64(cost), Estimated: cost > 0,
		PricedAs: c.pricedAs, Unknown: strings.Join(c.found.Unknown, " "),
	}
	if c.limit < c.wantedLimit() {
		detail.OutputLimit = c.limit
	}
	return modelEvent(c.Model, detail)
}

func modelEvent(model string, detail *receipt.Call) receipt.Event {
	return receipt.Event{Kind: receipt.Model, Action: grant.CallModel, Target: model, Call: detail}
}

// toolCost returns how often the provider ran its own tools, and what that cost.
func (c *call) toolCost() (uses int64, cost grant.Money) {
	for _, tool := range c.found.Tools {
		n := min(c.meter.Uses[tool], maxToolUses)
		if !c.ReportsTools() {
			n = 1
		}
		uses, cost = uses+n, cost+grant.Money(n)*c.Tools[tool]
	}
	return uses, cost
}

// charge returns the call's event with what it cost.
func (c *call) charge() receipt.Event {
	t := c.meter.Tokens(c.found.LongCache)
	uses, tools := c.toolCost()
	e := c.event(0)
	var cost grant.Money
	switch {
	case c.unbilled || c.Free:
		return e
	case c.meter.Complete():
		cost = c.price.Cost(t) + tools
		e.Call.InputTokens, e.Call.OutputTokens = t.Input(), int64(t.Output)
	case !c.Streams && c.reply.status < http.StatusInternalServerError:
		cost = c.bound(c.limit) // the model may have written all that it could, unseen
	default:
		t.Output = max(t.Output, uint32(min(c.meter.Sent, c.limit*c.Choices)))
		cost = c.price.Cost(t)
		if t.Input() == 0 {
			cost = c.price.Bound(c.input(), int64(t.Output), c.found.LongCache)
		}
		cost += tools
	}
	e.Call.Cost, e.Call.ToolUses, e.Call.Estimated = int64(cost), uses, !c.meter.Complete()
	return e
}

// learn remembers the provider's counts, which make the bound of the conversation's next call tighter.
func (c *call) learn() {
	t := c.meter.Tokens(false)
	if c.meter.Complete() {
		c.remember(c.found.Key, t.Input())
		for _, reasoning := range c.meter.Reasonings {
			c.remember(reasoning, int64(t.Output))
		}
	}
}

// settle charges for the call and, if its reply is complete, records that. A failure leaves the reservation in place,
// and does not take from the client what has been paid for.
func (c *call) settle(complete bool) {
	if c.settled {
		return
	}
	c.settled = true
	defer c.family.release(c.run.Claims)
	c.learn()
	e := c.charge()
	var notes []string
	if bound := c.bound(c.limit); grant.Money(e.Call.Cost) > bound {
		c.broker.Log.Warn("a provider reported more tokens than a call could use; check its context",
			"run", c.run.ID, "provider", c.Name, "model", c.Model)
		notes = append(notes, fmt.Sprintf("the provider billed more than the %v reserved", bound))
	}
	if complete {
		if len(c.reply.body) <= maxReply {
			e.Call.Response = c.reply.digest()
		}
		notes = append(notes, c.save(c.ctx, c.run, c.Digest, c.reply))
	}
	e.Reason = strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
	if err := c.broker.Ledger.Calls.Settle(c.ctx, c.reservation, e); err != nil {
		c.broker.Log.Error("cannot settle a model call", "run", c.run.ID, "error", err)
	}
}
