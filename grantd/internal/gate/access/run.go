package access

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// Run is a run as the gate sees it for one call. The caller has verified the grant, and that it is in force.
type Run struct {
	ID      string
	Claims  *grant.Claims
	Rules   *grant.Rules
	Started time.Time
	// Fork is the fork in which the run reads and writes: its grant's, or else that of the run that it views or undoes.
	Fork grant.Lineage
	// SeesFork, if set, reports whether the run may read what another fork has written, in order to review it.
	SeesFork func(id string) bool
	// View, if set, is a run whose held changes this one sees. It then reads only what both grants show.
	View *Run
	// Replay means that the run sees the workspace as View did in its time, and that its cuts change nothing.
	Replay bool
	// Shares means that the run sees what the other runs under its grant hold, as in review mode.
	Shares bool
	// Resumed means that the run sees the changes that it took over and still holds.
	Resumed bool
}

// InternalRun returns a run under a grant that is never signed or stored, for what grantd does on its own authority.
func InternalRun(ws grant.Workspace, scope grant.Scope) (*Run, error) {
	now := time.Now()
	claims, _, err := scope.Root(ws, "grantd", "grantd", now)
	if err != nil {
		return nil, err
	}
	rules, err := claims.Rules()
	return &Run{Claims: claims, Rules: rules, Started: now}, err
}

// InFork reports whether the run works in a fork.
func (r *Run) InFork() bool { return len(r.Fork) > 0 }

// SeesBucket reports whether the run sees the workspace as it is, with no held or undone change laid over it.
func (r *Run) SeesBucket() bool { return r.View == nil && !r.Resumed && !r.Shares && !r.InFork() }

// checkVersion refuses a version from a fork that the run does not see.
func (r *Run) checkVersion(path, version string) *api.Error {
	id := held.ForkOf(version)
	if id == "" || slices.Contains(r.Fork, id) || r.View != nil && slices.Contains(r.View.Fork, id) || r.SeesFork != nil && r.SeesFork(id) {
		return nil
	}
	return &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf("cannot read %q: version %.70q is not in the run's fork", path, version)}
}

// Reads reports whether the run's grant reads path, whoever wrote it.
func (r *Run) Reads(path string) bool { return r.Rules.Check(grant.Read, path, false).Allowed }

// Sees reports whether the run may know what another run did in a slot.
func (r *Run) Sees(s ledger.Slot) bool {
	if s.Dir {
		return r.Rules.Dir(s.Path) == grant.Visible
	}
	return r.Reads(s.Path)
}

// Publishes reports whether the run's grant lets it write path to the workspace.
func (r *Run) Publishes(path string) bool {
	return r.Rules.Check(grant.Write, path, false).Allowed && !r.Rules.Scratch(path)
}

// DefaultDirAttr stands in for a directory's attributes where the bucket has none. Its time is the run's start, so that a
// tool never takes the directory for unchanged since an earlier run.
func (r *Run) DefaultDirAttr() api.Attr {
	return api.Attr{Mode: api.TypeDir | 0o755, Mtime: r.Started.UnixNano()}
}

// CheckPath refuses a path that a store might take for another, as some do with ".." and "//".
func (r *Run) CheckPath(path string) *api.Error {
	if err := r.Claims.Workspace.CheckPath(path); err != nil {
		return &api.Error{Code: api.CodeInvalid, Message: err.Error(), Hint: "give a clean path, relative to the workspace"}
	}
	return nil
}

// ValidID matches the ids of runs and cuts, which end up in keys and headers.
var ValidID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// CheckCount refuses a request that is past one of the API's limits.
func CheckCount(n, limit int, things string) error {
	if n <= limit {
		return nil
	}
	return &api.Error{
		Code:    api.CodeInvalid,
		Message: fmt.Sprintf("the request has %d %s, and the limit is %d", n, things, limit),
		Hint:    "ask for less at a time",
	}
}
