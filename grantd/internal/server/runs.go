package server

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func (s *Server) startRun(c *call, req api.StartRequest) (api.Started, error) {
	r, err := s.start(c, req)
	if err != nil {
		s.Log.Warn("refused to start a run", "run", fmt.Sprintf("%.20s", req.ID), "caller", c.caller.Name, "error", err)
		// A call that failed for want of grantd is repeated, and is no refusal.
		if code := api.CodeOf(err); code != "" && code != api.CodeUnavailable && checkID("run", req.ID) == nil {
			if err := s.recordRefusal(c, req, err.Error()); err != nil {
				s.Log.Error("cannot record a refused start", "run", req.ID, "error", err)
			}
		}
		return api.Started{}, err
	}
	if err := s.takeOver(c.ctx, r); err != nil {
		return api.Started{}, err
	}
	s.Gate.Reindex.Sample(r.claims.Workspace, r.rules)
	s.Gate.Commits.Prepare(r.gate)
	s.Log.Info("started a run", "run", req.ID, "kind", req.Kind, "grant", r.claims.ID, "agent", r.claims.Agent,
		"workspace", r.claims.Workspace, "caller", c.caller.Name)
	return api.Started{Token: r.Token, Store: s.Store, Seq: r.record.FirstNotice, Rehearsal: r.rehearsal}, nil
}

func (s *Server) start(c *call, req api.StartRequest) (*run, error) {
	if err := checkID("run", req.ID); err != nil {
		return nil, err
	}
	if !slices.Contains([]api.RunKind{api.KindSandbox, api.KindMount, api.KindAPI}, req.Kind) {
		return nil, api.Errorf(api.CodeInvalid, "a run's kind must be sandbox, mount or api, not %.40q", req.Kind)
	}
	g, err := s.present(c, req.Token, req.Agent)
	if err != nil {
		return nil, err
	}
	if err := s.checkLinks(c, g, &req.RunInfo); err != nil {
		return nil, err
	}
	if err := s.linkRetry(c, g, &req.RunInfo); err != nil {
		return nil, err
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
		return nil, api.Errorf(api.CodeConflict, "another run has the id %s", req.ID)
	}
	return s.runOf(c.ctx, record)
}

// linkRetry makes a sandbox that follows no other run follow the one that it tries again, if there is one.
func (s *Server) linkRetry(c *call, g *standing, info *api.RunInfo) error {
	if info.Kind != api.KindSandbox || info.Follows.Run != "" {
		return nil
	}
	failed, err := s.Ledger.Retried(c.ctx, g.claims, *info)
	if failed != "" {
		info.Follows = receipt.Link{Run: failed, As: receipt.Retry}
	}
	return err
}

// findRun returns the run, among those that the caller may see, that an id, the start of one or "last" names.
func (s *Server) findRun(c *call, ref string) (*ledger.Run, error) {
	if ref != "last" {
		return resolve("run", ref, func() ([]ledger.Run, error) { return s.Ledger.FindRuns(c.ctx, c.viewer(), ref) })
	}
	last, err := s.Ledger.LastRun(c.ctx, c.viewer())
	if errors.Is(err, ledger.ErrNotFound) {
		return nil, api.Errorf(api.CodeNotFound, "there is no run yet that you may see")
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
	filter, err := c.runFilter()
	if err != nil {
		return err
	}
	runs, err := s.Ledger.Runs(c.ctx, c.viewer(), filter)
	if err != nil {
		return err
	}
	return c.reply(runs)
}

func (c *call) runFilter() (f api.RunFilter, err error) {
	query := c.r.URL.Query()
	for name, text := range f.Texts() {
		*text = query.Get(name)
	}
	for name, moment := range f.Times() {
		if text := query.Get(name); text != "" && (moment.UnmarshalText([]byte(text)) != nil || !time.Unix(0, moment.UnixNano()).Equal(*moment)) {
			return f, api.Errorf(api.CodeInvalid, "%s must be a time of this age, such as 2030-01-31T09:00:00Z, not %.40q", name, text)
		}
	}
	if !slices.Contains([]api.RunState{"", api.StateRunning, api.StateFinished, api.StateLost, api.StateRefused}, f.State) {
		return f, api.Errorf(api.CodeInvalid, "a run's state is running, finished, lost or refused, not %.40q", f.State)
	}
	if f.Grant != "" && !refPattern.MatchString(f.Grant) {
		return f, api.Errorf(api.CodeInvalid, "%.40q is not a grant's id, or the start of one", f.Grant)
	}
	f.Limit, err = c.limit()
	return f, err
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
		for _, e := range events {
			if !receipt.Node.CanWitness(e.Kind) {
				return struct{}{}, api.Errorf(api.CodeInvalid, "a node cannot report an event of the kind %.40q", e.Kind)
			}
		}
		err := s.Ledger.Report(c.ctx, r.record.ID, events)
		if errors.Is(err, ledger.ErrCondition) {
			err = api.WithHint(api.Errorf(api.CodeConflict, "the events would leave a gap in the log of run %s", r.record.ID), "send them again from the first")
		}
		return struct{}{}, err
	})
}

func (s *Server) finish(c *call, r *run) error {
	return exchange(c, maxRequest, func(exit receipt.Exit) (struct{}, error) {
		if exit.Stop == receipt.Crashed {
			if err := s.Gate.Commits.LogMissedHolds(c.ctx, r.gate); err != nil {
				s.Log.Warn("a run's log may lack some of what it holds", "run", r.record.ID, "error", err)
			}
		}
		err := s.Ledger.FinishRun(c.ctx, r.record.ID, exit, time.Now())
		if err == nil {
			s.Log.Info("finished a run", "run", r.record.ID, "status", exit.Status())
		}
		return struct{}{}, err
	})
}

// reach refuses as denied whatever the store's reason, so that a node can tell that from trouble of grantd's own.
func (s *Server) reach(c *call, r *run) error {
	if barred, ok := errors.AsType[*api.Error](s.Gate.Objects.Reach(c.ctx, r.claims.Workspace)); ok {
		return api.WithHint(api.Errorf(api.CodeDenied, "cannot use %s: %s", r.claims.Workspace, barred.Message), barred.Hint)
	}
	return c.reply(struct{}{})
}

func token(c *call, r *run) error { return c.reply(api.Minted{Token: r.Token}) }
