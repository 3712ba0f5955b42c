package reconcile

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
)

const partLeftOut = "a repository is copied whole or not at all, and a part of this one cannot be"

// Repository is a git directory. Its data is copied as one unit, and its settings and hooks like other files.
type Repository struct {
	Path string
	// Pairs has all that is in the git directory, apart from the repositories within it.
	Pairs []*Pair
	// Travels is set if the plan gives the destination the source's data.
	Travels bool
	// Obstacle, if it is set before Decide, is why the data cannot be copied.
	Obstacle string

	atSource, atDestination bool
	conflict                string
}

// isWork reports whether a side's change to a pair is someone's work. A new object is not, until something refers to it.
func isWork(p *Pair, s *Side) bool {
	switch {
	case s.change != changed || p.From.IsDir() || p.To.IsDir() || p.From.Entry == nil && p.To.Entry == nil && !p.To.Unknown:
		return false
	case p.Part == gitdir.Object:
		return s.Entry == nil
	}
	return p.Part.IsData() && p.Part != gitdir.Derived && !p.sameContent()
}

// survey is what the pairs of a repository show, taken together.
type survey struct {
	// source and destination say which sides have work, and known that the baseline has the repository.
	source, destination, known bool
	// hasData is set if the source has any essential file, and partial if one cannot be seen.
	hasData, partial bool
	// lostObjects and newPack are about the source. git deletes objects when it has packed them.
	lostObjects, newPack bool
}

func (d *decider) survey(r *Repository) (s survey) {
	for _, p := range r.Pairs {
		s.source, s.destination = s.source || isWork(p, p.From), s.destination || isWork(p, p.To)
		if !p.Part.IsEssential() {
			continue
		}
		s.known = s.known || p.Part == gitdir.Ref && p.Base != nil
		s.hasData = s.hasData || p.From.IsFile()
		s.partial = s.partial || p.From.Unknown || p.To.Unknown && (p.Base != nil || d.Direction == Export)
		if p.Part == gitdir.Object && !strings.Contains(p.Path, "lfs/objects/") {
			s.lostObjects = s.lostObjects || isWork(p, p.From)
			s.newPack = s.newPack || p.From.IsFile() && p.Base == nil && path.Ext(p.Path) == ".pack"
		}
	}
	return s
}

func (d *decider) decideRepository(r *Repository) {
	if dir := d.Find(r.Path); dir != nil && dir.From.Unknown {
		return
	}
	switch s := d.survey(r); {
	case !s.source && (!d.Force || !r.atSource):
		d.stay(r, s.destination && s.known)
	case !r.atSource && !s.hasData && d.Direction == Export:
		// The workspace has history for what it loses, and a disk has none.
		const reason = "the workspace no longer has this repository, and an export deletes none"
		d.Omitted = append(d.Omitted, Finding{Path: r.Path, Reason: reason, Repository: true, Expected: true})
		for _, p := range r.Pairs {
			p.Action, p.Base = None, nil
		}
	case r.Obstacle != "", s.partial, !r.atSource && s.hasData:
		d.leaveOut(r, cmp.Or(r.Obstacle, partLeftOut))
	default:
		r.Travels, r.conflict = true, d.describeRepository(r, s)
		for _, p := range r.Pairs {
			if p.Part.IsData() {
				p.Action = d.mirror(p, r.conflict != "")
			}
		}
	}
}

// describeRepository says why copying a repository's data could lose commits, or "".
func (d *decider) describeRepository(r *Repository, s survey) string {
	switch source, destination := d.Direction.Sides(); {
	case s.destination && !s.known:
		return "the folder and the workspace each have their own repository"
	case s.destination && s.source:
		return "the repository changed in the folder and in the workspace"
	case s.destination:
		return "the repository changed in " + destination
	case r.atSource && s.lostObjects && !s.newPack:
		return "the repository in " + source + " has lost objects, as when it is damaged or made anew"
	}
	return ""
}

// stay leaves a repository's data as it is, and records what is equal.
func (d *decider) stay(r *Repository, kept bool) {
	if dir := d.Find(r.Path); kept && (dir == nil || dir.Action != Keep) {
		d.Kept = append(d.Kept, r.Path)
	}
	for _, p := range r.Pairs {
		switch {
		case !p.Part.IsData() || p.From.Unknown || p.To.Unknown:
		case p.From.Entry == nil && p.To.Entry == nil:
			p.Base = nil
		case p.equalData():
			p.Action = Agree
		}
	}
}

// equalData reports whether git finds the same on both sides.
func (p *Pair) equalData() bool {
	if p.From.Entry == nil || p.To.Entry == nil || p.From.Entry.Type() != p.To.Entry.Type() {
		return false
	}
	return p.From.IsDir() || p.Part == gitdir.Object || p.sameContent() || p.From.change != changed && p.To.change != changed
}

// mirror returns the action that gives the destination the source's data at one path. Objects that may be the only copy
// of someone's commits stay: all on a disk, and all in a repository that is overwritten.
func (d *decider) mirror(p *Pair, overwritten bool) Action {
	switch {
	case p.From.Unknown, p.To.Unknown && p.Base != nil:
		return None
	case p.equalData() && p.Part == gitdir.Object && d.Direction == Export && !d.Overwrite:
		return Agree
	case p.equalData():
		return d.agreeUnlessForced()
	case p.From.Entry != nil:
		return Copy
	case p.To.Entry == nil, p.Part == gitdir.Object && (d.Direction == Export || overwritten || p.Base == nil && p.Repository.atSource):
		p.Base = nil
		return None
	}
	return Delete
}

// leaveOut cancels the actions on a repository's data. One that the destination lacks is not begun.
func (d *decider) leaveOut(r *Repository, reason string) {
	r.Travels = false
	for _, p := range r.Pairs {
		isNew := !r.atDestination && p.To.Entry == nil
		if (p.Part.IsData() || isNew) && p.Action != Agree {
			p.Action = None
		}
	}
	d.Omitted = append(d.Omitted, Finding{Path: r.Path, Reason: reason, Repository: true})
}

// Updates returns what the plan copies or deletes of the repository's data, apart from objects and directories, in an
// order in which git can read the repository after every step.
func (r *Repository) Updates() []*Pair {
	var updates []*Pair
	for _, p := range r.Pairs {
		if p.IsUpdate() {
			updates = append(updates, p)
		}
	}
	// A loose ref is deleted only once packed-refs has it, and HEAD is what makes a new directory a repository.
	rank := func(p *Pair) int {
		switch {
		case p.Action == Delete:
			return 2
		case p.Path == path.Join(r.Path, "HEAD"):
			return 1
		}
		return 0
	}
	slices.SortStableFunc(updates, func(a, b *Pair) int { return rank(a) - rank(b) })
	return updates
}

// IsUpdate reports whether the pair is among its repository's Updates.
func (p *Pair) IsUpdate() bool {
	return p.Part.IsData() && p.Part != gitdir.Object && (p.Action == Copy && p.From.IsFile() || p.Action == Delete && p.To.IsFile())
}
