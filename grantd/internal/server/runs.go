package server

import (
	"errors"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func (s *Server) startRun(c *call, req api.StartRequest) (api.Started, error) {
	r, err := s.start(c, req)
	if err != nil {
		s.Log.Warn("refused to start a run", "caller", c.caller.Name, "error", err)
		return api.Started{}, err
	}
	s.Gate.Prepare(r.gate)
	return api.Started{Token: r.Token, Store: s.Store, Seq: r.record.FirstNotice}, nil
}

func (s *Server) start(c *call, req api.StartRequest) (*run, error) {
	if err := checkID("run", req.ID); err != nil {
		return nil, err
	}
	if !slices.Contains([]api.RunKind{api.KindSandbox, api.KindMount, api.KindAPI}, req.Kind) {
		return nil, failf(api.CodeInvalid, "a run's kind must be sandbox, mount or api, not %.40q", req.Kind)
	}
	g, err := s.present(c, req.Token, req.Agent)
	if err != nil {
		return nil, err
	}
	if req.View != "" {
		viewed, err := s.findRun(c, req.View)
		if err != nil {
			return nil, err
		}
		if viewed.Workspace != g.claims.Workspace {
			return nil, failf(api.CodeInvalid, "run %s is in %s, and the grant is for %s", viewed.ID, viewed.Workspace, g.claims.Workspace)
		}
		req.View = viewed.ID
	}
	err = s.Ledger.StartRun(c.ctx, ledger.NewRun{ID: req.ID, Caller: c.caller.Name, Claims: g.claims, Info: req.RunInfo}, time.Now())
	if err != nil {
		return nil, err
	}
	// Reading it back gives a token that is no older than the run's first notice.
	record, err := s.Ledger.Run(c.ctx, req.ID)
	if err != nil {
		return nil, err
	}
	if record.Caller != c.caller.Name || record.Grant != g.claims.ID {
		return nil, failf(api.CodeConflict, "another run has the id %s", req.ID)
	}
	return s.runOf(c.ctx, record)
}

// findRun returns the run, among those that the caller may see, that an id, the start of one or "last" names.
func (s *Server) findRun(c *call, ref string) (*ledger.Run, error) {
	if ref != "last" {
		return resolve("run", ref, func() ([]ledger.Run, error) { return s.Ledger.FindRuns(c.ctx, c.viewer(), ref) })
	}
	last, err := s.Ledger.LastRun(c.ctx, c.viewer())
	if errors.Is(err, ledger.ErrNotFound) {
		return nil, failf(api.CodeNotFound, "there is no run yet that you may see")
	}
	return last, err
}

func (s *Server) showRun(c *call) error {
	r, err := s.findRun(c, c.r.PathValue("run"))
	if err != nil {
		return err
	}
	return c.reply(r.Run)
}

func (s *Server) listRuns(c *call) error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	records, err := s.Ledger.Runs(c.ctx, c.viewer(), api.RunFilter{Container: c.r.URL.Query().Get("container"), Limit: limit})
	if err != nil {
		return err
	}
	runs := make([]api.Run, len(records))
	for i, r := range records {
		runs[i] = r.Run
	}
	return c.reply(runs)
}

func (s *Server) events(c *call) error {
	r, err := s.findRun(c, c.r.PathValue("run"))
	if err != nil {
		return err
	}
	return stream(c, func(send func(receipt.Event) error) error { return s.Ledger.Events(c.ctx, r.ID, send) })
}

func (s *Server) report(c *call, r *run) error {
	return exchange(c, maxBatch, func(events []receipt.Event) (struct{}, error) {
		return struct{}{}, s.Ledger.Report(c.ctx, r.record.ID, events)
	})
}

func (s *Server) finish(c *call, r *run) error {
	return exchange(c, maxRequest, func(exit receipt.Exit) (struct{}, error) {
		return struct{}{}, s.Ledger.FinishRun(c.ctx, r.record.ID, exit, time.Now())
	})
}

func token(c *call, r *run) error { return c.reply(api.Minted{Token: r.Token}) }
