package server

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// streamed makes a handler of a method of the gate that produces items.
func streamed[In, Item any](produce func(context.Context, *access.Run, In, func(Item) error) error) runHandler {
	return func(c *call, r *run) error {
		in, err := decode[In](c, maxBatch)
		if err != nil {
			return err
		}
		return stream(c, func(send func(Item) error) error { return produce(c.ctx, r.gate, in, promptly(c, send)) })
	}
}

func (s *Server) stat(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.StatRequest) ([]api.Entry, error) {
		return orEmpty(s.Gate.View.Stat(c.ctx, r.gate, req))
	})
}

// orEmpty makes a list of nothing [] in JSON.
func orEmpty[T any](items []T, err error) ([]T, error) {
	if items == nil {
		items = []T{}
	}
	return items, err
}

func (s *Server) pin(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.PinRequest) (struct{}, error) {
		return struct{}{}, s.Gate.Commits.Pin(c.ctx, r.gate, req)
	})
}

func (s *Server) read(c *call, r *run) error {
	req, err := decode[api.ReadRequest](c, maxBatch)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/octet-stream")
	answered := make([]bool, len(req.Ranges))
	err = s.Gate.View.Read(c.ctx, r.gate, req, func(index int, data []byte, failure *api.Error) error {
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

func (s *Server) commit(c *call, r *run) error {
	cut, dec, err := decodeFirst[api.Cut](c, maxCut)
	if err != nil {
		return err
	}
	body := bufio.NewReader(io.MultiReader(dec.Buffered(), c))
	if next, err := body.ReadByte(); err == nil && next != '\n' {
		return api.Errorf(api.CodeInvalid, "a cut's JSON must be followed by a newline, and then its bytes")
	}
	result, err := s.Gate.Commits.Commit(c.ctx, r.gate, &cut, body)
	if err != nil {
		return err
	}
	return c.reply(result)
}

// onHeld makes a handler of a method of the gate that works on another run's held changes.
func (s *Server) onHeld(f func(context.Context, *access.Run, api.HeldRequest) ([]api.HeldChange, error)) runHandler {
	return func(c *call, r *run) error {
		return exchange(c, maxBatch, func(req api.HeldRequest) ([]api.HeldChange, error) {
			if err := checkID("run", req.Run); err != nil {
				return nil, err
			}
			// Held changes outlive the ledger. Those of a run that it has lost are open to whoever's grant covers them.
			if _, err := s.Ledger.Run(c.ctx, req.Run); !errors.Is(err, ledger.ErrNotFound) {
				if _, err := s.findRun(c, req.Run); err != nil {
					return nil, err
				}
			}
			return orEmpty(f(c.ctx, r.gate, req))
		})
	}
}
