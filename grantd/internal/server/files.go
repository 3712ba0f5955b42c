package server

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
)

// fileAPI serves a node's batched reads and its cuts.
type fileAPI struct {
	commits *commit.Committer
	objects *objects.Client
	view    *view.Viewer
}

// streamed makes a handler of a method of the gate that produces items.
func streamed[In, Item any](produce func(context.Context, *access.Run, In, func(Item) error) error) runHandler {
	return func(c *call, r *run) error {
		in, err := decode[In](c, maxBatch)
		if err != nil {
			return err
		}
		return stream(c, func(send func(Item) error) error { return produce(c.ctx, r.gate, in, flushing(c, send)) })
	}
}

func (a *fileAPI) stat(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.StatRequest) ([]api.Entry, error) {
		return orEmpty(a.view.Stat(c.ctx, r.gate, req))
	})
}

// orEmpty makes a list of nothing [] in JSON.
func orEmpty[T any](items []T, err error) ([]T, error) {
	if items == nil {
		items = []T{}
	}
	return items, err
}

func (a *fileAPI) pin(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.PinRequest) (struct{}, error) {
		return struct{}{}, a.commits.Pin(c.ctx, r.gate, req)
	})
}

func (a *fileAPI) read(c *call, r *run) error {
	req, err := decode[api.ReadRequest](c, maxBatch)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/octet-stream")
	answered := make([]bool, len(req.Ranges))
	err = a.view.Read(c.ctx, r.gate, req, func(index int, data []byte, failure *api.Error) error {
		if c.ctx.Err() != nil {
			return c.ctx.Err()
		}
		answered[index] = true
		if err := api.WriteFrame(c, index, data, failure); err != nil {
			return err
		}
		return c.flush()
	})
	if err == nil || !c.begun {
		return err
	}
	failure, _ := c.explain(err)
	for index, done := range answered {
		if !done && api.WriteFrame(c, index, nil, failure) != nil {
			break
		}
	}
	return err
}

func (a *fileAPI) commit(c *call, r *run) error {
	cut, dec, err := decodeFirst[api.Cut](c, maxCut)
	if err != nil {
		return err
	}
	body := bufio.NewReader(io.MultiReader(dec.Buffered(), c))
	if next, err := body.ReadByte(); err == nil && next != '\n' {
		return api.Errorf(api.CodeInvalid, "a cut's JSON must be followed by a newline, and then its bytes")
	}
	defer c.boundSlowCuts(&cut)()
	content, err := c.content(body, r.claims.Disk+api.CaptureSlack)
	if err != nil {
		return err
	}
	result, err := a.commits.Commit(c.ctx, r.gate, &cut, content)
	if err != nil {
		return err
	}
	return c.reply(result)
}

// reach checks that the store lets grantd use the run's workspace. Every refusal is CodeDenied, so that a node can tell
// it from an outage of grantd.
func (a *fileAPI) reach(c *call, r *run) error {
	if barred, ok := errors.AsType[*api.Error](a.objects.Reach(c.ctx, r.claims.Workspace)); ok {
		return api.WithHint(api.Errorf(api.CodeDenied, "cannot use %s: %s", r.claims.Workspace, barred.Message), barred.Hint)
	}
	return c.reply(struct{}{})
}
