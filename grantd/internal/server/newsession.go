package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// maxSessionSpec bounds what every listing and every call reads of a session. It has room for a command of the size
// that Linux allows one argument.
const maxSessionSpec = 160 << 10

var (
	sessionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	// likeID matches the names that could be taken for the start of an id, as messages show one.
	likeID = regexp.MustCompile(`^[0-9a-f]{8,}$`)
)

func checkSessionName(name string) error {
	if name != "" && (!sessionName.MatchString(name) || likeID.MatchString(name) || name == "last") {
		return api.WithHint(api.Errorf(api.CodeInvalid, "%.80q cannot be the name of a sandbox", name),
			`use up to 63 letters, digits and the signs _ . -, and neither "last" nor something that looks like an id`)
	}
	return nil
}

func checkNewSession(req *api.NewSession) error {
	sources := 0
	for _, given := range []bool{req.Token != "", req.Workspace.Bucket != "", req.Snapshot != ""} {
		if given {
			sources++
		}
	}
	spec, err := json.Marshal(req.SessionSpec)
	switch {
	case err != nil:
		return err
	case sources > 1:
		return api.Errorf(api.CodeInvalid, "give one of a token, a workspace and a snapshot")
	case (req.Token != "" || req.Snapshot != "") && !req.Scope.IsZero():
		return api.WithHint(api.Errorf(api.CodeInvalid, "a token or a snapshot has its own scope"), "to narrow a grant, delegate from it")
	case len(spec) > maxSessionSpec:
		return api.Errorf(api.CodeInvalid, "a sandbox's command and labels can have %d KiB in all", maxSessionSpec>>10)
	case !slices.Contains([]api.CommandRole{"", api.CommandMain, api.CommandBackground, api.CommandAttached}, req.Role):
		return api.Errorf(api.CodeInvalid, "a command's role is main, background or attached, not %.40q", req.Role)
	}
	for _, variable := range req.Env {
		if name, _, ok := strings.Cut(variable, "="); !ok || name == "" || strings.ContainsRune(variable, 0) {
			return api.Errorf(api.CodeInvalid, "the variable %.40q is not NAME=VALUE, or has a NUL in it", name)
		} else if req.Token != "" && strings.Contains(variable, req.Token) {
			return api.WithHint(api.Errorf(api.CodeInvalid, "the variable %.40q holds the sandbox's own token", name), "leave it out: inside a sandbox, grantfs needs none")
		}
	}
	return cmp.Or(checkSessionName(req.Name), checkTimeout(req.Timeout), checkTimeout(req.IdleAfter))
}

// create records a session within the caller's grant or ceiling, for the caller to launch.
func (a *sessionAPI) create(c *call, req api.NewSession) (api.Launch, error) {
	if err := checkNewSession(&req); err != nil {
		return api.Launch{}, err
	}
	c.ownNode = req.OwnNode
	s := &ledger.Session{
		ID: api.NewID(), Owner: c.caller.Name, State: api.SessionStarting, SessionPlan: ledger.SessionPlan{SessionSpec: req.SessionSpec},
		Sandbox: api.SandboxOf(api.NewID()), Timeout: time.Duration(req.Timeout), Created: time.Now(),
	}
	// These refusals come before a grant or a fork is made for nothing.
	err := cmp.Or(a.checkNameFree(c, s.Owner, s.Name), a.checkRoom(c, s.Owner), a.follow(c, s))
	if err != nil {
		return api.Launch{}, err
	}
	var notes []string
	switch {
	case req.Snapshot != "":
		notes, err = a.fromSnapshot(c, s, &req)
	case req.Token != "":
		err = a.withToken(c, s, req.Token)
	default:
		notes, err = a.withNewGrant(c, s, &req)
	}
	if err == nil {
		err = a.ledger.Sessions.Add(c.ctx, s, req.Env)
	}
	if errors.Is(err, ledger.ErrCondition) {
		err = cmp.Or(a.checkNameFree(c, s.Owner, s.Name), tooManySessions(s.Owner))
	}
	if err != nil {
		return api.Launch{}, err
	}
	l, err := a.launch(c, s.ID, true)
	l.Notes = notes
	return l, err
}

func (a *sessionAPI) checkRoom(c *call, owner string) error {
	room, err := a.ledger.Sessions.HasRoom(c.ctx, owner)
	if err == nil && !room {
		return tooManySessions(owner)
	}
	return err
}

func (a *sessionAPI) checkNameFree(c *call, owner, name string) error {
	if name == "" {
		return nil
	}
	other, err := a.ledger.Sessions.Named(c.ctx, owner, name, false)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && other.State == api.SessionEnded {
		return nil
	} else if err != nil {
		return err
	}
	return api.WithHint(api.Errorf(api.CodeConflict, "%s already has a sandbox or a snapshot called %s", owner, name),
		"choose another name, or `grantfs stop "+name+"`")
}

// follow gives a session the image and the setting of the run that it replays or resumes. The caller must be able to see
// that run, whatever the node may see.
func (a *sessionAPI) follow(c *call, s *ledger.Session) error {
	if s.Follows == (receipt.Link{}) {
		return nil
	}
	old, err := a.runs.find(c, s.Follows.Run)
	if err != nil {
		return err
	}
	if s.Follows.As != receipt.Replay && s.Follows.As != receipt.Resume {
		return api.Errorf(api.CodeInvalid, "a session follows a run as its replay or its resume, not as %.40q", s.Follows.As)
	}
	s.Follows.Run, s.Image, s.Digest, s.Setting = old.ID, old.Image, old.ImageDigest, old.Setting
	if err := api.CanFollow(&old.Run, s.Follows.As); err != nil || s.FollowsContainer == "" {
		return err
	}
	return a.followContainer(c, s)
}

// followContainer takes the image and the setting from the last start of a pod's container.
func (a *sessionAPI) followContainer(c *call, s *ledger.Session) error {
	var last *receipt.Process
	err := a.ledger.Events(c.ctx, s.Follows.Run, func(e receipt.Event) error {
		if e.Kind == receipt.Exec && e.Process != nil && e.Process.Container == s.FollowsContainer {
			last = e.Process
		}
		return nil
	})
	if err != nil {
		return err
	}
	if last == nil {
		return api.Errorf(api.CodeNotFound, "run %s had no container %.80q", s.Follows.Run, s.FollowsContainer)
	}
	s.Image, s.Digest, s.Setting = last.Image, last.ImageDigest, last.Setting
	return nil
}

// chooseImage spells a session's image in full, and checks that the caller may run it. claims may be nil.
func chooseImage(c *call, s *ledger.Session, claims *grant.Claims) (err error) {
	s.Image, err = grant.ParseImage(s.Image)
	if err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	return admitImage(c, claims, s.Image)
}

func (a *sessionAPI) withToken(c *call, s *ledger.Session, token string) error {
	g, err := a.grants.authenticate(c.ctx, token)
	if err != nil {
		return err
	}
	if c.caller.Name == g.claims.User { // a user may run their own agent
		err = cmp.Or(a.grants.confirm(c, g), g.ended(time.Now()))
	} else {
		g, err = a.grants.present(c, token, g.claims.Agent)
	}
	if err != nil {
		return err
	}
	s.Grant = g.claims.ID
	return chooseImage(c, s, g.claims)
}

func (a *sessionAPI) withNewGrant(c *call, s *ledger.Session, req *api.NewSession) (notes []string, err error) {
	if err := chooseImage(c, s, nil); err != nil {
		return nil, err
	}
	s.Minted = &api.MintRequest{Workspace: req.Workspace, Agent: req.Agent, Scope: req.Scope, Fit: req.Fit}
	if scope := &s.Minted.Scope; req.Workspace.Bucket == "" {
		s.Minted.Workspace, err = grant.ParseWorkspace("s3://" + a.workspaces.Bucket + "/" + a.workspaces.Key(ownerDir(s.Owner)+"/"+s.ID))
		if len(scope.Read)+len(scope.Write) == 0 {
			scope.Write = []string{grant.Everything}
		}
	}
	if err != nil {
		return nil, err
	}
	s.Renewable = req.Scope.TTL == 0
	mint := *s.Minted
	mint.CheckDenies = !req.Fit
	return a.mint(c, s, mint, nil)
}

// ownerDir returns a name as one segment of a key.
func ownerDir(owner string) string {
	name := url.PathEscape(owner)
	if rest, dotted := strings.CutPrefix(name, "."); dotted {
		return "%2E" + rest
	}
	return name
}

// mint gives a session a root grant that covers its deadline. If the grant names a fork, that is made from base.
func (a *sessionAPI) mint(c *call, s *ledger.Session, req api.MintRequest, base grant.Lineage) ([]string, error) {
	minted, err := a.minter.mintFrom(c, req, base)
	if err != nil {
		return nil, err
	}
	claims, err := grant.Parse(minted.Token)
	if err != nil {
		return nil, err
	}
	s.Grant = claims.ID
	if s.Timeout+deadlineSlack > time.Until(claims.Expiry()) {
		_, err = a.renew(c, s, s.Timeout+2*deadlineSlack)
	}
	return minted.Notes, err
}

// fromSnapshot gives a session a snapshot's files, in a new fork. Its grant is minted as the original's was, or else
// delegated from that one.
func (a *sessionAPI) fromSnapshot(c *call, s *ledger.Session, req *api.NewSession) ([]string, error) {
	from, err := a.find(c, "", req.Snapshot)
	if err != nil {
		return nil, err
	}
	if from.State != api.SessionSnapshot {
		return nil, api.Errorf(api.CodeNotFound, "%s has no snapshot %.80q", c.caller.Name, req.Snapshot)
	}
	env, err := a.ledger.Sessions.Env(from)
	if err != nil {
		return nil, err
	}
	original, err := a.grants.get(c.ctx, from.Grant)
	if err == nil {
		err = a.grants.confirm(c, original)
	}
	if err != nil {
		return nil, err
	}
	if from.Minted == nil || original.Revoked != nil {
		err = original.ended(time.Now())
	}
	if err := cmp.Or(err, admitImage(c, original.claims, from.Image)); err != nil {
		return nil, err
	}
	req.Env = slices.Concat(env, req.Env)
	s.Image, s.Digest, s.User, s.Workdir, s.Setting, s.Archive = from.Image, from.Digest, from.User, from.Workdir, from.Setting, from.Archive
	// The scope is the grant's as it is now, since the files may hold what it was given later.
	scope := original.claims.Scope()
	scope.Fork = "sandbox-" + s.ID
	if from.Minted != nil {
		scope.TTL = from.Minted.Scope.TTL
		s.Minted, s.Renewable = &api.MintRequest{Workspace: original.claims.Workspace, Agent: from.Minted.Agent, Scope: scope}, from.Renewable
		return a.mint(c, s, *s.Minted, from.Fork)
	}
	claims, notes, err := a.minter.policy().Delegate(original.claims, api.Delegation{Agent: original.claims.Agent, Scope: scope}, time.Now())
	if err != nil {
		return nil, scopeError(err)
	}
	claims.ForkIDs, s.Grant = from.Fork, claims.ID
	notes, err = a.minter.enterFork(c.ctx, claims, nil, true, notes)
	if err == nil {
		_, err = a.minter.issue(c, claims, nil)
	}
	return notes, err
}
