package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/records"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// staleStart is longer than it takes to pull a large image.
	staleStart = 15 * time.Minute
	// staleUpload is longer than it takes to store the largest archive.
	staleUpload = 24 * time.Hour
)

// sessionRuns is the nodes' side of sessions: it ties runs to them, and keeps their files between runs.
type sessionRuns struct {
	*sessionAPI
	records *records.Records
}

// enter checks that a new run is the one that its session waits for, and completes its description. It returns nil for a
// run that is no session's.
func (a *sessionRuns) enter(ctx context.Context, g *currentGrant, req *api.StartRequest) (*api.SessionRun, error) {
	if req.Session == "" {
		return nil, nil
	}
	s, err := a.ledger.Sessions.Get(ctx, req.Session)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && (s.Grant != g.claims.ID || s.State != api.SessionStarting) {
		return nil, notStarting(req.Session)
	} else if err != nil {
		return nil, err
	}
	env, err := a.ledger.Sessions.Env(s)
	if err != nil {
		return nil, err
	}
	req.Follows = s.Follows
	if s.Run != "" && s.Follows.As != receipt.Replay {
		req.Follows = receipt.Link{Run: s.Run, As: receipt.Resume}
	}
	if setting := req.Setting; setting != nil {
		for _, variable := range env {
			name, _, _ := strings.Cut(variable, "=")
			setting.Variables = append(setting.Variables, name)
		}
		slices.Sort(setting.Variables)
		setting.Variables = slices.Compact(setting.Variables)
	}
	run := &api.SessionRun{Role: s.Role, Env: env, IdleAfter: time.Duration(s.IdleAfter), PauseAtDeadline: s.PauseAtDeadline, Restores: s.Archive != ""}
	// The time counts from here, so that pulling an image does not use it up.
	run.Timeout = s.Timeout
	if s.Timeout > 0 {
		err = a.ledger.Sessions.SetTimeout(ctx, s.ID, s.Timeout, time.Now())
	}
	return run, err
}

func notStarting(session string) error {
	return api.Errorf(api.CodeConflict, "session %.40q does not wait for a sandbox under this grant", session)
}

// ofRun returns the session that r is the latest run of.
func (a *sessionRuns) ofRun(ctx context.Context, r *run) (*ledger.Session, error) {
	s, err := a.ledger.Sessions.Get(ctx, r.record.Session)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && (s.Run != r.record.ID || s.State == api.SessionEnded) {
		return nil, api.Errorf(api.CodeConflict, "run %s has no session, or no longer", r.record.ID)
	}
	return s, err
}

func (a *sessionRuns) keepArchive(c *call, r *run) error {
	query := c.r.URL.Query()
	archive := api.Archive{ID: query.Get("id"), SHA256: query.Get("sha256"), Name: query.Get("name")}
	size, sizeErr := c.number("size")
	snapshot, flagErr := c.flag("snapshot")
	s, err := a.ofRun(c.ctx, r)
	if err := cmp.Or(err, sizeErr, flagErr, checkID("archive", archive.ID), checkSessionName(archive.Name)); err != nil {
		return err
	}
	archive.Size = int64(size)
	if size == 0 || archive.Size > min(r.claims.Disk+api.CaptureSlack, api.MaxFileSize) {
		return api.Errorf(api.CodeInvalid, "an archive of %d bytes does not fit the disk of grant %s", size, r.claims.ShortID())
	}
	if done, err := a.ledger.Sessions.Get(c.ctx, archive.ID); err == nil && done.Grant == s.Grant {
		return c.reply(struct{}{}) // the reply to an earlier attempt was lost
	}
	if err := a.checkNameFree(c, s.Owner, archive.Name); err != nil {
		return err
	}
	content, err := c.content(c, archive.Size)
	if err != nil {
		return err
	}
	err = a.ledger.Sessions.BeginArchive(c.ctx, ledger.Archive{ID: archive.ID, Workspace: r.claims.Workspace}, r.record.ID, time.Now())
	if err == nil {
		err = a.records.KeepArchive(c.ctx, r.gate, archive, content)
	}
	switch {
	case err != nil:
	case snapshot:
		err = a.addSnapshot(c, r, s, archive)
	default:
		err = a.ledger.Sessions.Pause(c.ctx, r.record.ID, archive.ID, time.Now())
	}
	if errors.Is(err, ledger.ErrCondition) {
		return api.Errorf(api.CodeConflict, "session %s has ended, or another run has an archive with the id %s", s.ID, archive.ID)
	} else if err != nil {
		return err
	}
	return c.reply(struct{}{})
}

// addSnapshot records a snapshot of s, with a fork that keeps the workspace as it is now.
func (a *sessionRuns) addSnapshot(c *call, r *run, s *ledger.Session, archive api.Archive) error {
	env, err := a.ledger.Sessions.Env(s)
	if err != nil {
		return err
	}
	forking := *r.claims
	forking.Fork = "snapshot-" + archive.ID
	if _, err := a.minter.enterFork(c.ctx, &forking, nil, true, nil); err != nil {
		return err
	}
	snapshot := &ledger.Session{
		ID: archive.ID, Owner: s.Owner, State: api.SessionSnapshot, Grant: s.Grant, SessionPlan: s.SessionPlan,
		Sandbox: s.ID, Archive: archive.ID, Created: time.Now(),
	}
	snapshot.Name, snapshot.Digest, snapshot.Fork, snapshot.Follows = archive.Name, r.record.ImageDigest, forking.ForkIDs, receipt.Link{}
	err = a.ledger.Sessions.AddSnapshot(c.ctx, snapshot, env)
	if errors.Is(err, ledger.ErrCondition) {
		return cmp.Or(a.checkNameFree(c, s.Owner, archive.Name), tooManySessions(s.Owner))
	}
	return err
}

func (a *sessionRuns) showArchive(c *call, r *run) error {
	s, err := a.ofRun(c.ctx, r)
	if err != nil {
		return err
	}
	if s.Archive == "" {
		return api.Errorf(api.CodeNotFound, "session %s has never been paused", s.ID)
	}
	return a.records.CopyArchive(c.ctx, r.claims.Workspace, s.Archive, func(size int64) {
		c.w.Header().Set("Content-Type", "application/octet-stream")
		c.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	}, c)
}

// tidy deletes the archives that nothing needs, and forgets the sessions that ended more than keep ago.
func (a *sessionRuns) tidy(ctx context.Context, now time.Time, keep time.Duration) error {
	if err := a.ledger.Sessions.Tidy(ctx, now.Add(-staleStart), now.Add(-keep)); err != nil {
		return err
	}
	unused, failures := a.ledger.Sessions.UnusedArchives(ctx, now.Add(-staleUpload))
	for _, archive := range unused {
		err := a.records.DeleteArchive(ctx, archive.Workspace, archive.ID)
		if err == nil {
			err = a.ledger.Sessions.ForgetArchive(ctx, archive.ID)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
