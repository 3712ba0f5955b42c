package server

import (
	"errors"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/reindex"
	"github.com/grantfs/grantfs/grantd/internal/gate/search"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// workspaceAPI serves whole files and artifacts over plain HTTP, to programs with no sandbox or mount.
type workspaceAPI struct {
	access  *access.Checker
	commits *commit.Committer
	grants  *grantStore
	ledger  *ledger.Ledger
	reindex *reindex.Reindexer
	runs    *runStore
	search  *search.Searcher
	view    *view.Viewer
}

// inWorkspace makes a call to the workspace API as the run that its headers name or imply.
func (a *workspaceAPI) inWorkspace(next runHandler) handler {
	return func(c *call) (err error) {
		var record *ledger.Run
		switch token, id := c.r.Header.Get(api.GrantHeader), c.r.Header.Get(api.RunHeader); {
		case (token == "") == (id == ""):
			return api.Errorf(api.CodeInvalid, "send either a token as %s or a run's id as %s", api.GrantHeader, api.RunHeader)
		case token != "":
			record, err = a.implicitRun(c, token)
		default:
			record, err = a.runs.startedRun(c, id)
		}
		if err != nil {
			return err
		}
		c.w.Header().Set(api.RunHeader, record.ID)
		return a.runs.act(c, record, a.grants.inForce(next))
	}
}

// implicitRun returns the run that stands for the caller's calls with a token, and starts it if this is the first.
func (a *workspaceAPI) implicitRun(c *call, token string) (*ledger.Run, error) {
	g, err := a.grants.present(c, token, "")
	if err != nil {
		return nil, err
	}
	record, err := a.ledger.ImplicitRun(c.ctx, g.claims.ID, c.caller.Name)
	if !errors.Is(err, ledger.ErrNotFound) {
		return record, err
	}
	a.reindex.Sample(g.claims.Workspace, g.rules)
	run := ledger.NewRun{ID: api.NewID(), Caller: c.caller.Name, Claims: g.claims, Info: api.RunInfo{Kind: api.KindAPI}, Implicit: true}
	if err := a.ledger.StartRun(c.ctx, run, time.Now()); err != nil {
		return nil, err
	}
	return a.ledger.ImplicitRun(c.ctx, g.claims.ID, c.caller.Name)
}

func (a *workspaceAPI) listFiles(c *call, r *run) error {
	recursive, err := c.flag("recursive")
	if err != nil {
		return err
	}
	req := api.ListRequest{Dirs: []string{strings.TrimSuffix(c.r.URL.Query().Get("dir"), "/")}}
	if recursive {
		req.Ahead = api.Everything
	}
	return stream(c, func(send func(api.Entry) error) error {
		return a.view.List(c.ctx, r.gate, req, func(l api.Listing) error {
			if !recursive && l.Dir != req.Dirs[0] {
				return nil
			}
			for _, e := range l.Entries {
				if err := send(e); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

func (a *workspaceAPI) searchFiles(c *call, r *run) error {
	ignoreCase, flagErr := c.flag("ignore_case")
	limit, limitErr := c.number("limit")
	if err := errors.Join(flagErr, limitErr); err != nil {
		return err
	}
	query := c.r.URL.Query()
	req := api.SearchRequest{Pattern: query.Get("pattern"), Glob: query.Get("glob"), IgnoreCase: ignoreCase, Limit: limit}
	return stream(c, func(send func(api.Match) error) error {
		return a.search.Search(c.ctx, r.gate, req, flushing(c, send))
	})
}

// lookUp returns the file or link at a path, or nil if it is hidden or absent.
func (a *workspaceAPI) lookUp(c *call, r *run, path string) (*api.Entry, error) {
	if err := checkPath(r, path); err != nil {
		return nil, err
	}
	entries, err := a.view.Stat(c.ctx, r.gate, api.StatRequest{Paths: []string{path}})
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	if entries[0].Type() == api.TypeDir {
		return nil, api.Errorf(api.CodeInvalid, "%q is a directory", path)
	}
	return &entries[0], nil
}

// existing is like lookUp, but it is an error for the file not to be there.
func (a *workspaceAPI) existing(c *call, r *run, path string) (*api.Entry, error) {
	entry, err := a.lookUp(c, r, path)
	if err == nil && entry == nil {
		return nil, api.Errorf(api.CodeNotFound, "there is no file %q that grant %s shows", path, r.claims.ShortID())
	}
	return entry, err
}

func checkPath(r *run, path string) error {
	if err := r.claims.Workspace.CheckPath(path); err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	return nil
}
