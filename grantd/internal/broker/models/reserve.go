package models

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sort"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker/models/wire"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// maxSlack is how much may be reserved for input that the provider has not counted, before it is asked to.
	maxSlack = grant.Dollar / 2
	// countTimeout is how long it has to answer.
	countTimeout = 10 * time.Second
	// ampleOutput is a limit that seldom cuts a reply short. Before a call settles for less, it waits for others to end.
	ampleOutput = 16_384
	// Nothing bounds what a provider's own tool adds to a call, so this many uses are reserved, with this much input each.
	toolUses, toolTokens = 8, 10_000
)

// input returns the most input tokens that the call can have.
func (c *call) input() int64 {
	// A batch of embeddings may fill the context many times over.
	if c.Generates() && (c.found.Opaque || c.found.Tokens > c.price.Context) {
		return c.price.Context
	}
	return c.found.Tokens
}

// bound returns the most that the call can cost under a limit on output.
func (c *call) bound(limit int64) (bound grant.Money) {
	if c.Free {
		return 0
	}
	input := c.input()
	for _, tool := range c.found.Tools {
		input += toolUses * toolTokens
		bound += toolUses * c.Tools[tool]
	}
	pass := c.price.Bound(input, limit*c.Choices, c.found.LongCache)
	if c.found.Compacts {
		return bound + 2*pass
	}
	return bound + pass
}

func (c *call) wantedLimit() int64 {
	if !c.Generates() {
		return 0
	}
	return cmp.Or(c.Limit, c.price.MaxOutput)
}

// count asks the provider for the size of the input. If it does not say, the bound stays as it is.
func (c *call) count() {
	route, body, uncounted, ok := c.Count()
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, countTimeout)
	defer cancel()
	reply, err := c.post(ctx, route, body)
	if err != nil {
		return
	}
	defer reply.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<16)) // one that is cut short has no count
	counted := wire.Counted(answer)
	// Providers call their counts estimates.
	tokens := counted + counted/50 + uncounted
	if reply.StatusCode == http.StatusOK && counted > 0 && tokens < c.input() {
		c.found.Tokens, c.found.Counted, c.found.Opaque = tokens, counted, false
	}
}

// reserve sets money aside for the call. If a budget lacks it, the call's limit on output is lowered to what is left.
func (c *call) reserve() error {
	counted := c.price.Bound(max(0, c.input()-c.found.Counted), 0, false) > maxSlack
	if counted {
		c.count()
	}
	wanted := c.wantedLimit()
	c.limit = wanted
	for {
		others, err := c.family.reserve(c.run.Claims, func() (err error) {
			c.reservation, err = c.broker.Ledger.Calls.Reserve(c.ctx, c.run.ID, c.run.Claims, c.event(c.bound(c.limit)), time.Now())
			return err
		})
		if err == nil {
			return nil
		}
		over, ok := errors.AsType[*ledger.OverBudget](err)
		if !ok {
			return c.explain(err)
		}
		affordable := int64(sort.Search(int(wanted)+1, func(n int) bool { return c.bound(int64(n)) > over.Left })) - 1
		switch {
		case affordable >= c.limit: // the budget has been passed, so not even a free call fits
			return c.overBudget(over, c.limit)
		case affordable >= min(wanted, ampleOutput):
			c.limit = affordable
		case !counted && over.Left > 0:
			c.count()
			counted = true
		case others != nil:
			select {
			case <-others:
			case <-c.ctx.Done():
				return context.Cause(c.ctx)
			}
			c.limit = wanted
		case affordable >= min(wanted, c.MinLimit()):
			c.limit = affordable
		default:
			return c.overBudget(over, min(wanted, c.MinLimit()))
		}
	}
}

func (c *call) overBudget(over *ledger.OverBudget, limit int64) error {
	f := failf(http.StatusPaymentRequired, "send less, or mint with a larger --budget",
		"cannot call the model %s: even with a short answer the call could cost %v, and %v", c.Model, c.bound(limit), over)
	// The reason has no amounts, so that repeats are counted.
	reason := "the call could pass the budget of grant " + over.Grant.ShortID()
	return c.broker.Refuse(c.ctx, c.run, receipt.Event{Action: grant.CallModel, Target: c.Model, Reason: reason}, f)
}

func (c *call) explain(err error) error {
	over, ok := errors.AsType[*ledger.OverRate](err)
	if !ok {
		return err
	}
	f := failf(http.StatusTooManyRequests, "wait, or mint with a higher --rate", "cannot call the model %s: %v", c.Model, over)
	f.wait = over.Wait
	return c.refuse(c.ctx, c.run, c.Model, f)
}
