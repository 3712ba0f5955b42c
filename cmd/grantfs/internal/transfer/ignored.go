package transfer

import (
	"fmt"
	"maps"
	"path"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/localtree"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/reconcile"
	"github.com/grantfs/grantfs/grantd/api"
)

// A sandbox can edit .gitignore, or add a name to the index. Once that is exported, the next import would send it a file
// such as .env. So the baseline has what was ignored, and whether an export has changed git's rules since.

// doubtIgnored notes whether the export is about to change what git ignores.
func (x *exporter) doubtIgnored() {
	for _, p := range x.plan.Pairs {
		name := path.Base(p.Path)
		isRule := name == ".gitignore" || name == gitdir.Name && !p.Local.IsDir() || p.Repository != nil && name == "exclude" || p.Part == gitdir.Index
		if isRule && (p.Action == reconcile.Copy || p.Action == reconcile.Delete) {
			for ignored := range x.memory.ignored {
				x.memory.ignored[ignored] = true
			}
			return
		}
	}
}

// checkIgnored fails with ErrConflict if the plan sends what git ignored before an export changed its rules.
func (in importer) checkIgnored() error {
	if in.IncludeIgnored || in.Overwrite {
		return nil
	}
	for _, p := range in.plan.Pairs {
		if p.Action != reconcile.Copy || !p.Local.IsFile() {
			continue
		}
		for above := p; above != nil; above = above.Parent {
			if in.memory.ignored[above.Path] {
				in.tally.Conflicts = append(in.tally.Conflicts, Conflict{Path: in.full(p.Path), Reason: "git ignored it until an export"})
				break
			}
		}
	}
	if len(in.tally.Conflicts) == 0 {
		return nil
	}
	in.tally.Omitted, in.tally.Kept, in.tally.Unchanged = nil, nil, 0
	return api.WithHint(fmt.Errorf("%w: the workspace has changed what git ignores", ErrConflict),
		"have git ignore them again, or send them with --overwrite")
}

// noteIgnored names and remembers what git ignores. Of an excluded path it has learnt nothing.
func (in importer) noteIgnored() {
	if in.IncludeIgnored {
		return
	}
	maps.DeleteFunc(in.memory.ignored, func(name string, _ bool) bool { return !in.passesOver(name) })
	for _, skipped := range in.local.Skipped {
		if skipped.Cause == localtree.Ignored {
			in.memory.ignored[skipped.Path] = false
			in.omit(Omission{Path: in.full(skipped.Path), Reason: "git ignores it", Hint: "--include-ignored", Expected: true})
		}
	}
}
