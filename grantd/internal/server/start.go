package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/reindex"
	"github.com/grantfs/grantfs/grantd/internal/gate/review"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxRefusedInfo bounds what is kept of a refused start's description, since it takes no grant to cause one.
const maxRefusedInfo = 8 << 10

// runStarter starts runs, and records the starts that were refused.
type runStarter struct {
	captures *capturePolicy
	commits  *commit.Committer
	forks    *fork.Forks
	grants   *grantStore
	keys     *signingKeys
	ledger   *ledger.Ledger
	log      *slog.Logger
	reindex  *reindex.Reindexer
	review   *review.Reviewer
	runs     *runStore
	sessions *sessionRuns
	storeID  string
}

func (s *runStarter) startRun(c *call, req api.StartRequest) (api.Started, error) {
	req.Node = cmp.Or(c.caller.NodeName(), req.Node)
	r, session, err := s.start(c, req)
	if err != nil {
		s.log.Warn("refused to start a run", "run", fmt.Sprintf("%.20s", req.ID), "caller", c.caller.Name, "error", err)
		// A start that failed because of an outage is retried, and is not a refusal.
		if code := api.CodeOf(err); code != "" && code != api.CodeUnavailable && checkID("run", req.ID) == nil {
			if err := s.recordRefusal(c, req, err.Error()); err != nil {
				s.log.Error("cannot record a refused start", "run", req.ID, "error", err)
			}
		}
		return api.Started{}, err
	}
	if err := s.takeOver(c.ctx, r); err != nil {
		return api.Started{}, err
	}
	s.reindex.Sample(r.claims.Workspace, r.rules)
	s.commits.Prepare(r.gate)
	s.log.Info("started a run", "run", req.ID, "kind", req.Kind, "grant", r.claims.ID, "agent", r.claims.Agent,
		"workspace", r.claims.Workspace, "caller", c.caller.Name)
	return api.Started{Token: r.Token, Store: s.storeID, Seq: r.record.FirstNotice, ReplayScope: r.replayScope, Session: session}, nil
}

func (s *runStarter) start(c *call, req api.StartRequest) (*run, *api.SessionRun, error) {
	if err := checkID("run", req.ID); err != nil {
		return nil, nil, err
	}
	if !slices.Contains([]api.RunKind{api.KindSandbox, api.KindMount, api.KindAPI}, req.Kind) {
		return nil, nil, api.Errorf(api.CodeInvalid, "a run's kind must be sandbox, mount or api, not %.40q", req.Kind)
	}
	g, err := s.grants.present(c, req.Token, req.Agent)
	if err != nil {
		return nil, nil, err
	}
	if id := g.claims.ForkIDs.ID(); id != "" {
		if err := s.forks.Check(c.ctx, id); err != nil {
			return nil, nil, err
		}
	}
	session, err := s.sessions.enter(c.ctx, g, &req)
	if err != nil {
		return nil, nil, err
	}
	if err := s.checkLinks(c, g, &req.RunInfo); err != nil {
		return nil, nil, err
	}
	if err := s.linkRetry(c, g, &req.RunInfo); err != nil {
		return nil, nil, err
	}
	err = s.ledger.StartRun(c.ctx, ledger.NewRun{ID: req.ID, Caller: c.caller.Name, Claims: g.claims, Info: req.RunInfo}, time.Now())
	if errors.Is(err, ledger.ErrCondition) {
		err = notStarting(req.Session)
	}
	if err != nil {
		return nil, nil, err
	}
	// Reading it back gives a token that is no older than the run's first notice.
	record, err := s.ledger.Run(c.ctx, req.ID)
	if err != nil {
		return nil, nil, err
	}
	if !c.caller.Started(record.Caller) || record.Grant != g.claims.ID {
		return nil, nil, api.Errorf(api.CodeConflict, "another run has the id %s", req.ID)
	}
	r, err := s.runs.load(c.ctx, record)
	return r, session, err
}

// linkRetry makes a sandbox that follows no other run follow the one that it tries again, if there is one.
func (s *runStarter) linkRetry(c *call, g *currentGrant, info *api.RunInfo) error {
	if info.Kind != api.KindSandbox || info.Follows.Run != "" || info.Session != "" {
		return nil
	}
	failed, err := s.ledger.Retried(c.ctx, g.claims, *info)
	if failed != "" {
		info.Follows = receipt.Link{Run: failed, As: receipt.Retry}
	}
	return err
}

// checkLinks refuses a run that may not view or follow the earlier runs that info names, and gives those their full ids.
func (s *runStarter) checkLinks(c *call, g *currentGrant, info *api.RunInfo) error {
	if info.View != "" {
		viewed, err := s.runs.earlierRun(c, info.View, g.claims)
		if err != nil {
			return err
		}
		info.View = viewed.ID
	}
	link := &info.Follows
	if *link == (receipt.Link{}) {
		return nil
	}
	old, err := s.followedRun(c, info, g.claims)
	if err != nil && link.As == receipt.Retry {
		*link = receipt.Link{}
		return nil
	} else if err != nil {
		return err
	}
	link.Run = old.ID
	switch {
	case link.As == receipt.Retry || link.As == receipt.Undo:
		return nil
	case link.As != receipt.Replay && link.As != receipt.Resume:
		return api.Errorf(api.CodeInvalid, "a run follows another as its retry, resume, replay or undo, not as %.40q", link.As)
	case info.View != "":
		return api.Errorf(api.CodeInvalid, "a run cannot both view another and %s one", link.As)
	}
	if old.Removed {
		return errRemoved(old)
	}
	if err := api.CanFollow(&old.Run, link.As); err != nil {
		return err
	}
	if old.Exit != nil && old.Exit.Stop == receipt.Paused && link.As == receipt.Resume && old.Session != info.Session {
		return api.WithHint(api.Errorf(api.CodeInvalid, "cannot resume run %s: its session was paused, and has its files", old.ID),
			"`grantfs exec` goes on with the session")
	}
	next := &access.Run{Claims: g.claims, Rules: s.captures.readingRules(c.ctx, g.compiledGrant)}
	stopped, err := s.runs.loadAlone(c.ctx, old)
	if err != nil {
		return err
	}
	if g.claims.ForkIDs.ID() != stopped.gate.Fork.ID() {
		return api.Errorf(api.CodeInvalid, "cannot %s run %s under a grant for another fork than the run's, or for one that has been removed", link.As, old.ID)
	}
	if link.As == receipt.Replay {
		if err := s.review.AdmitReplay(c.ctx, next, old.ID); err != nil || len(stopped.claims.Models) == 0 {
			return err
		}
		return s.captures.admitFollower(c.ctx, g.claims, stopped, "the model replies")
	}
	if stopped.claims.Capture {
		if err := s.captures.admitFollower(c.ctx, g.claims, stopped, "the root file system"); err != nil {
			return err
		}
	}
	// A node starts a session's run, but its owner asked for it.
	starter := c.caller.Name
	if info.Session != "" {
		session, err := s.ledger.Sessions.Get(c.ctx, info.Session)
		if err != nil {
			return err
		}
		starter = session.Owner
	}
	return s.review.AdmitResume(c.ctx, next, stopped.gate, starter)
}

// followedRun is earlierRun, but a node may also follow another node's run under a grant for the same user and agent,
// and for a session, whose owner could see that run.
func (s *runStarter) followedRun(c *call, info *api.RunInfo, claims *grant.Claims) (*ledger.Run, error) {
	old, err := s.ledger.Run(c.ctx, info.Follows.Run)
	if err == nil && old.Workspace == claims.Workspace && (info.Session != "" || old.User == claims.User && old.Agent == claims.Agent) {
		return old, nil
	}
	return s.runs.earlierRun(c, info.Follows.Run, claims)
}

// takeOver gives a run that resumes another the changes which that one holds.
func (s *runStarter) takeOver(ctx context.Context, r *run) error {
	if !r.gate.Resumed {
		return nil
	}
	old, err := s.runs.gateRun(ctx, r.record.Follows.Run)
	if err != nil {
		return err
	}
	return s.review.Resume(ctx, r.gate, old)
}

// refuseStart records a start that a node refused.
func (s *runStarter) refuseStart(c *call, req api.RefusedStart) (struct{}, error) {
	if err := checkID("run", req.ID); err != nil {
		return struct{}{}, err
	}
	req.Node = cmp.Or(c.caller.NodeName(), req.Node)
	return struct{}{}, s.recordRefusal(c, req.StartRequest, req.Reason)
}

func (s *runStarter) recordRefusal(c *call, req api.StartRequest, reason string) error {
	run := api.Run{ID: req.ID, RunInfo: req.RunInfo, State: api.StateRefused, Started: time.Now().UTC(), Refusal: clip(reason, maxReason)}
	if text, err := json.Marshal(req.RunInfo); err != nil || len(text) > maxRefusedInfo {
		run.RunInfo = api.RunInfo{
			Kind: api.RunKind(clip(string(req.Kind), grant.MaxName)), Node: clip(req.Node, grant.MaxName),
			Pod: clip(req.Pod, grant.MaxName), Container: clip(req.Container, grant.MaxName),
		}
	}
	ring, err := s.keys.load(context.WithoutCancel(c.ctx))
	if err != nil {
		return err
	}
	// Only a token that grantd signed is believed, so that a forged one records nothing under someone else's name.
	if claims, err := grant.Authenticate(req.Token, ring.public); err == nil {
		run.Grant, run.Workspace, run.User, run.Agent = claims.ID, claims.Workspace, claims.User, claims.Agent
	}
	return s.ledger.Refuse(c.ctx, c.caller.Name, run)
}

func clip(text string, size int) string { return strings.ToValidUTF8(text[:min(len(text), size)], "") }
