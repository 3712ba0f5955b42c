package reconcile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
	"github.com/grantfs/grantfs/grantd/api"
)

// Verdict is a transfer's answer to an action.
type Verdict int

const (
	// Allowed means that the action goes ahead.
	Allowed Verdict = iota
	// Needless means that what the destination has will do.
	Needless
	// Refused means that the transfer has reported the path as left out.
	Refused
)

// Options are the choices of a transfer.
type Options struct {
	// Force copies also the files that the source has not changed.
	Force bool
	// Overwrite settles conflicts for the source.
	Overwrite bool
	// Permit is asked about each Copy and Delete, in the order of the paths.
	Permit func(*Pair) Verdict
}

// Finding is a path, with why it is a conflict or is left out.
type Finding struct {
	Path, Reason string
	// Repository is set if the path is a git directory.
	Repository bool
	// Expected is set if the copy is complete without it.
	Expected bool
}

// Result is what a plan has besides its actions.
type Result struct {
	// Conflicts is empty with Overwrite. If there are any, no action may be taken.
	Conflicts []Finding
	// Omitted has what is left out for a reason other than Permit.
	Omitted []Finding
	// Kept names what only the destination has changed. One directory stands for all that was deleted with it.
	Kept []string
	// Emptied is set if the conflicts are deletions by a source that has lost all its files.
	Emptied bool
}

type decider struct {
	*Plan
	Options
	Result
}

// Decide sets each pair's action. The digests that Doubts asks for must be there, as far as they could be read.
func (pl *Plan) Decide(o Options) Result {
	d := decider{Plan: pl, Options: o}
	if pl.emptied(func(p *Pair) *Side { return p.To }) {
		pl.forgetMissing()
	}
	for _, p := range pl.Pairs {
		p.compare()
		if !p.Part.IsData() {
			d.decide(p)
		}
	}
	for _, r := range pl.Repositories {
		d.decideRepository(r)
	}
	for _, p := range slices.Backward(pl.Pairs) {
		d.makeWay(p)
	}
	for _, p := range pl.Pairs {
		d.permit(p)
	}
	for _, p := range slices.Backward(pl.Pairs) {
		d.checkDir(p)
	}
	d.collect()
	return d.Result
}

// decide handles a path that is not part of a repository's data.
func (d *decider) decide(p *Pair) {
	from, to := p.From, p.To
	switch {
	case from.Unknown, p.Part == gitdir.Private:
	case from.Entry == nil && to.Entry == nil && !to.Unknown:
		p.Base = nil
	case from.IsDir() && to.IsDir():
		p.Action = dirAction(p)
	case p.sameContent() && (from.Entry.Perm() == to.Entry.Perm() || from.Entry.Type() == api.TypeSymlink):
		p.Action = d.agreeUnlessForced()
	case from.change == changed, d.Force && from.Entry != nil:
		p.Action = Copy
		if from.Entry == nil {
			p.Action = Delete
		}
		// Where the destination has deleted the path, only an edit of a file is at odds with that.
		contested := to.Entry != nil || from.change == changed && from.IsFile()
		if to.change == changed && contested && (p.Base != nil || !p.sameContent()) {
			p.conflict = d.describe(p)
		}
	case to.change == changed:
		p.Action = Keep
	case from.change == touched && to.change == same:
		p.Action = Copy
	case from.Entry != nil && to.Entry != nil && from.change == to.change:
		p.Action = Agree
	}
}

func (d *decider) agreeUnlessForced() Action {
	if d.Force {
		return Copy
	}
	return Agree
}

// dirAction handles a directory that both sides have.
func dirAction(p *Pair) Action {
	from, to := p.From.Entry, p.To.Entry
	if from.Perm() == to.Perm() && from.Mtime == to.Mtime {
		return Agree
	}
	if p.Base == nil || from.Perm() == to.Perm() {
		return Copy
	}
	was := p.Base.Local.Mode
	if p.To == &p.Remote {
		was = p.Base.Remote.Mode
	}
	if to.Mode != was {
		return None
	}
	return Copy
}

// describe says what each side has done to a path that is in conflict.
func (d *decider) describe(p *Pair) string {
	if p.Base == nil {
		return "the folder and the workspace each have their own"
	}
	verb := func(s *Side) string {
		switch {
		case s.Entry == nil:
			return "deleted"
		case s.change != changed:
			return "unchanged"
		}
		return "changed"
	}
	return verb(&p.Local) + " in the folder, " + verb(&p.Remote) + " in the workspace"
}

// makeWay has the directory of a copied path made again, if the destination has deleted or replaced it.
func (d *decider) makeWay(p *Pair) {
	if dir := p.Parent; p.Action == Copy && dir != nil && dir.Action == Keep {
		dir.Action = Copy
		if dir.To.Entry != nil {
			dir.conflict = d.describe(dir)
		}
	}
}

func (d *decider) permit(p *Pair) {
	if p.Action != Copy && p.Action != Delete {
		return
	}
	if dir := p.Parent; dir != nil && dir.Action != Copy && !dir.To.IsDir() && !dir.To.Unknown {
		p.Action = None // the directory has been reported
		return
	}
	switch d.Permit(p) {
	case Allowed:
	case Needless:
		p.Action = Agree
	case Refused:
		p.Action = None
		if p.Part.IsEssential() {
			d.leaveOut(p.Repository, partLeftOut)
		}
	}
}

// checkDir keeps a directory that still has something in it from being deleted or replaced. It takes children first.
func (d *decider) checkDir(p *Pair) {
	if p.To.IsDir() && !p.From.IsDir() && (p.Filled || p.To.change == changed) {
		if p.Action == Copy {
			_, destination := d.Direction.Sides()
			d.Omitted = append(d.Omitted, Finding{Path: p.Path, Reason: destination + " has a directory of that name"})
		}
		if p.Action != Keep {
			p.Action = None
		}
	}
	if dir := p.Parent; dir != nil {
		stays := p.Action != Delete && (p.To.Entry != nil || p.To.Unknown)
		dir.Filled = dir.Filled || stays || p.Action == Copy
		dir.Altered = dir.Altered || p.Action == Delete || p.Action == Copy && (p.From.IsFile() || !p.To.IsDir())
	}
}

// collect lists the conflicts and what is kept, and records what is equal.
func (d *decider) collect() {
	emptied := d.emptied(func(p *Pair) *Side { return p.From })
	for _, p := range d.Pairs {
		switch p.Action {
		case Agree:
			p.agree()
		case Keep:
			if p.Base != nil && !p.Part.IsData() && (p.Parent == nil || p.Parent.Action != Keep) {
				d.Kept = append(d.Kept, p.Path)
			}
		case Copy, Delete:
			if emptied && p.Action == Delete && p.To.IsFile() && !p.Part.IsData() && !d.Overwrite {
				p.conflict, d.Emptied = d.describe(p), true
			}
			if p.conflict != "" && !d.Overwrite {
				d.Conflicts = append(d.Conflicts, Finding{Path: p.Path, Reason: p.conflict})
			}
		case None:
		}
	}
	for _, r := range d.Repositories {
		if r.conflict != "" && r.Travels && !d.Overwrite {
			d.Conflicts = append(d.Conflicts, Finding{Path: r.Path, Reason: r.conflict, Repository: true})
		}
	}
	slices.SortFunc(d.Conflicts, func(a, b Finding) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(d.Kept)
}

// agree records both sides as they are, with the digest if it is known.
func (p *Pair) agree() {
	digest := cmp.Or(p.Local.Digest, p.Remote.Digest)
	if digest == "" && p.Base != nil && p.Local.change != changed {
		digest = p.Base.Digest
	}
	p.Record(p.Local.Entry, p.Remote.Entry, digest)
}
