package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// pairing is what an import and an export share: a folder, a directory of the workspace, and the plan between them.
type pairing struct {
	Options
	session *Session
	root    *os.Root
	memory  *memory
	local   *localtree.Tree
	plan    *reconcile.Plan
	tally   Tally
	// deletedInView is nil unless the session views a run. That run's grant hides files too, by rules that only grantd has.
	deletedInView map[string]bool
}

// newPairing locks and loads the baseline. The caller closes the memory.
func (s *Session) newPairing(root *os.Root, o Options) (*pairing, error) {
	m, err := openMemory(s, root, o)
	if err != nil {
		return nil, err
	}
	return &pairing{Options: o, session: s, root: root, memory: m, tally: Tally{Run: s.ID()}}, nil
}

// full returns the workspace's path for a path in the folder.
func (c *pairing) full(name string) string {
	return cmp.Or(path.Join(c.Prefix, name), ".")
}

// below returns path relative to dir, which holds it.
func below(dir, path string) string { return strings.TrimPrefix(path, dir+"/") }

// passesOver reports whether a path is no part of the transfer. Nor are the baselines, which say what may be deleted.
func (c *pairing) passesOver(name string) bool {
	return c.excludes(name) || name == c.memory.inFolder || isTemporary(name)
}

// join makes the plan, from the local tree and the workspace's, and reads what it takes to compare them.
func (c *pairing) join(ctx context.Context, d reconcile.Direction, remote Tree) error {
	c.plan = reconcile.New(d, max(len(remote.Entries), len(c.local.Entries)))
	for i, e := range c.local.Entries {
		c.plan.Pair(e.Path).Local.Entry = &c.local.Entries[i]
	}
	for _, skipped := range c.local.Skipped {
		if !isTemporary(skipped.Path) {
			c.plan.Pair(skipped.Path).Local.Unknown = true
		}
	}
	for i, e := range remote.Entries {
		name := below(c.Prefix, e.Path)
		if e.Incomplete && d == reconcile.Export {
			// It gets a name of its own, so that it replaces no good file.
			c.plan.Pair(name).Remote.Unknown = true
			name += incompleteSuffix
		}
		c.plan.Pair(name).Remote.Entry = &remote.Entries[i]
	}
	c.memory.recall(c.plan)
	for _, odd := range remote.Odd {
		if p := c.plan.Find(below(c.Prefix, odd.Key)); p != nil && p.Remote.Entry == nil {
			p.Remote.Unknown = true
		}
	}
	c.markUnseen()
	c.plan.Link()
	return c.readDigests(ctx)
}

// markUnseen keeps what is excluded, or what the grant would hide, from passing for deleted.
func (c *pairing) markUnseen() {
	// Only grantd knows which captures a grant sees.
	rules := c.session.rules.WithCaptures(func(string) bool { return false })
	excluded := map[*reconcile.Pair]bool{}
	for _, p := range c.plan.Pairs {
		switch {
		case excluded[p.Parent] || c.passesOver(p.Path):
			excluded[p] = true
			*p.From = reconcile.Side{Unknown: true}
		case p.Remote.Entry != nil || p.Base == nil:
		case c.deletedInView != nil && !c.deletedInView[p.Path], !rules.Check(grant.Read, c.full(p.Path), false).Allowed:
			p.Remote.Unknown = true
		}
	}
}

// decide completes the plan. It fails with ErrConflict if that must not be carried out.
func (c *pairing) decide(permit func(*reconcile.Pair) reconcile.Verdict) error {
	result := c.plan.Decide(reconcile.Options{Force: c.Force, Overwrite: c.Overwrite, Permit: permit})
	for _, f := range result.Conflicts {
		c.tally.Conflicts = append(c.tally.Conflicts, Conflict{Path: c.full(f.Path), Reason: f.Reason, Repository: f.Repository})
	}
	if len(result.Conflicts) > 0 {
		c.tally.Omitted = nil
		return conflictError(c.plan.Direction, result)
	}
	for _, f := range result.Omitted {
		c.tally.Omitted = append(c.tally.Omitted, Omission{Path: c.full(f.Path), Reason: f.Reason, Expected: f.Expected})
	}
	for _, name := range result.Kept {
		c.tally.Kept = append(c.tally.Kept, c.full(name))
	}
	for _, p := range c.plan.Pairs {
		if p.Action == reconcile.Agree && p.From.IsFile() {
			c.tally.Unchanged++
		}
	}
	return nil
}

func conflictError(d reconcile.Direction, result reconcile.Result) error {
	source, destination := d.Sides()
	if result.Emptied {
		return api.WithHint(fmt.Errorf("%w: %s has lost the files that it had at the last transfer", ErrConflict, source),
			"a transfer the other way brings them back, and --overwrite deletes them in "+destination+" too")
	}
	hint := fmt.Sprintf("pass over a path with --exclude, or give --overwrite to let %s win", source)
	if slices.ContainsFunc(result.Conflicts, func(f reconcile.Finding) bool { return f.Repository }) {
		hint += "; to keep the commits of both, first export to a new folder and `git pull` from there"
	}
	return api.WithHint(fmt.Errorf("%w: that would lose changes in %s", ErrConflict, destination), hint)
}

// rescan reads a local git directory again, and returns the paths of its data that are not as the plan has them.
func (c *pairing) rescan(ctx context.Context, r *reconcile.Repository) (differing []*reconcile.Pair, now *localtree.Tree, err error) {
	now, err = localtree.Scan(ctx, c.root, localtree.Options{
		Exclude: c.passesOver,
		Enter:   func(dir string) bool { return r.Path == "" || within(dir, r.Path) || within(r.Path, dir) },
	})
	if err != nil {
		return nil, nil, err
	}
	found := byPath(now.Entries)
	for _, p := range r.Pairs {
		e, exists := found[p.Path]
		was := p.Local.Entry
		switch {
		case !p.Part.IsEssential() || p.Local.Unknown || p.Local.IsDir() || isDir(e):
		case exists != (was != nil), exists && p.Part != gitdir.Object && !isUntouched(was, &e):
			differing = append(differing, p)
		}
	}
	for name, e := range found {
		if c.plan.Find(name) != nil {
			continue
		}
		if part := gitdir.PartOf(below(r.Path, name)); (r.Path == "" || within(r.Path, name)) && part.IsEssential() && !isDir(e) {
			differing = append(differing, &reconcile.Pair{Path: name, Part: part})
		}
	}
	return differing, now, nil
}

// within reports whether name is dir or is below it.
func within(dir, name string) bool { return name == dir || strings.HasPrefix(name, dir+"/") }

// isUntouched reports whether two looks at a local path found the same file, with nothing done to it in between.
func isUntouched(was, now *api.Entry) bool {
	return was.Mode == now.Mode && was.Size == now.Size && was.Mtime == now.Mtime && was.Ino == now.Ino
}

// finish saves the baseline, unless the transfer has stopped at a conflict, and returns the tally.
func (c *pairing) finish(err error) Tally {
	if !errors.Is(err, ErrConflict) {
		c.memory.save(c.plan)
	}
	c.tally.Notes = c.memory.notes
	c.tally.sort()
	return c.tally
}
